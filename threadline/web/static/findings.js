// Findings on the review page: the cards that the server draws, and the forms for new ones.

import { $, $$, act, api, storage, randomHex, remember, unchanged } from "./common.js";
import { cellAt, cellsOf, fileOf, loadUntil, select, selection } from "./lines.js";

const { review, thread } = document.body.dataset;
const KEY = `writing ${thread} `; // The finding's id follows. Each form has its own key, since tabs share the storage.

export const cards = new Map();
const forms = new Map();
const valuesOf = (form) => Object.fromEntries(new FormData(form));
const stored = () => Object.keys(localStorage).filter((key) => key.startsWith(KEY));
export const unsaved = () => [...forms.values()].find(({ form }) => valuesOf(form).comment.trim())?.form;

export function show(fresh) {
  for (const [id, card] of cards) {
    if (fresh.some((one) => one.id === id && unchanged(card, one))) continue;
    card.remove();
    cards.delete(id);
  }
  for (const card of fresh) if (!cards.has(card.id)) cards.set(card.id, remember(card));
  place();
}

// Inserts in order of id. A finding's id starts with the time at which it was begun.
function put(element, home) {
  if (element.parentElement === home) return;
  home.insertBefore(element, $$(":scope > article", home).find((one) => element.id && one.id > element.id) ?? null);
}

export function place() {
  const focused = document.activeElement;
  for (const cell of $$(".noted")) cell.classList.remove("noted");
  for (const card of cards.values()) {
    const at = card.dataset;
    const active = card.matches(".draft, .open");
    const cell = at.file && cellAt(at.file, at.side, at.end);
    put(card, cell || $(at.file ? "#findings" : active ? "#elsewhere" : "#closed"));
    if (cell && active) for (const one of cellsOf(at)) one.classList.add("noted");
    card.hidden = forms.has(card.id);
  }
  for (const { form, at } of forms.values()) {
    put(form, (at.review === review && cellAt(at.file, at.side, at.end)) || $("#elsewhere"));
  }
  if (focused !== document.activeElement) focused.focus();
  $("#elsewhere").hidden = !$("#elsewhere .finding");
  $("#closed").hidden = !$("#closed .finding");
  $("#closed summary span").textContent = $$("#closed .finding").length;
  $("#drafts").textContent = $$("article.draft").length || "";
  const files = $$("article.draft, article.open").map((card) => card.dataset.file);
  for (const link of $$("#tree a")) {
    $(".badge", link).textContent = files.filter((file) => file === link.dataset.file).length || "";
  }
}

function keep({ form, at }) {
  storage.set(KEY + at.id, valuesOf(form).comment && { ...at, ...valuesOf(form) });
}

export function forget() {
  for (const key of stored()) storage.set(key, null);
}

function close(id) {
  forms.get(id)?.form.remove();
  forms.delete(id);
  storage.set(KEY + id, null);
  place();
}

// Closes the form, and leaves the selection on its last line for the keyboard to go on from.
function finish(id) {
  close(id);
  select(selection && { ...selection, from: selection.to });
}

// `at` is {id, review, file, side, start, end}, and `words` what the form starts with.
function open(at, words) {
  const form = $("#form").content.firstElementChild.cloneNode(true);
  for (const [name, value] of Object.entries(words)) form.elements[name].value = value;
  const lines = at.start === at.end ? `line ${at.start}` : `lines ${at.start}-${at.end}`;
  $(".where", form).textContent =
    at.review === review ? `${at.side === "old" ? "old " : ""}${lines}` : `${at.path}, ${lines} of an earlier review. Select its lines again.`;
  form.oninput = () => keep({ form, at });
  form.addEventListener("keydown", ({ key }) => key === "Escape" && !form.elements.comment.value && drop());
  const drop = ($("[data-drop]", form).onclick = () => finish(at.id));
  form.onsubmit = ({ submitter }) =>
    act(submitter, async () => {
      const { id, file, side, start, end } = at;
      if (cards.has(id)) await api(`findings/${id}`, valuesOf(form));
      else if (at.review !== review) throw new Error("This is from an earlier review. Select its lines again.");
      else await api(`reviews/${review}/findings`, { id, file, side, start, end, ...valuesOf(form) });
      finish(id);
    });
  forms.set(at.id, { form, at });
  place();
  return form;
}

// Opens a form on the lines, and closes empty forms. An unsaved form's text moves here if its
// lines overlap these, or if it is from an earlier review of this file.
export function write(range) {
  const { path } = fileOf(range.file).dataset;
  let words = {};
  for (const [id, { form, at }] of forms) {
    const overlaps = at.file === range.file && at.side === range.side && at.start <= range.end && range.start <= at.end;
    const free = !cards.has(id) && !words.comment && !$("button:disabled", form);
    const moves = free && (at.review === review ? overlaps : at.path === path);
    if (moves) words = valuesOf(form);
    if (moves || !valuesOf(form).comment) close(id);
  }
  const at = { ...range, id: `f-${Date.now().toString(16).padStart(12, "0")}${randomHex(2)}`, review, path };
  open(at, words).elements.comment.focus();
  keep(forms.get(at.id));
}

addEventListener("click", ({ target }) => {
  if (!target.matches("[data-edit]")) return;
  const { id, dataset } = target.closest(".finding");
  const { file, side, start, end, path, words } = dataset;
  const at = { id, review: file && review, path, side, file: Number(file), start: Number(start), end: Number(end) };
  open(at, JSON.parse(words)).elements.comment.focus();
});

// Restores what was typed before a reload, or in another tab.
export async function restore(keys = stored()) {
  for (const key of keys.filter((key) => key?.startsWith(KEY))) {
    const id = key.slice(KEY.length);
    forms.get(id)?.form.remove();
    forms.delete(id);
    const { category, severity, comment, ...at } = storage.get(key) ?? {};
    if (comment) open(at, { category, severity, comment });
  }
  place();
  for (const { at } of forms.values()) if (at.review === review) await loadUntil(at.file, at.side, at.end);
}
