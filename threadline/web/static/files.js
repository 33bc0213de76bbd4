// The files of a review: the tree, its filter, which were viewed, and which is being read.

import { $, $$, storage } from "./common.js";
import { fileInView, fileOf, loadUntil, select } from "./lines.js";

const { review, thread } = document.body.dataset;
const VIEWED = `viewed ${thread}`;
const linkTo = (file) => $(`#tree a[data-file="${file.dataset.file}"]`);

function filter() {
  const words = $("#filter").value.toLowerCase().split(/\s+/);
  const status = $("#status").value;
  for (const link of $$("#tree a")) {
    const file = fileOf(link.dataset.file);
    const named = words.every((word) => file.dataset.path.toLowerCase().includes(word));
    link.parentElement.hidden = file.hidden = !named || (status && status !== file.dataset.status);
  }
  for (const folder of $$("#tree .folder")) folder.hidden = !$("li:not([hidden]) > a", folder);
  $("#no-match").hidden = Boolean($(".file:not([hidden])"));
}

export function clearFilter() {
  $("#filter").value = $("#status").value = "";
  filter();
}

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

function setViewed(file, viewed) {
  $(".viewed input", file).checked = viewed;
  file.open = !viewed;
  linkTo(file).classList.toggle("muted", viewed);
}

// Restores the viewed files and the line in view. A pixel offset would be wrong, as lines load late.
export async function resume() {
  const viewed = storage.get(VIEWED);
  for (const index of viewed?.review === review ? viewed.files : []) setViewed(fileOf(index), true);
  history.scrollRestoration = "manual";
  markCurrent($(".file"));
  const at = JSON.parse(sessionStorage.getItem(review));
  if (at) ((at.line && (await loadUntil(at.file, at.side, at.line))) || fileOf(at.file)).scrollIntoView();
}

addEventListener("pagehide", () => {
  const cell = $$(".cell", current).find((one) => one.getBoundingClientRect().top > 60);
  const side = cell?.matches(".old") ? "old" : "new";
  const at = scrollY > 200 && { file: current.dataset.file, side, line: cell?.dataset[side] };
  sessionStorage.setItem(review, JSON.stringify(at));
});

addEventListener("change", ({ target }) => {
  if (!target.closest(".viewed")) return;
  setViewed(target.closest(".file"), target.checked);
  storage.set(VIEWED, { review, files: $$(".file:has(.viewed :checked)").map((file) => file.dataset.file) });
});

$("#tree").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  goTo(fileOf(link.dataset.file));
});

// A file that is collapsed while scrolled into its middle stays in view.
$("main").addEventListener(
  "toggle",
  ({ target }) => target === current && !target.open && target.scrollIntoView({ block: "nearest" }),
  true,
);

$("#filter").oninput = $("#status").oninput = filter;
addEventListener("scroll", () => inSight(current) || markCurrent(fileInView()));
