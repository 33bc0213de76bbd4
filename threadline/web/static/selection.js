// Selects lines of a review's diff, by mouse, by touch and by keys.
// A selection is {file, side, from, to}, where `from` is the line at which it began.

import { $, $$ } from "./common.js";
import { cellAt, cellsOf, fileOf, isSplit, loadUntil } from "./lines.js";

export const span = ({ from, to }) => ({ start: Math.min(from, to), end: Math.max(from, to) });

const shown = (element) => element.checkVisibility();
const sideOf = (cell) => (cell.matches(".old") ? "old" : "new");
const endCell = () => selection && cellAt(selection.file, selection.side, selection.to);

export let selection = null;
let wantedSide = "new"; // The keys stay on this side of the split view, wherever it has a line.

export function select(next) {
  selection = next;
  for (const cell of $$(".picked")) cell.classList.remove("picked");
  for (const cell of next ? cellsOf({ ...next, ...span(next) }) : []) cell.classList.add("picked");
}

// Loads the lines, selects them, and scrolls to them.
export async function visit({ file, side, start, end }) {
  fileOf(file).open = true;
  const cell = await loadUntil(file, side, end);
  select({ file: Number(file), side, from: Number(start), to: Number(end) });
  cell?.scrollIntoView({ block: "center" });
}

function only(cell) {
  const line = Number(cell.dataset[sideOf(cell)]);
  return { file: Number(cell.closest(".file").dataset.file), side: sideOf(cell), from: line, to: line };
}

// A range stays on its side, and has no folded lines. Returns whether the cell could end it.
function extendTo(cell) {
  const to = selection && cell.closest(".file") === fileOf(selection.file) && Number(cell.dataset[selection.side]);
  if (!to) return false;
  const wanted = { ...selection, to };
  const lines = new Set(cellsOf({ ...wanted, ...span(wanted) }).map((one) => one.dataset[wanted.side]));
  if (lines.size <= Math.abs(to - wanted.from)) return false;
  select(wanted);
  return true;
}

// Calls `done` when lines have been selected. A tap extends a selection for which `isOpen` holds.
export function followPointer(done, isOpen) {
  let [dragging, touch] = [false, false];
  addEventListener("pointerdown", ({ pointerType }) => (touch = pointerType !== "mouse"));

  addEventListener("mousedown", (event) => {
    const cell = event.target.closest?.(".line")?.parentElement;
    if (!cell || event.button) return;
    document.body.dataset.copying = sideOf(cell); // So that a copy doesn't mix the two sides.
    if (!event.target.matches(".no")) return;
    event.preventDefault();
    dragging = true;
    if (event.shiftKey && selection) return extendTo(cell);
    if (touch && selection && isOpen(selection) && extendTo(cell)) return;
    select(only(cell));
    wantedSide = selection.side;
  });

  addEventListener("mouseover", ({ target }) => {
    const cell = dragging && !touch && target.closest?.(".cell");
    if (cell) extendTo(cell);
  });

  addEventListener("mouseup", () => {
    if (dragging) done();
    dragging = false;
  });
}

// The cells of a file in the order of reading. The split view has one for each row.
function column(file, side) {
  if (!file.open) return [];
  if (!isSplit(file)) return $$(".run", file).flatMap((run) => [...$$(".changed > .old", run), ...$$(".cell.new", run)]);
  return $$(".run > :nth-child(odd)", file).map((old) => {
    const pair = [old, old.nextElementSibling];
    return (side === "old" ? pair : pair.reverse()).find((one) => one.matches(".cell"));
  });
}

export function fileInView() {
  const top = $(".top").offsetHeight + 20;
  return $$(".file").find((file) => shown(file) && file.getBoundingClientRect().bottom > top);
}

function onScreen(cell) {
  const { top } = cell.getBoundingClientRect();
  return top > 80 && top < innerHeight;
}

function nextCell(at, by, extend) {
  const [files, own] = [$$(".file").filter(shown), fileOf(selection.file)];
  const index = column(own, selection.side).indexOf(at);
  const cells = column(own, extend ? selection.side : wantedSide);
  const onward = by > 0 ? cells.slice(index + 1) : cells.slice(0, Math.max(index, 0)).reverse();
  if (extend) return onward.find((one) => one.dataset[selection.side]);
  const others = by > 0 ? files.slice(files.indexOf(own) + 1) : files.slice(0, files.indexOf(own)).reverse();
  const next = others.find((file) => file.open && $(".cell", file));
  return onward[0] ?? (next && column(next, wantedSide).at(by > 0 ? 0 : -1));
}

export function step(by, extend) {
  const at = endCell();
  const goesOn = at && shown(at) && onScreen(at);
  const files = $$(".file").filter(shown);
  const cell = goesOn
    ? nextCell(at, by, extend)
    : files.slice(files.indexOf(fileInView())).slice(0, 5).flatMap((file) => column(file, wantedSide)).find(onScreen);
  if (!cell) return;
  if (goesOn && extend) extendTo(cell);
  else select(only(cell));
  endCell().firstChild.scrollIntoView({ block: "nearest" });
}

// Goes to the other side of the row or, if that is blank, to the side's next line.
export function crossTo(side) {
  const at = endCell();
  if (!at || !isSplit(fileOf(selection.file))) return;
  wantedSide = side;
  if (selection.side === side) return;
  const index = column(fileOf(selection.file), selection.side).indexOf(at);
  const cells = column(fileOf(selection.file), side);
  const cell = [...cells.slice(index), ...cells.slice(0, index).reverse()].find((one) => sideOf(one) === side);
  if (!cell) return;
  select(only(cell));
  cell.firstChild.scrollIntoView({ block: "nearest" });
}
