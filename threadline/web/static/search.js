// Narrows the files by their status, and by a search that the daemon makes in all of the diff.

import { $, $$, fetchPage, root, showError } from "./common.js";
import { fileOf } from "./lines.js";
import { visit } from "./selection.js";

const { review, show } = document.body.dataset;
let matching = null; // The numbers of the files that match, if there is a search.
let searching = null;

function filter() {
  const status = $("#status").value;
  for (const link of $$("#tree a")) {
    const file = fileOf(link.dataset.file);
    const matches = matching?.has(link.dataset.file) ?? true;
    link.parentElement.hidden = file.hidden = !matches || (status && status !== file.dataset.status);
  }
  for (const folder of $$("#tree .folder")) folder.hidden = !$("li:not([hidden]) > a", folder);
  $("#no-match").hidden = !$(".file") || Boolean($(".file:not([hidden])"));
}

function showResults(page) {
  const lists = page ? $$(".hits", page) : [];
  for (const list of $$(".hits")) list.remove();
  for (const list of lists) $(`#tree a[data-file="${list.dataset.file}"]`).after(list);
  $("#found").replaceChildren(...(page ? $("#found", page).childNodes : []));
  matching = page && new Set(lists.map((list) => list.dataset.file));
  filter();
}

// One request at a time, until the results are those of what the field holds.
async function fetchResults() {
  let q;
  while (q !== $("#filter").value.trim()) {
    q = $("#filter").value.trim();
    const page = q ? await fetchPage(`${root}/reviews/${review}/search?${new URLSearchParams({ show, q })}`) : null;
    if (q === $("#filter").value.trim()) showResults(page);
  }
}

function search() {
  searching ??= fetchResults().catch((error) => showError(error.message)).finally(() => (searching = null));
}

export function clearFilter() {
  $("#filter").value = $("#status").value = "";
  showResults(null);
}

function goTo(hit) {
  $(".hits [aria-current]")?.removeAttribute("aria-current");
  hit.ariaCurrent = "true";
  hit.scrollIntoView({ block: "nearest" });
  const { side, line } = hit.dataset;
  visit({ file: hit.closest(".hits").dataset.file, side, start: line, end: line });
}

export async function stepHit(by) {
  await searching;
  const hits = $$("#tree li:not([hidden]) > .hits button");
  const at = hits.findIndex((hit) => hit.ariaCurrent);
  if (hits.length) goTo(hits.at(at < 0 && by < 0 ? -1 : (at + by) % hits.length));
}

$("#tree").addEventListener("click", ({ target }) => target.closest(".hits button") && goTo(target.closest("button")));
$("#filter").oninput = search;
$("#status").oninput = filter;
$("#filter").onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  target.blur();
  stepHit(1);
};
$("#filter").value ||= new URLSearchParams(location.search).get("q") ?? "";
if ($("#filter").value) search();
