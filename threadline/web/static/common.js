// What all pages share: talking to the daemon, staying current, and showing times.

export const root = document.body.dataset.root;
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const AWAY = "The daemon isn't answering. If you stopped it, run: threadline daemon start";

export function randomHex(bytes) {
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return [...random].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

// What a person has typed, so that a reload doesn't lose it.
export const storage = {
  get: (key) => JSON.parse(localStorage.getItem(key)),
  set: (key, value) => (value ? localStorage.setItem(key, JSON.stringify(value)) : localStorage.removeItem(key)),
};

async function request(url, options) {
  const response = await fetch(url, options).catch(() => Promise.reject(new Error(AWAY)));
  if (response.ok) return response;
  const json = response.headers.get("Content-Type")?.includes("json");
  throw new Error(json ? (await response.json()).error.message : await response.text());
}

export async function api(path, body = {}, method = "POST", headers = {}) {
  return (await request(`${root}/v1/${path}`, { method, headers, body: JSON.stringify(body) })).json();
}

export async function fetchPage(url) {
  return new DOMParser().parseFromString(await (await request(url)).text(), "text/html");
}

export function showError(message) {
  const problem = $("#problem");
  ($("dialog[open]") ?? document.body).append(problem);
  problem.textContent = message;
  problem.hidden = !message;
}

// Runs a button's action, with the button disabled meanwhile, and shows any error.
export async function act(button, work) {
  if (button.disabled) return;
  button.disabled = true;
  showError("");
  try {
    await work();
  } catch (error) {
    showError(error.message);
  } finally {
    button.disabled = false;
  }
}

addEventListener("click", (event) => {
  if (event.target.closest("#problem")) showError("");
  const button = event.target.closest("button[data-post], button[data-delete]");
  // The second click of a double click may land on whatever has taken the first one's place.
  if (!button || event.detail > 1) return;
  const { post, body = "{}", delete: remove, follow } = button.dataset;
  if (remove && !button.confirmed) {
    button.confirmed = true;
    button.textContent = "Really delete";
    return;
  }
  act(button, async () => {
    // The key lasts until the daemon answers, so pressing again after a lost answer repeats nothing.
    const headers = { "Idempotency-Key": (button.requestKey ??= randomHex(16)) };
    const made = await api(post ?? remove, JSON.parse(body), post ? "POST" : "DELETE", headers);
    button.requestKey = null;
    if (follow !== undefined) location.href = `${root}/reviews/${made.id}`;
  });
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.post) {
    act(event.submitter, () => api(form.dataset.post, Object.fromEntries(new FormData(form))));
  }
});

addEventListener("keydown", (event) => {
  const { form } = event.target;
  if (form && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit($("button:not([type=button])", form));
  }
});

// Calls `redraw` whenever the daemon has news: one call at a time, and again after a restart.
export function live(redraw, query = "") {
  let wanted = false;
  let busy = false;

  async function refresh() {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = false;
      const started = performance.now();
      await redraw().catch((error) => offline(error.message));
      showTimes();
      // Pause between redraws, so that a busy daemon has time for its other work.
      if (wanted) await new Promise((go) => setTimeout(go, 3 * (performance.now() - started)));
    }
    busy = false;
  }

  function offline(message) {
    $("#offline").textContent = message;
    $("#offline").hidden = !message;
  }

  function connect() {
    const socket = new WebSocket(`ws://${location.host}${root}/live${query}`);
    socket.onmessage = () => {
      offline("");
      refresh();
    };
    socket.onopen = () => dispatchEvent(new Event("connected"));
    socket.onclose = () => setTimeout(reconnect, 1000);
  }

  // A socket doesn't say why it was refused, and a plain request does.
  function reconnect() {
    request(`${root}/static/logo.svg`).then(connect, (error) => {
      offline(error.message);
      setTimeout(reconnect, 1000);
    });
  }

  connect();
  return refresh;
}

const sources = new WeakMap();

// Whether the shown element was made from the same HTML as the fresh one.
export function unchanged(shown, fresh) {
  return sources.get(shown) === fresh.outerHTML;
}

export function remember(element) {
  if ("live" in element.dataset) [...element.children].forEach(remember);
  else sources.set(element, element.outerHTML);
  return element;
}

// Brings children up to date by their ids. What hasn't changed keeps its focus and its text.
export function update(shown, fresh) {
  const focused = document.activeElement;
  const wanted = [...fresh.children].map((child) => {
    const old = [...shown.children].find((one) => one.id === child.id);
    if (old && "live" in old.dataset) return update(old, child);
    return old && ("kept" in old.dataset || unchanged(old, child)) ? old : remember(child);
  });
  for (const child of [...shown.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, at) => {
    if (shown.children[at] !== child) shown.insertBefore(child, shown.children[at] ?? null);
  });
  if (focused.id && focused !== document.activeElement) $(`#${focused.id}`)?.focus({ preventScroll: true });
  return shown;
}

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

function showTimes() {
  for (const time of $$("time")) {
    const moment = new Date(time.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
    const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const near = seconds > 1 ? "in under a minute" : "now";
    const words = unit ? relative.format(Math.trunc(seconds / size), unit) : near;
    if (time.textContent !== words) time.textContent = words;
    time.title ||= moment.toLocaleString();
  }
}

$$("[data-live]").slice(0, 1).forEach(remember);
showTimes();
setInterval(showTimes, 10_000);
