// The review page: its views, its keys, and its end.

import { $, $$, act, api, fetchPage, storage, live, root } from "./common.js";
import { clearFilter, resume, stepFile } from "./files.js";
import { cards, forget, place, restore, show, unsaved, write } from "./findings.js";
import { crossTo, fileOf, loadUntil, select, selection, span, step, watchGaps } from "./lines.js";

const { review, thread } = document.body.dataset;
const NOTES = `notes ${thread}`;
const narrow = matchMedia("(max-width: 900px)");

function view(name) {
  document.body.dataset.view = name;
  for (const button of $$("button[data-view]")) button.ariaPressed = button.dataset.view === name;
  select(selection);
  place();
}

const usualView = () => view(narrow.matches ? "unified" : (localStorage.view ?? "split"));

function chooseView(name) {
  if (!narrow.matches) localStorage.view = name;
  view(name);
}

let visited = null;

async function stepFinding(by) {
  const inline = [...cards.values()].filter(({ dataset }) => dataset.file && !fileOf(dataset.file).hidden);
  inline.sort(({ dataset: a }, { dataset: b }) => a.file - b.file || a.end - b.end);
  const at = inline.findIndex((card) => card.id === visited);
  const card = inline.at(at < 0 && by < 0 ? -1 : (at + by) % inline.length);
  if (!card) return;
  const { file, side, start, end } = card.dataset;
  visited = card.id;
  fileOf(file).open = true;
  await loadUntil(file, side, end);
  select({ file: Number(file), side, from: Number(start), to: Number(end) });
  card.scrollIntoView({ block: "center" });
}

function comment() {
  if (selection) write({ file: selection.file, side: selection.side, ...span(selection) });
}

function openDialog(name) {
  const [drafts, earlier] = [$$("article.draft").length, $$("article.open").length];
  const sending = `${drafts || "No"} new finding${drafts === 1 ? "" : "s"}`;
  $("#sending").textContent = `${sending}${earlier ? `, and ${earlier} still open` : ""}.`;
  $("#unsaved").hidden = !($("#submit").disabled = Boolean(unsaved()));
  $(`#${name}`).showModal();
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  J: () => step(1, true),
  K: () => step(-1, true),
  h: () => crossTo("old"),
  l: () => crossTo("new"),
  c: comment,
  n: () => stepFile(1),
  p: () => stepFile(-1),
  "]": () => stepFinding(1),
  "[": () => stepFinding(-1),
  "/": () => $("#filter").focus(),
  v: () => chooseView(document.body.dataset.view === "split" ? "unified" : "split"),
  s: () => openDialog("finish"),
  "?": () => openDialog("keys"),
  Escape: () => select(null),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.id === "filter" && key === "Enter") target.blur();
  const typing = target.closest("input, textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || !KEYS[key]) return;
  event.preventDefault();
  KEYS[key]();
});

addEventListener("click", (event) => {
  const { view, open, close } = event.target.closest("button")?.dataset ?? {};
  if (view) chooseView(view);
  if (open) openDialog(open);
  if (close !== undefined) event.target.closest("dialog").close();
});

let ending = false;

// Whichever way the review ends, the page then shows how.
function end(button, action, body, keep) {
  act(button, async () => {
    ending = true;
    try {
      const { state } = await api(`reviews/${review}/${action}`, body);
      if (!keep && (action === "submit" || state === "cancelled")) {
        storage.set(NOTES, null);
        forget();
      }
    } finally {
      ending = false;
      refresh();
    }
  });
}

$("#finish form").onsubmit = ({ submitter }) => end(submitter, "submit", { notes: $("#notes").value });
$("#cancel form").onsubmit = ({ submitter, target }) => {
  const keep = target.elements.keep.checked;
  end(submitter, "cancel", { discard: !keep }, keep);
};
$("#notes").value = storage.get(NOTES) ?? "";
$("#notes").oninput = ({ target }) => storage.set(NOTES, target.value);
$("#unsaved button").onclick = () => {
  $("#finish").close();
  clearFilter();
  unsaved()?.closest(".file")?.setAttribute("open", "");
  unsaved()?.elements.comment.focus();
};
addEventListener("storage", ({ key }) => {
  if (key === NOTES) $("#notes").value = storage.get(NOTES) ?? "";
  restore([key]);
});
narrow.onchange = usualView;
addEventListener("selected", comment);
addEventListener("lines", place);

const refresh = live(async () => {
  const fresh = $("#findings", await fetchPage(`${root}/reviews/${review}/findings`));
  if (fresh?.dataset.state === "open") show([...fresh.children]);
  else if (!ending) await new Promise(() => location.reload());
}, `?review=${review}`);

usualView();
watchGaps();
show($$("#findings > .finding"));
resume();
restore();
