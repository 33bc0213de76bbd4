// The lines of a review's diff: loading them, and selecting them.
// A selection is {file, side, from, to}, where `from` is the line at which it began.

import { $, $$, fetchPage, root } from "./common.js";

export const fileOf = (index) => $(`#file-${index}`);
export const span = ({ from, to }) => ({ start: Math.min(from, to), end: Math.max(from, to) });

const shown = (element) => element.checkVisibility();
const isSplit = (file) => document.body.dataset.view === "split" && !file.matches(".whole");

// The cell that stands for a line in the present view, if it has been loaded.
export function cellAt(index, side, line) {
  const file = fileOf(index);
  const cells = file ? $$(`.cell[data-${side}="${line}"]`, file) : [];
  return side === "old" && file && isSplit(file) ? cells[0] : cells.at(-1);
}

const loading = new WeakMap();
const gapObserver = new IntersectionObserver(
  (seen) => seen.filter((one) => one.isIntersecting).forEach((one) => load(one.target)),
  { rootMargin: "800px 0px" },
);

export function watchGaps(within = document) {
  for (const gap of $$(".later", within)) {
    gap.style.height = `${gap.dataset.rows * 20}px`;
    gapObserver.unobserve(gap); // So that a gap that failed to load is reported again.
    gapObserver.observe(gap);
  }
}

addEventListener("connected", () => watchGaps());

function load(gap) {
  async function fill() {
    const file = gap.closest(".file");
    const where = `${document.body.dataset.review}/files/${file.dataset.file}/${gap.dataset.chunk}`;
    try {
      const { body } = await fetchPage(`${root}/reviews/${where}`);
      gapObserver.unobserve(gap);
      gap.replaceWith(...body.children);
    } catch {
      loading.delete(gap); // The banner says why.
      return false;
    }
    watchGaps(file);
    dispatchEvent(new Event("lines"));
    return true;
  }
  if (!loading.has(gap)) loading.set(gap, fill());
  return loading.get(gap);
}

export async function loadUntil(index, side, line) {
  let gap;
  while (!cellAt(index, side, line) && (gap = $(".later", fileOf(index))) && (await load(gap)));
  return cellAt(index, side, line);
}

export let selection = null;

export function select(next) {
  selection = next;
  for (const cell of $$(".picked")) cell.classList.remove("picked");
  for (const cell of next ? cellsOf({ ...next, ...span(next) }) : []) cell.classList.add("picked");
}

export function cellsOf({ file: index, side, start, end }) {
  const file = fileOf(index);
  const within = (cell) => cell.dataset[side] >= Number(start) && cell.dataset[side] <= Number(end);
  return $$(isSplit(file) ? `.cell.${side}` : ".cell", file).filter(within);
}

function only(cell) {
  const side = cell.matches(".old") ? "old" : "new";
  const line = Number(cell.dataset[side]);
  return { file: Number(cell.closest(".file").dataset.file), side, from: line, to: line };
}

// A range stays on its side, and in its hunk.
function extendTo(cell) {
  const first = selection && cellAt(selection.file, selection.side, selection.from);
  const line = first && Number(cell.dataset[selection.side]);
  const [here, there] = [cell.parentElement, first?.parentElement];
  if (line && here.parentElement === there.parentElement && here.dataset.hunk === there.dataset.hunk) {
    select({ ...selection, to: line });
  }
}

let dragging = false;

addEventListener("mousedown", (event) => {
  const cell = event.target.closest?.(".line")?.parentElement;
  if (!cell || event.button) return;
  document.body.dataset.copying = only(cell).side; // So that a copy doesn't mix the two sides.
  if (!event.target.matches(".no")) return;
  event.preventDefault();
  dragging = true;
  if (event.shiftKey && selection) extendTo(cell);
  else select(only(cell));
});

addEventListener("mouseover", ({ target }) => {
  const cell = dragging && target.closest?.(".cell");
  if (cell) extendTo(cell);
});

addEventListener("mouseup", () => {
  if (dragging) dispatchEvent(new Event("selected"));
  dragging = false;
});

// The cells of a file in the order of reading.
function column(file, side) {
  if (!file.open) return [];
  if (isSplit(file)) return $$(`.cell.${side}`, file);
  return $$(".run", file).flatMap((run) => [...$$(".changed > .old", run), ...$$(".cell.new", run)]);
}

export function fileInView() {
  const top = $(".top").offsetHeight + 20;
  return $$(".file").find((file) => shown(file) && file.getBoundingClientRect().bottom > top);
}

export function step(by, extend) {
  const at = selection && cellAt(selection.file, selection.side, selection.to);
  const onScreen = (cell) => {
    const { top } = cell.getBoundingClientRect();
    return top > 80 && top < innerHeight;
  };
  const files = $$(".file").filter(shown);
  let cell;
  if (at && shown(at) && onScreen(at)) {
    const here = files.indexOf(fileOf(selection.file));
    const near = by > 0 ? files.slice(here) : files.slice(0, here + 1).reverse();
    const [own, ...others] = near;
    const cells = column(own, selection.side).filter((one) => !extend || one.dataset[selection.side]);
    const next = others.find((file) => file.open && $(`.cell${isSplit(file) ? `.${selection.side}` : ""}`, file));
    cell = cells[cells.indexOf(at) + by] ?? (next && column(next, selection.side).at(by > 0 ? 0 : -1));
  } else {
    extend = false;
    cell = files.slice(files.indexOf(fileInView())).slice(0, 5).flatMap((file) => column(file, "new")).find(onScreen);
  }
  if (!cell) return;
  if (extend) extendTo(cell);
  else select(only(cell));
  cellAt(selection.file, selection.side, selection.to).firstChild.scrollIntoView({ block: "nearest" });
}

export function crossTo(side) {
  const at = selection && cellAt(selection.file, selection.side, selection.to);
  if (!at || selection.side === side || !isSplit(fileOf(selection.file))) return;
  const beside = side === "old" ? at.previousElementSibling : at.nextElementSibling;
  const cell = beside.matches(".cell") ? beside : $$(`.cell.${side}`, at.parentElement).at(-1);
  if (cell) select(only(cell));
}
