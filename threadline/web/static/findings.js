// Findings on the review page: the cards that the server draws, and the forms for new ones.

import { $, $$, act, api, kept, randomHex, remember, unchanged } from "./common.js";
import { cellAt, cellsOf, fileOf, reach, select } from "./lines.js";

const { review, thread } = document.body.dataset;
const KEY = `writing ${thread}`;

export const cards = new Map();
const forms = new Map();
const wordsOf = (form) => Object.fromEntries(new FormData(form));
export const unsaved = () => [...forms.values()].some(({ form }) => wordsOf(form).comment.trim());

export function show(fresh) {
  for (const [id, card] of cards) {
    if (fresh.some((one) => one.id === id && unchanged(card, one))) continue;
    card.remove();
    cards.delete(id);
  }
  for (const card of fresh) if (!cards.has(card.id)) cards.set(card.id, remember(card));
  place();
}

export function place() {
  const put = (element, home) => element.parentElement === home || home.append(element);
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
  $("#elsewhere").hidden = !$("#elsewhere .finding");
  $("#closed").hidden = !$("#closed .finding");
  $("#closed summary span").textContent = $$("#closed .finding").length;
  $("#drafts").textContent = $$("article.draft").length || "";
  const files = $$("article.draft, article.open").map((card) => card.dataset.file);
  for (const link of $$("#tree a")) {
    $(".badge", link).textContent = files.filter((file) => file === link.dataset.file).length || "";
  }
}

function keep() {
  const written = [...forms.values()].map(({ form, at }) => ({ ...at, ...wordsOf(form) }));
  kept.set(KEY, written.some((one) => one.comment) && written.filter((one) => one.comment));
}

export function forget() {
  kept.set(KEY, null);
}

function close(id) {
  forms.get(id).form.remove();
  forms.delete(id);
  keep();
  place();
}

// `at` is {id, review, file, side, start, end}, and `words` what the form starts with.
function open(at, words) {
  const form = $("#form").content.firstElementChild.cloneNode(true);
  for (const [name, value] of Object.entries(words)) form.elements[name].value = value;
  const lines = at.start === at.end ? `line ${at.start}` : `lines ${at.start}-${at.end}`;
  $(".where", form).textContent =
    at.review === review ? `${at.side === "old" ? "old " : ""}${lines}` : `${at.path}: select its lines again`;
  form.oninput = keep;
  form.addEventListener("keydown", ({ key }) => key === "Escape" && !form.elements.comment.value && drop());
  const drop = ($("[data-drop]", form).onclick = () => {
    select(null);
    close(at.id);
  });
  form.onsubmit = ({ submitter }) =>
    act(submitter, async () => {
      const { id, file, side, start, end } = at;
      if (cards.has(id)) await api(`findings/${id}`, wordsOf(form));
      else if (at.review !== review) throw new Error("This is from an earlier review. Select its lines again.");
      else await api(`reviews/${review}/findings`, { id, file, side, start, end, ...wordsOf(form) });
      select(null);
      close(id);
    });
  forms.set(at.id, { form, at });
  place();
  return form;
}

// An empty form moves to the new lines. So does a full one, if they only extend its own or it has none.
export function write(range) {
  let words = {};
  for (const [id, { form, at }] of forms) {
    const overlaps = at.file === range.file && at.side === range.side && at.start <= range.end && range.start <= at.end;
    const moves = !cards.has(id) && !words.comment && (overlaps || at.review !== review);
    if (moves) words = wordsOf(form);
    if (moves || !wordsOf(form).comment) close(id);
  }
  const at = { ...range, id: `f-${randomHex(8)}`, review, path: fileOf(range.file).dataset.path };
  open(at, words).elements.comment.focus();
  keep();
}

addEventListener("click", ({ target }) => {
  if (!target.matches("[data-edit]")) return;
  const { id, dataset } = target.closest(".finding");
  const { file, side, start, end, path, words } = dataset;
  const at = { id, review: file && review, path, side, file: Number(file), start: Number(start), end: Number(end) };
  open(at, JSON.parse(words)).elements.comment.focus();
});

export async function restore() {
  for (const { category, severity, comment, ...at } of kept.get(KEY) ?? []) {
    open(at, { category, severity, comment });
  }
  for (const { at } of forms.values()) if (at.review === review) await reach(at.file, at.side, at.end);
}
