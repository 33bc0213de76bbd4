// The lines of a review's diff: finding them, loading them, and unfolding those around a hunk.

import { $, $$, act, fetchPage, root } from "./common.js";

const AROUND = 3; // Lines that are unfolded on either side of a finding.

export const fileOf = (index) => $(`#file-${index}`);
export const isSplit = (file) => document.body.dataset.view === "split" && !file.matches(".whole");

// The cell that stands for a line in the present view, if it has been loaded.
export function cellAt(index, side, line) {
  const file = fileOf(index);
  const cells = file ? $$(`.cell[data-${side}="${line}"]`, file) : [];
  return side === "old" && file && isSplit(file) ? cells[0] : cells.at(-1);
}

export function cellsOf({ file: index, side, start, end }) {
  const file = fileOf(index);
  const within = (cell) => cell.dataset[side] >= Number(start) && cell.dataset[side] <= Number(end);
  return $$(isSplit(file) ? `.cell.${side}` : ".cell", file).filter(within);
}

const loading = new WeakMap();
const gapObserver = new IntersectionObserver(
  (seen) => seen.filter((one) => one.isIntersecting).forEach((one) => load(one.target).catch(() => {})),
  { rootMargin: "800px 0px" },
);

export function watchGaps(within = document) {
  for (const gap of $$(".later", within)) {
    gap.style.height = `${(gap.dataset.rows ?? gap.dataset.last - gap.dataset.first + 1) * 20}px`;
    gapObserver.unobserve(gap); // So that a gap that failed to load is reported again.
    gapObserver.observe(gap);
  }
}

addEventListener("connected", () => watchGaps());

// Replaces a chunk that is yet to load, or a fold, with lines. Of a fold, those from `start` to `end`.
function load(gap, start = gap.dataset.first, end = gap.dataset.last) {
  async function fill() {
    const file = gap.closest(".file");
    const { chunk, first, last } = gap.dataset;
    const what = chunk ?? `lines?${new URLSearchParams({ first, last, start, end })}`;
    const { body } = await fetchPage(`${root}/reviews/${document.body.dataset.review}/files/${file.dataset.file}/${what}`);
    if (file.matches(".unfolded") || (gap.matches(".fold.later") && !chunk)) $$(".fold", body).forEach(loadInView);
    gapObserver.unobserve(gap);
    gap.replaceWith(...body.children);
    watchGaps(file);
    dispatchEvent(new Event("lines"));
  }
  if (!loading.has(gap)) loading.set(gap, fill().finally(() => loading.delete(gap)));
  return loading.get(gap);
}

// Makes a fold load as the rest of the diff does, since it can have any number of lines.
function loadInView(fold) {
  fold.classList.add("later");
  fold.replaceChildren();
}

export function unfoldFile(file) {
  if (!file) return;
  file.open = true;
  file.classList.add("unfolded");
  $$(".fold", file).forEach(loadInView);
  watchGaps(file);
}

// Unfolds the next piece of the range, if a fold has one. The caller hears of it by the `lines` event.
export function unfoldTo({ file, side, start, end }) {
  for (const fold of $$(".fold", fileOf(file))) {
    const shift = side === "old" ? Number(fold.dataset.shift) : 0;
    const [from, to] = [start - shift, end - shift];
    if (from > Number(fold.dataset.last) || to < Number(fold.dataset.first)) continue;
    return load(fold, Math.max(from - AROUND, 1), to + AROUND).then(() => true, () => false);
  }
  return false;
}

export async function loadUntil(file, side, line) {
  const next = () => {
    const chunk = $("[data-chunk]", fileOf(file));
    return unfoldTo({ file, side, start: line, end: line }) || (chunk && load(chunk).then(() => true, () => false));
  };
  while (!cellAt(file, side, line) && (await next()));
  return cellAt(file, side, line);
}

addEventListener("click", ({ target }) => {
  const fold = target.closest(".fold");
  if (target.matches("[data-whole]")) unfoldFile(fold.closest(".file"));
  else if (target.dataset.unfold) act(target, () => load(fold, ...target.dataset.unfold.split(" ").map(Number)));
  else if (target.matches("[data-unfold]")) {
    const file = fold.closest(".file");
    loadInView(fold);
    watchGaps(file);
  }
});
