// The files of a review: the tree, which were viewed, and which is being read.

import { $, $$, api, showError } from "./common.js";
import { fileOf, loadUntil } from "./lines.js";
import { fileInView, select, selection } from "./selection.js";

const { review, show } = document.body.dataset;
const PLACE = `${review} ${show}`;
const linkTo = (file) => $(`#tree a[data-file="${file.dataset.file}"]`);
const boxOf = (file) => $(".viewed input", file);

let current = null;

function markCurrent(file) {
  if (!file || file === current) return;
  current = file;
  $("#tree [aria-current]")?.removeAttribute("aria-current");
  linkTo(file).ariaCurrent = "true";
  const [tree, { top, bottom }] = [$("#tree"), linkTo(file)].map((one) => one.getBoundingClientRect());
  $("#tree").scrollTop += Math.min(top - tree.top, 0) + Math.max(bottom - tree.bottom, 0);
}

// At the page's end any visible file counts, since the last files can't be scrolled to the top.
function inSight(file) {
  if (!file) return false;
  const { top, bottom } = file.getBoundingClientRect();
  const atEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
  return bottom > 80 && top < (atEnd ? innerHeight : 120);
}

function goTo(file) {
  if (!file) return;
  file.open = true;
  file.scrollIntoView();
  select(null);
  markCurrent(file);
}

export function stepFile(by) {
  const files = $$(".file:not([hidden])");
  goTo(files[files.indexOf(current) + by]);
}

// The file with the selection, if that is on the screen, or else the one being read.
export function fileAtHand() {
  const file = selection && fileOf(selection.file);
  const { top, bottom } = file?.getBoundingClientRect() ?? {};
  return bottom > 80 && top < innerHeight ? file : current;
}

// A file that is collapsed from its middle stays in view. Otherwise the page would be far down.
function setOpen(file, open) {
  const { top, bottom } = file.getBoundingClientRect();
  const edge = $(".top").offsetHeight;
  file.open = open;
  if (open || top >= edge || bottom <= edge) return;
  file.scrollIntoView();
  markCurrent(file);
}

function setViewed(file, viewed) {
  boxOf(file).checked = viewed;
  setOpen(file, !viewed);
}

let marks = 0; // How many this tab has stored.
let marking = Promise.resolve();
export const marksRevision = () => marks;

export function markViewed(file, viewed = !boxOf(file).checked) {
  setViewed(file, viewed);
  file.pending = (file.pending ?? 0) + 1;
  marking = marking
    .then(() => api(`reviews/${review}/viewed`, { file: Number(file.dataset.file), viewed }))
    .catch((error) => showError(error.message))
    .finally(() => {
      file.pending--;
      marks++;
      dispatchEvent(new Event("stored"));
    });
}

// Takes the marks as they are stored, except those that this tab is just changing.
export function showViewed(indexes) {
  for (const file of $$(".file")) {
    const viewed = indexes.has(file.dataset.file);
    if (!file.pending && boxOf(file).checked !== viewed) setViewed(file, viewed);
    linkTo(file).classList.toggle("seen", viewed);
  }
}

// Restores the line in view. A pixel offset would be wrong, as lines load late.
export async function resume() {
  history.scrollRestoration = "manual";
  markCurrent($(".file"));
  const at = JSON.parse(sessionStorage.getItem(PLACE));
  if (at) ((at.line && (await loadUntil(at.file, at.side, at.line))) || fileOf(at.file)).scrollIntoView();
}

addEventListener("pagehide", () => {
  if (!current) return;
  const cell = current.open && $$(".cell", current).find((one) => one.getBoundingClientRect().top > 60);
  const side = cell && cell.matches(".old") ? "old" : "new";
  const at = scrollY > 200 && { file: current.dataset.file, side, line: cell && cell.dataset[side] };
  sessionStorage.setItem(PLACE, JSON.stringify(at));
});

addEventListener("change", ({ target }) => {
  if (target.closest(".viewed")) markViewed(target.closest(".file"), target.checked);
});

$("#tree").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  goTo(fileOf(link.dataset.file));
});

$("main").addEventListener("click", (event) => {
  const summary = event.target.closest(".file > summary");
  if (!summary || event.target.closest(".viewed")) return;
  event.preventDefault();
  setOpen(summary.parentElement, !summary.parentElement.open);
});

addEventListener("scroll", () => inSight(current) || markCurrent(fileInView()));
