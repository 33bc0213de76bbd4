// The review page: its views, its keys, and its end.

import "./activity.js";
import { $, $$, act, api, fetchPage, live, root, showError } from "./common.js";
import { fileAtHand, marksRevision, markViewed, resume, showViewed, stepFile } from "./files.js";
import { cards, isWriting, place, show, unsaved, write } from "./findings.js";
import { fileOf, unfoldFile, watchGaps } from "./lines.js";
import { clearFilter, stepHit } from "./search.js";
import { crossTo, followPointer, select, selection, span, step, visit } from "./selection.js";
import { flush, recover, revision, Unsent } from "./unsent.js";

const { review, show: changes } = document.body.dataset;
const notes = new Unsent($("#notes"), "notes", "");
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
  visited = card.id;
  await visit(card.dataset);
  card.scrollIntoView({ block: "center" });
}

function comment() {
  if (selection) write({ file: selection.file, side: selection.side, ...span(selection) });
}

// Text that another tab has typed mustn't keep this one from submitting.
function warnOfUnsaved() {
  const here = unsaved().some(({ typedHere }) => typedHere);
  $("#unsaved").hidden = !unsaved().length;
  $("#typing-here").hidden = !here;
  $("#typed-elsewhere").hidden = here;
  if (!ending) $("#submit").disabled = here;
}

function openDialog(name) {
  warnOfUnsaved();
  $("#cancel form").reset();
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
  x: () => fileAtHand() && markViewed(fileAtHand()),
  e: () => unfoldFile(fileAtHand()),
  ".": () => stepHit(1),
  ",": () => stepHit(-1),
  "/": () => $("#filter").focus(),
  v: () => chooseView(document.body.dataset.view === "split" ? "unified" : "split"),
  s: () => openDialog("finish"),
  "?": () => openDialog("keys"),
  Escape: () => select(null),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const typing = target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || !KEYS[key]) return;
  event.preventDefault();
  KEYS[key]();
});

addEventListener("click", (event) => {
  const { view, open } = event.target.closest("button")?.dataset ?? {};
  if (view) chooseView(view);
  if (open) openDialog(open);
  if (event.target.matches("[data-visit]")) visit(event.target.closest("article").dataset);
});

let ending = false;

// Whichever way the review ends, the page then shows how. `body` is read once all text is stored.
function end(button, action, body) {
  act(button, async () => {
    ending = true;
    try {
      await flush();
      await api(`reviews/${review}/${action}`, body());
    } finally {
      ending = false;
      refresh();
    }
  });
}

$("#finish form").onsubmit = ({ submitter }) => end(submitter, "submit", () => ({ notes: $("#notes").value }));
$("#cancel form").onsubmit = ({ submitter, target }) => end(submitter, "cancel", () => ({ discard: target.elements.discard.checked }));
$("#notes").oninput = () => notes.changed();
$("#unsaved button").onclick = async () => {
  const [{ form, at } = {}] = unsaved();
  $("#finish").close();
  clearFilter();
  if (at) await visit(at);
  form?.elements.comment.focus();
};

const drawn = new Map();

// `current` says that this tab has stored nothing since the page was asked for.
function draw(page, current) {
  const { dataset, children } = $("#findings", page);
  show([...children].filter((one) => one.matches("article")), current);
  for (const text of $$("#texts > *", page)) {
    const [name, html] = [text.dataset.for, text.innerHTML];
    if (drawn.get(name) !== html) $(`#${name}`).replaceChildren(...text.childNodes);
    drawn.set(name, html);
  }
  if (current) notes.receive(JSON.parse(dataset.notes));
  if (current) showViewed(new Set(dataset.viewed.split(" ")));
  warnOfUnsaved();
}

const stored = () => revision() + marksRevision();

const refresh = live(async () => {
  const before = stored();
  const page = await fetchPage(`${root}/reviews/${review}/findings?show=${changes}`);
  if ($("#findings", page)?.dataset.state === "open") {
    draw(page, before === stored());
    if (before !== stored()) refresh();
  } else if (!ending) {
    await flush();
    await new Promise(() => location.reload());
  }
}, `?review=${review}`);

narrow.onchange = usualView;
followPointer(comment, isWriting);
addEventListener("lines", () => {
  place();
  select(selection);
});
addEventListener("stored", refresh);
addEventListener("online", refresh);

usualView();
watchGaps();
draw(document, true);
resume();
recover().catch((error) => showError(error.message));
