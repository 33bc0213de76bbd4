// Keeps typed text in the daemon, which shares it with other tabs and joins what two of them type.

import { api, root } from "./common.js";

const { review } = document.body.dataset;
const PAUSE = 300; // Milliseconds between two writes of one text.
const OUTBOX = `unsent ${review}`; // What the daemon has yet to get, in case of a reload meanwhile.

const texts = new Set();
let writes = 0;

// Changes with each write. A page that was fetched across a change may have an outdated text.
export const revision = () => writes;

function saveOutbox() {
  const waiting = [...texts].filter((one) => one.dirty).map((one) => one.request());
  sessionStorage.setItem(OUTBOX, JSON.stringify(waiting));
}

export class Unsent {
  #writing = null;
  #hurry = () => {};

  // `more` returns the rest of the request, such as a form's other fields.
  constructor(field, route, base, more = () => ({})) {
    Object.assign(this, { field, route, base, more, dirty: false });
    texts.add(this);
  }

  request() {
    return [`reviews/${review}/${this.route}`, { ...this.more(), base: this.base, text: this.field.value }];
  }

  changed() {
    this.dirty = true;
    saveOutbox();
    this.#start().catch(() => {}); // The banner says why, and a new connection tries again.
  }

  // Takes the stored text, unless this tab has a newer one. Returns whether it did.
  receive(text) {
    if (this.dirty) return false;
    this.#show(text);
    return true;
  }

  async flush() {
    this.#hurry();
    while (this.dirty) await this.#start();
  }

  end() {
    this.dirty = false;
    texts.delete(this);
    saveOutbox();
    writes++;
  }

  #show(text) {
    const { field } = this;
    this.base = text;
    if (field.value === text) return;
    const { selectionStart, selectionEnd } = field;
    field.value = text;
    field.setSelectionRange(selectionStart, selectionEnd);
  }

  #start() {
    return (this.#writing ??= this.#write().finally(() => (this.#writing = null)));
  }

  async #write() {
    while (this.dirty) {
      const request = this.request();
      const { text } = await api(...request);
      writes++;
      this.dirty = JSON.stringify(request) !== JSON.stringify(this.request());
      if (this.dirty) this.base = request[1].text;
      else this.#show(text);
      saveOutbox();
      if (this.dirty) await new Promise((go) => setTimeout((this.#hurry = go), PAUSE));
    }
    dispatchEvent(new Event("stored"));
  }
}

export const flush = () => Promise.all([...texts].map((one) => one.flush()));

// Delivers what was typed just before a reload.
export async function recover() {
  for (const request of JSON.parse(sessionStorage.getItem(OUTBOX)) ?? []) await api(...request);
  saveOutbox();
}

for (const name of ["connected", "online"]) addEventListener(name, () => flush().catch(() => {}));

addEventListener("pagehide", () => {
  for (const [path, body] of [...texts].filter((one) => one.dirty).map((one) => one.request())) {
    fetch(`${root}/v1/${path}`, { method: "POST", body: JSON.stringify(body), keepalive: true }).catch(() => {});
  }
});
