// Findings on the review page: the cards that the server draws, and the forms in which they are written.

import { $, $$, act, api, randomHex, remember, unchanged } from "./common.js";
import { cellAt, cellsOf, fileOf, loadUntil, unfoldTo } from "./lines.js";
import { select, selection } from "./selection.js";
import { Unsent } from "./unsent.js";

const { review } = document.body.dataset;

export const cards = new Map();
const forms = new Map(); // By the finding's id: {form, at, text, stored, typedHere}.
const valuesOf = (form) => Object.fromEntries(new FormData(form));

export const unsaved = () => [...forms.values()].filter(({ form }) => valuesOf(form).comment.trim());

// `current` says that no text was stored while the cards were fetched.
export function show(fresh, current) {
  const byId = new Map(fresh.map((card) => [card.id, card]));
  for (const [id, card] of cards) {
    if (byId.has(id) && unchanged(card, byId.get(id))) continue;
    card.remove();
    cards.delete(id);
  }
  for (const card of fresh) if (!cards.has(card.id)) cards.set(card.id, remember(card));
  if (current) followTyping();
  place();
}

// Opens, fills and closes forms as they are stored, whichever tab has typed in them.
function followTyping() {
  for (const [id, { text, stored }] of forms) {
    if (stored && text.base && !text.dirty && !cards.get(id)?.dataset.typed) close(id);
  }
  for (const card of cards.values()) {
    if (!card.dataset.typed) continue;
    const { comment, ...others } = JSON.parse(card.dataset.typed);
    const entry = forms.get(card.id) ?? open(card.id, placeOf(card), others);
    if (entry.text.receive(comment)) fill(entry.form, others);
    if (!entry.stored && entry.at) loadUntil(entry.at.file, entry.at.side, entry.at.end);
    entry.stored = true;
  }
}

function placeOf({ dataset: { file, side, start, end } }) {
  return file && { file: Number(file), side, start: Number(start), end: Number(end) };
}

// Inserts in order of id. A finding's id starts with the time at which it was begun.
function put(element, home) {
  if (element.parentElement === home) return;
  home.insertBefore(element, $$(":scope > article", home).find((one) => element.id && one.id > element.id) ?? null);
}

function homeOf(card, cell) {
  if (card.matches(".undecided")) return $("#undecided");
  if (card.matches(".resolved, .closed") && !cell) return $("#closed");
  return cell || $(card.dataset.file ? "#findings" : "#elsewhere");
}

export function place() {
  const focused = document.activeElement;
  for (const cell of $$(".noted")) cell.classList.remove("noted");
  for (const card of cards.values()) {
    const [at, active] = [placeOf(card), !card.matches(".resolved, .closed")];
    const cell = at && cellAt(at.file, at.side, at.end);
    if (at && active) unfoldTo(at);
    put(card, homeOf(card, cell));
    if (cell && active) for (const one of cellsOf(at)) one.classList.add("noted");
    card.hidden = forms.has(card.id) || card.matches(".unsaved");
  }
  for (const [id, { form, at }] of forms) {
    const cell = at && cellAt(at.file, at.side, at.end);
    const card = cards.get(id);
    put(form, card?.matches(".undecided") ? $("#undecided") : cell || $("#elsewhere"));
    if (!card) continue;
    $(".where", form).replaceChildren(...$(".where", card).cloneNode(true).childNodes);
    $(".quoted", form).replaceChildren(...$$(":scope > :is(.change, .sides, .excerpt)", card).map((one) => one.cloneNode(true)));
  }
  if (focused !== document.activeElement) focused.focus();
  for (const box of $$("#undecided, #elsewhere, #closed")) box.hidden = !$(".finding:not([hidden])", box);
  $("#closed summary span").textContent = $$("#closed .finding").length;
  const files = $$("article.draft, article.open").map((card) => card.dataset.file);
  for (const link of $$("#tree a")) {
    $(".badge", link).textContent = files.filter((file) => file === link.dataset.file).length || "";
  }
}

