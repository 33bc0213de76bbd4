// The forms that write to a thread and start one: their text, their files, and sending.

import { $, act, api, goTo, root, showError, storage } from "./common.js";
import { draftFor } from "./drafts.js";

const { home, maxFiles, maxBytes } = document.body.dataset;
const attached = new Map(); // By thread. Files are too large for the browser's storage.
let owner; // The thread whose form is shown, or "new".

const files = () => attached.get(owner) ?? [];

// Call this after each redraw, with the thread that is shown.
export function showComposer(thread = "new") {
  const early = owner ? "" : $(".composer textarea")?.value; // Typed while the scripts were loading.
  owner = thread;
  if (!$(".composer")) return;
  if (early) draftFor(owner).type(draftFor(owner).text + early);
  draftFor(owner).addEventListener("change", showText);
  showText();
  if ($("#attached").files !== attached.get(owner)) showFiles();
  if ($("#start")) showChoices($("#start").elements);
}

function showText() {
  const [box, { text }] = [$(".composer textarea"), draftFor(owner)];
  if (box && box.value !== text) box.value = text;
}

function showFiles() {
  const items = files().map((file) => {
    const [item, button] = [document.createElement("li"), document.createElement("button")];
    Object.assign(button, { type: "button", className: "quiet", textContent: "×", ariaLabel: `Remove ${file.name}` });
    button.onclick = () => setFiles(files().filter((other) => other !== file));
    item.append(Object.assign(document.createElement("span"), { textContent: file.name }), button);
    return item;
  });
  $("#attached").replaceChildren(...items);
  $("#attached").files = attached.get(owner);
}

function setFiles(wanted) {
  if (wanted.length > maxFiles || wanted.reduce((sum, file) => sum + file.size, 0) > maxBytes) {
    return showError(`A message may have ${maxFiles} files, of ${maxBytes >> 20} MiB together. Attach fewer, or name their paths in the text.`);
  }
  attached.set(owner, wanted);
  draftFor(owner).type(draftFor(owner).text); // With other files it is another message.
  showFiles();
  $(".composer textarea").focus();
}

// Where this tab's new thread starts. Neither another tab nor a redraw may change that unseen.
let chosen = JSON.parse(sessionStorage.getItem("start"));

function showChoices(fields) {
  const { target, folder, worktree } = fields;
  const isOffered = (value) => [...target.options].some((option) => option.value === value);
  const last = storage.get("start");
  chosen ??= isOffered(last?.target) ? last : choicesIn(fields);
  if (!isOffered(chosen.target)) target.add(new Option(decodeURIComponent(chosen.target), chosen.target));
  target.value = chosen.target;
  if (folder.value !== chosen.folder) folder.value = chosen.folder;
  worktree.checked = chosen.worktree;
  folder.disabled = $("#other").hidden = target.value !== "";
}

function choicesIn({ target, folder, worktree }) {
  return { target: target.value, folder: folder.value, worktree: worktree.checked };
}

function destination(form, submitter) {
  if (form.id !== "start") return { target: owner, now: "now" in submitter.dataset };
  const { target, folder, worktree } = form.elements;
  return { target: decodeURIComponent(target.value) || folder.value.trim().replace(/^~/, () => `${home}/`), worktree: worktree.checked };
}

function asAttachment(file) {
  return new Promise((done, fail) => {
    const reader = new FileReader();
    reader.onload = () => done({ name: file.name, content: reader.result.split("base64,")[1] ?? "" });
    reader.onerror = () => fail(new Error(`${file.name} can't be read. Remove it, or attach it again.`));
    reader.readAsDataURL(file);
  });
}

addEventListener("submit", ({ target: form, submitter }) => {
  if (!form.matches(".composer")) return;
  const [from, draft, sending, where] = [owner, draftFor(owner), files(), destination(form, submitter)];
  const { id, text } = draft;
  act(submitter, async () => {
    const attachments = await Promise.all(sending.map(asAttachment));
    const receipt = await api("messages", { ...where, id, text, attachments });
    attached.set(from, attached.get(from)?.filter((file) => !sending.includes(file)) ?? []);
    draft.markSent({ id, text });
    if (owner !== from) return;
    if (from === "new") goTo(`${root}/threads/${receipt.thread}`);
    else dispatchEvent(new Event("sent"));
  });
});

addEventListener("input", ({ target }) => {
  if (!target.closest(".composer")) return;
  if (target.name === "text") draftFor(owner).type(target.value);
  if (target.id === "files") {
    setFiles([...files(), ...target.files]);
    target.value = "";
  }
  if (target.form.id === "start") {
    chosen = choicesIn(target.form.elements);
    sessionStorage.setItem("start", JSON.stringify(chosen));
    storage.set("start", chosen); // A new tab begins with these.
    showChoices(target.form.elements);
  }
});

addEventListener("click", ({ target }) => target.closest("[data-attach]") && $("#files").click());

addEventListener("paste", (event) => {
  const pasted = event.clipboardData;
  // A spreadsheet offers its cells both as text and as a picture, and the text is what is meant.
  const isText = pasted.types.includes("text/html") && pasted.getData("text/plain").trim();
  if (!event.target.closest(".composer") || !pasted.files.length || isText) return;
  event.preventDefault();
  setFiles([...files(), ...pasted.files]);
});

for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => {
    if (!($(".composer") && event.dataTransfer.types.includes("Files"))) return;
    event.preventDefault();
    if (name === "drop") setFiles([...files(), ...event.dataTransfer.files]);
  });
}

addEventListener("beforeunload", (event) => {
  if ([...attached.values()].some((unsent) => unsent.length)) event.preventDefault();
});
