// Keeps the board current, and moves between its pages. The server renders the board.

import { $, $$, api, fetchPage, goTo, live, remember, root, showTimes, update } from "./common.js";
import { showComposer } from "./composer.js";
import { watchNeeds } from "./needs.js";
import { followTurn } from "./turn.js";
import "./keys.js";

const thread = () => $("[data-thread]")?.dataset.thread;
const asked = (name) => new URLSearchParams(location.search).get(name) ?? "";
let arriving = true; // The page has yet to be scrolled to where a reader starts.

// Redraws wait for the button's release: an element that is replaced mid-click gets no click.
let released;
addEventListener("pointerdown", ({ button }) => {
  if (button) return;
  released = new Promise((go) => {
    for (const name of ["pointerup", "pointercancel", "blur", "change"]) {
      addEventListener(name, () => setTimeout(go), { once: true });
    }
  });
});

const refresh = live(async () => {
  const url = location.href;
  const page = await fetchPage(url);
  await released;
  if (url !== location.href) return;
  keepingPlace(() => {
    update($("#board"), $("#board", page));
    $("#count").className = $("#count", page).className;
    $("#count .badge").textContent = $("#count .badge", page).textContent;
    document.title = page.title;
    drawn();
  });
  const until = $("main").dataset.unreadUntil;
  if (until && !document.hidden) await api(`threads/${thread()}/read`, { until });
});

function drawn() {
  showTimes();
  showComposer(thread());
  followTurn(keepingPlace, refresh);
  markHit();
  dispatchEvent(new Event("drawn"));
}

// Makes a change to the page. A reader at the end of the conversation stays at its end, and any
// other reader stays at the same message.
function keepingPlace(change) {
  const talk = $("#talk");
  const atEnd = talk && talk.scrollHeight - talk.scrollTop - talk.clientHeight < 40;
  const read = $$("#talk > article").find((one) => one.offsetTop + one.offsetHeight > talk.scrollTop);
  const top = read?.offsetTop - talk?.scrollTop;
  const checkNeeds = watchNeeds();
  change();
  if (arriving) arrive();
  else if (atEnd) talk.scrollTop = talk.scrollHeight;
  else if (read?.isConnected && read.offsetTop - top !== talk.scrollTop) talk.scrollTop = read.offsetTop - top;
  checkNeeds();
}

function arrive() {
  arriving = false;
  const [talk, hit] = [$("#talk"), $(".hit")];
  if (!talk) return;
  const place = hit && (markHit()[0] ?? hit).getBoundingClientRect().top - talk.getBoundingClientRect().top;
  talk.scrollTop = hit ? talk.scrollTop + place - talk.clientHeight / 3 : talk.scrollHeight;
}

// Highlights the searched words in the message that was found. Returns their ranges.
function markHit() {
  const ranges = [];
  const words = asked("q").split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  for (const part of words.length ? $$(".hit :is(.asked, .reply)") : []) {
    const texts = document.createTreeWalker(part, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const found of texts.currentNode.data.matchAll(new RegExp(words.join("|"), "gi"))) {
        const range = new Range();
        range.setStart(texts.currentNode, found.index);
        range.setEnd(texts.currentNode, found.index + found[0].length);
        if (ranges.length < 500) ranges.push(range);
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges;
}

function set(name, value) {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  arriving ||= name === "at";
  history.replaceState(null, "", url);
  refresh();
}

// Shows the page that the address names. Another thread's pane goes at once, even with no daemon.
function enter() {
  const wanted = location.pathname.match(/\/threads\/([^/]+)$/)?.[1];
  if (wanted && wanted !== thread()) {
    const pane = $("#blank-pane").content.firstElementChild.cloneNode(true);
    pane.id = `pane-${wanted}`;
    pane.dataset.thread = wanted;
    $("h1", pane).textContent = $(".title", document.getElementById(`row-${wanted}`) ?? pane)?.textContent ?? wanted;
    $("main").replaceWith(remember(pane));
  } else if (!wanted && !$("#home")) {
    $("main").replaceWith(document.createElement("main"));
  }
  document.body.classList.remove("details");
  arriving = true;
  showComposer(thread());
  followTurn(keepingPlace, refresh);
  refresh();
}

addEventListener("going", (event) => {
  const url = new URL(event.detail, location.href);
  if (!/^\/(new|threads\/[^/]+)?$/.test(url.pathname.slice(root.length))) return;
  event.preventDefault();
  for (const name of ["q", "archived", "threads"]) if (asked(name)) url.searchParams.set(name, asked(name));
  history.pushState(null, "", url);
  enter();
});

addEventListener("click", (event) => {
  const { set: setting, open, details } = event.target.closest("button")?.dataset ?? {};
  if (setting) set(...setting.split("="));
  if (open) document.getElementById(open).showModal();
  if (details !== undefined) document.body.classList.toggle("details");
  const link = event.target.closest(`a[href^="${root}/"]`);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  goTo(link.href);
  // Someone who opens a thread by key goes on to write to it.
  if (!event.detail && link.matches(".row")) $("#composer textarea")?.focus();
});

addEventListener("input", ({ target }) => {
  if (target.id === "search") set("q", target.value);
  if (target.id === "archived") set("archived", target.checked);
});

addEventListener("sent", () => set("at", ""));

addEventListener("popstate", () => {
  $("#search").value = asked("q");
  $("#archived").checked = Boolean(asked("archived"));
  enter();
});

document.addEventListener("visibilitychange", () => (document.hidden ? followTurn(keepingPlace, refresh) : refresh()));

// The address may have the thread's name, and drafts and panes go by its id.
if (thread()) history.replaceState(null, "", `${root}/threads/${thread()}${location.search}`);
keepingPlace(drawn);