function close(id) {
  forms.get(id)?.form.remove();
  forms.get(id)?.text.end();
  forms.delete(id);
}

// Closes the form, and leaves the selection on its last line for the keyboard to go on from.
function finish(id) {
  close(id);
  place();
  select(selection && { ...selection, from: selection.to });
}

// Takes the form away at once, and then its text from the daemon.
async function drop(id) {
  const { form, text } = forms.get(id);
  form.hidden = true;
  form.elements.comment.value = "";
  if (text.base || text.dirty) text.changed();
  await text.flush().finally(() => (form.hidden = false));
  close(id);
  place();
}

function fill(form, words) {
  for (const [name, value] of Object.entries(words)) form.elements[name].value = value;
}

// `at` is {file, side, start, end} if the page has the lines, and `words` what the form starts with.
function open(id, at, words) {
  const form = $("#form").content.firstElementChild.cloneNode(true);
  fill(form, words);
  const { category, severity, comment } = form.elements;
  const more = () => ({ id, at, category: category.value, severity: severity.value });
  const entry = { form, at, text: new Unsent(comment, "forms", comment.value, more) };
  const cancel = $("[data-drop]", form);
  form.oninput = () => {
    entry.typedHere = entry.stored = true;
    entry.text.changed();
  };
  form.addEventListener("keydown", ({ key }) => key === "Escape" && !comment.value && cancel.click());
  cancel.onclick = () => act(cancel, () => drop(id).then(() => finish(id)));
  form.onsubmit = ({ submitter }) =>
    act(submitter, async () => {
      await entry.text.flush();
      if (at) await api(`reviews/${review}/findings`, { id, ...at, ...valuesOf(form) });
      else await api(`findings/${id}`, valuesOf(form));
      finish(id);
    });
  forms.set(id, entry);
  return entry;
}

// Opens a form on the lines, and closes empty forms. An unsaved form's text moves here if its
// lines overlap these, or if it is of this file and has lost its lines.
export function write(range) {
  const { path } = fileOf(range.file).dataset;
  const overlaps = (at) => at.file === range.file && at.side === range.side && at.start <= range.end && range.start <= at.end;
  const isNew = (id) => !cards.has(id) || cards.get(id).matches(".unsaved");
  const isLost = (card) => card?.dataset.path === path && $(".change", card);
  const [moving, from] =
    [...forms].find(([id, { form, at }]) => isNew(id) && !$("[aria-disabled=true]", form) && (at ? overlaps(at) : isLost(cards.get(id)))) ?? [];
  const { comment = "", ...others } = from ? valuesOf(from.form) : {};
  for (const [id, { form }] of forms) if (!valuesOf(form).comment) drop(id).catch(() => {});
  const { form, text } = open(`f-${Date.now().toString(16).padStart(12, "0")}${randomHex(2)}`, range, others);
  const lines = range.start === range.end ? `line ${range.start}` : `lines ${range.start}-${range.end}`;
  $(".where", form).textContent = `${range.side === "old" ? "old " : ""}${lines}`;
  place();
  form.elements.comment.focus();
  if (!comment) return;
  form.elements.comment.value = comment;
  form.oninput();
  from.form.hidden = true;
  text.flush().then(() => forms.has(moving) && drop(moving)).catch(() => (from.form.hidden = false));
}

// Whether a form is open on the selected lines, and so a tap on another line can extend them.
export const isWriting = ({ file, side, to }) =>
  [...forms.values()].some(({ at }) => at?.file === file && at.side === side && at.start <= to && to <= at.end);

addEventListener("click", ({ target }) => {
  if (!target.matches("[data-edit]")) return;
  const card = target.closest(".finding");
  const { form } = open(card.id, placeOf(card), JSON.parse(card.dataset.words));
  place();
  form.elements.comment.focus();
});
