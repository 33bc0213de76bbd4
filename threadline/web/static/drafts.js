// The text in the message box. It is stored as it is typed, and tabs that hold it keep in step.
//
// Each version of the text has an id, which is sent as the message's. So the same version can't be
// sent twice, by two tabs or after a lost answer.

import { randomHex, storage } from "./common.js";

const otherTabs = new BroadcastChannel("drafts");
const drafts = new Map();

class Draft extends EventTarget {
  #prefix;
  #key = null;
  #typedHere = false;
  id = null;
  text = "";

  // Takes up the text that this tab had before a reload, or else the newest of any tab.
  constructor(name) {
    super();
    this.#prefix = `message ${name}`;
    const own = sessionStorage.getItem(this.#prefix);
    const keys = Object.keys(localStorage).filter((key) => `${key} `.startsWith(`${this.#prefix} `));
    const newest = keys.sort((a, b) => (storage.get(b).at ?? 0) - (storage.get(a).at ?? 0))[0];
    this.#typedHere = keys.includes(own);
    const key = this.#typedHere ? own : newest;
    if (key) this.#take({ key, ...storage.get(key) });
    otherTabs.addEventListener("message", ({ data }) => this.#changedElsewhere(data));
  }

  type(text) {
    const old = this.id;
    storage.set(this.#key, null);
    this.#save(text);
    otherTabs.postMessage({ old, next: { key: this.#key, id: this.id, text } });
  }

  // Takes out the text that was sent. What was typed since then stays.
  markSent({ id, text }) {
    otherTabs.postMessage({ old: id, sent: true });
    if (this.text.startsWith(text)) this.type(this.text.slice(text.length));
    this.dispatchEvent(new Event("change"));
  }

  #save(text) {
    const id = text ? randomHex(12) : null;
    this.#take({ key: id && `${this.#prefix} ${id}`, id, text });
    this.#typedHere = true;
    if (!id) return;
    storage.set(this.#key, { id, text, at: Date.now() });
    sessionStorage.setItem(this.#prefix, this.#key);
  }

  #take({ key = null, id = null, text = "" }) {
    [this.#key, this.id, this.text] = [key, id, text];
  }

  #changedElsewhere({ old, next = {}, sent }) {
    if (!old || old !== this.id) return;
    // Text that was typed here is kept, unless the other tab has sent it or has only added to it.
    if (this.#typedHere && !sent && !next.text.startsWith(this.text)) return this.#save(this.text);
    this.#take(next);
    this.#typedHere = false;
    this.dispatchEvent(new Event("change"));
  }
}

export function draftFor(name) {
  if (!drafts.has(name)) drafts.set(name, new Draft(name));
  return drafts.get(name);
}
