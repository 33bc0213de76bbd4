// The board's keys. `board.html` lists them.

import { $, $$, goTo, root } from "./common.js";

const currentRow = () => $("#tree .row[aria-current=page]") ?? $("#tree .row");

function moveInList(step) {
  const rows = $$("#tree .row");
  const from = rows.indexOf(document.activeElement);
  (from < 0 ? currentRow() : rows[from + step])?.focus();
}

// Goes to a page, and focuses an element once the page is drawn.
function goAndFocus(path, selector) {
  goTo(`${root}/${path}`);
  addEventListener("drawn", () => $(selector)?.focus(), { once: true });
}

const keys = {
  "/": () => $("#search").focus(),
  "?": () => $("#keys").showModal(),
  a: () => ($("article.need") ? $("article.need").focus() : goAndFocus("", "article.need")),
  j: () => moveInList(1),
  k: () => moveInList(-1),
  l: () => currentRow()?.focus(),
  m: () => $(".composer textarea")?.focus(),
  n: () => goAndFocus("new", "#start textarea"),
};
const keysInList = { ArrowDown: keys.j, ArrowUp: keys.k };

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("dialog[open]")) return;
  const typing = target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
  const inList = target.matches("#tree .row") ? keysInList[key] : null;
  const leaves = key === "Escape" || (target.id === "search" && ["ArrowDown", "Enter"].includes(key));
  const action = typing ? leaves && keys.l : (inList ?? keys[key]);
  if (!action) return;
  event.preventDefault();
  action();
});
