// Shows what a running turn hasn't stored yet: the text being written, and the changes so far.

import { $, openSocket } from "./common.js";

let followed = {};

// Call this after each redraw. `change` is given each change to the page, to make it.
export function followTurn(change, refresh) {
  // A hidden page lets go, since measuring the changes costs the daemon time.
  const thread = document.hidden ? undefined : $("[data-running]")?.dataset.thread;
  if (thread !== followed.thread || followed.socket?.readyState > WebSocket.OPEN) {
    if (followed.socket) close(followed.socket);
    followed = thread ? follow(thread, change, refresh) : {};
  }
  show();
}

function follow(thread, change, refresh) {
  const turn = { thread, draft: "", socket: openSocket(`threads/${thread}/turn`) };
  turn.socket.onmessage = ({ data }) => {
    const { draft, changes } = JSON.parse(data);
    if (changes) turn.changes = changes;
    if (draft) turn.draft = (draft.keep ? turn.draft : "") + draft.text;
    // Finished text stays until the redraw that brings it as a step.
    if (draft && !turn.draft) refresh();
    else change(show);
  };
  return turn;
}

// A browser reports a socket that is closed while it connects as a failed connection.
function close(socket) {
  socket.onmessage = null;
  if (socket.readyState === WebSocket.CONNECTING) socket.onopen = () => socket.close();
  else socket.close();
}

function show() {
  const [draft, changes] = [$("#draft"), $("#so-far")];
  if (draft && draft.textContent !== followed.draft) draft.textContent = followed.draft ?? "";
  if (changes && followed.changes && changes.source !== followed.changes) {
    changes.innerHTML = changes.source = followed.changes; // The daemon's template has escaped it.
  }
}
