// Keeps the board current, and sends what is typed. The server renders the board.

import { $, $$, act, api, fetchPage, storage, live, randomHex, root, update } from "./common.js";

const thread = () => $("[data-thread]")?.dataset.thread;

// Redraws wait for the button's release: an element that is replaced mid-click gets no click.
let released;
addEventListener("pointerdown", ({ button }) => {
  if (button) return;
  released = new Promise((go) => {
    for (const name of ["pointerup", "pointercancel", "blur"]) {
      addEventListener(name, () => setTimeout(go), { once: true });
    }
  });
});

const refresh = live(async () => {
  const url = location.href;
  const page = await fetchPage(url);
  await released;
  if (url !== location.href) return;
  const [before, talk, first] = [thread(), $("#talk"), $("#talk article")];
  const atEnd = talk && talk.scrollHeight - talk.scrollTop - talk.clientHeight < 40;
  const top = first?.offsetTop - talk?.scrollTop;
  const places = new Map($$(".need").map((need) => [need, need.offsetTop]));
  update($("#board"), $("#board", page));
  $$(".need").filter((need) => places.get(need) !== need.offsetTop).forEach(disableBriefly);
  document.title = page.title;
  if (thread() !== before) enter();
  else if (atEnd) talk.scrollTop = talk.scrollHeight;
  else if (first?.isConnected) talk.scrollTop = first.offsetTop - top; // Earlier messages were added above.
  const until = $("#about")?.dataset.unreadUntil;
  if (until && !document.hidden) await api(`threads/${thread()}/read`, { until });
});

// A request that has just slid under the pointer mustn't take a click that was meant for another.
function disableBriefly(need) {
  const buttons = $$("[data-post$='/approve']", need);
  for (const button of buttons) button.disabled = true;
  clearTimeout(need.held);
  need.held = setTimeout(() => buttons.forEach((button) => (button.disabled = false)), 800);
}

function enter() {
  scrollTo(0, 0);
  if (!thread()) return;
  $("#composer textarea").value = storage.get(`message ${thread()}`)?.text ?? "";
  $("#talk").scrollTop = $("#talk").scrollHeight;
}

function set(name, value) {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  history.replaceState(null, "", url);
  refresh();
}

addEventListener("click", (event) => {
  const setting = event.target.closest("[data-set]");
  if (setting) set(...setting.dataset.set.split("="));
  const link = event.target.closest(`a[href^="${root}/threads/"], a[href="${root}/"]`);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.pathname + location.search);
  set("messages", "");
});

addEventListener("input", ({ target }) => {
  if (target.id === "search") set("q", target.value);
  if (target.id === "archived") set("archived", target.checked);
  // The id goes with the text, so that sending it again after a lost answer repeats nothing.
  if (target.name === "text") {
    storage.set(`message ${thread()}`, target.value && { text: target.value, id: randomHex(12) });
  }
});

addEventListener("submit", ({ target: form, submitter }) => {
  if (form.id !== "composer") return;
  const [target, box] = [thread(), form.elements.text];
  const [key, text] = [`message ${target}`, box.value];
  if (storage.get(key)?.text !== text) storage.set(key, { text, id: randomHex(12) });
  act(submitter, async () => {
    await api("messages", { target, ...storage.get(key) });
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    storage.set(key, box.value && { text: box.value, id: randomHex(12) });
    $("#talk")?.scrollTo(0, $("#talk").scrollHeight);
  });
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  $("#search").focus();
});

addEventListener("popstate", () => {
  const asked = new URLSearchParams(location.search);
  $("#search").value = asked.get("q") ?? "";
  $("#archived").checked = asked.has("archived");
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
enter();
