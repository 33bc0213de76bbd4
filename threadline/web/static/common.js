// What all pages share: talking to the daemon, staying current, and showing times.

export const root = document.body.dataset.root;
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const AWAY = "The daemon isn't answering. If you stopped it, run: threadline daemon start";
const problem = $("#problem");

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
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response;
  const json = response?.headers.get("Content-Type")?.includes("json");
  // A proxy answers with an error of its own when it can't reach the daemon.
  if (!response || (response.status >= 500 && !json)) throw new Error(AWAY);
  throw new Error(json ? (await response.json()).error.message : await response.text());
}

export async function api(path, body = {}, method = "POST", headers = {}) {
  return (await request(`${root}/v1/${path}`, { method, headers, body: JSON.stringify(body) })).json();
}

export async function fetchPage(url) {
  return new DOMParser().parseFromString(await (await request(url)).text(), "text/html");
}

export function showError(message, { isGoodNews = false } = {}) {
  ($("dialog[open]") ?? document.body).append(problem);
  problem.textContent = message;
  problem.hidden = !message;
  problem.classList.toggle("good", isGoodNews);
}

// Unlike `disabled`, aria-disabled leaves the focus on a button.
const isDisabled = (button) => button.disabled || button.closest("[aria-disabled=true]");

// Runs a button's action, with the button disabled meanwhile, and shows any error.
export async function act(button, work) {
  if (isDisabled(button)) return;
  button.ariaDisabled = "true";
  showError("");
  try {
    await work();
  } catch (error) {
    showError(error.message);
  } finally {
    button.ariaDisabled = null;
  }
}

// Calls the route that a button or a form names. `data-follow` is a page to go to afterwards, and
// `data-tell` a sentence to show. In both, {key} stands for that key of the answer.
async function call(element, body) {
  const { post, delete: remove, follow, tell } = element.dataset;
  // The key lasts until the daemon answers, so pressing again after a lost answer repeats nothing.
  const json = JSON.stringify(body);
  if (element.unanswered?.json !== json) element.unanswered = { json, key: randomHex(16) };
  const headers = { "Idempotency-Key": element.unanswered.key };
  const answer = await api(post ?? remove, body, post ? "POST" : "DELETE", headers).catch((error) => {
    if (error.message !== AWAY) element.unanswered = null;
    throw error;
  });
  element.unanswered = null;
  if (tell && answer.error) throw new Error(answer.error.message);
  const filled = (text) => text.replace(/{(\w+)}/g, (_, key) => answer[key]);
  element.closest("dialog")?.close();
  element.reset?.();
  if (tell) showError(filled(tell), { isGoodNews: true });
  if (follow) goTo(`${root}/${filled(follow)}`);
}

// A page that can show the URL without loading it cancels the event.
export function goTo(url) {
  if (dispatchEvent(new CustomEvent("going", { detail: url, cancelable: true }))) location.href = url;
}

addEventListener("click", (event) => {
  if (event.target.closest("#problem")) showError("");
  const button = event.target.closest("button");
  if (!button) return;
  // The second click of a double click may land on whatever has taken the first one's place.
  if (isDisabled(button) || (event.detail > 1 && button.matches("[data-post], [data-delete], [data-post] *"))) {
    return event.preventDefault();
  }
  if ("close" in button.dataset) button.closest("dialog").close();
  if (button.dataset.delete && !button.confirmed) {
    button.confirmed = true;
    button.textContent = "Really delete";
  } else if (button.dataset.post || button.dataset.delete) {
    act(button, () => call(button, JSON.parse(button.dataset.body ?? "{}")));
  }
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (!form.dataset.post) return;
  const valueOf = (field) => (field.type === "checkbox" ? field.checked : field.value);
  const given = $$("[name]", form).filter(valueOf);
  act(event.submitter, () => call(form, Object.fromEntries(given.map((one) => [one.name, valueOf(one)]))));
});

addEventListener("keydown", (event) => {
  const { form } = event.target;
  // Not on a button, where the form's first button may be the opposite of the focused one.
  const submit = form && !event.target.matches("button") && $("button:not([type=button])", form);
  if (submit && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit(submit);
  }
});

export function openSocket(path) {
  return new WebSocket(`${location.origin.replace("http", "ws")}${root}/${path}`);
}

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
      await redraw().then(() => offline(""), (error) => offline(error.message));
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
    const socket = openSocket(`live${query}`);
    socket.onmessage = refresh;
    socket.onopen = () => {
      if (problem.textContent === AWAY) showError("");
      dispatchEvent(new Event("connected"));
    };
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
// `data-live` marks an element whose children are updated in turn, and `data-kept` one that stays.
export function update(shown, fresh) {
  const focused = document.activeElement;
  const ancestors = [];
  for (let one = focused; one; one = one.parentElement) ancestors.push(one);
  updateChildren(shown, fresh);
  if (focused !== document.activeElement) refocus(focused, ancestors);
  return shown;
}

function updateChildren(shown, fresh) {
  const byId = Map.groupBy(shown.children, (child) => child.id);
  const wanted = [...fresh.children].map((child) => {
    const old = byId.get(child.id)?.shift();
    if (old && "live" in old.dataset && "live" in child.dataset) {
      for (const key of Object.keys(old.dataset)) if (!(key in child.dataset)) delete old.dataset[key];
      Object.assign(old.dataset, child.dataset);
      old.className = child.className;
      return updateChildren(old, child);
    }
    if (old && ("kept" in old.dataset || old.matches("dialog[open]") || unchanged(old, child))) return old;
    remember(child);
    if (old?.matches("details[open]")) child.open = true;
    return child;
  });
  const staying = new Set(wanted);
  for (const child of [...shown.children]) if (!staying.has(child)) child.remove();
  let next = shown.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else shown.insertBefore(child, next);
  }
  return shown;
}

// Gives the focus to the same control in the new HTML, or else to the nearest part around it.
function refocus(lost, ancestors) {
  const isSame = (one) => ["post", "body", "open"].every((key) => one.dataset[key] === lost.dataset[key]);
  const parts = ancestors.map((one) => (one.isConnected ? one : document.getElementById(one.id))).filter(Boolean);
  const twins = parts[0].id === ancestors.find((one) => one.id)?.id ? $$(lost.tagName, parts[0]).filter(isSame) : [];
  for (const one of [...twins, ...parts]) {
    one.focus({ preventScroll: true });
    if (document.activeElement === one) return;
  }
}

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

function fromNow(seconds) {
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return relative.format(Math.trunc(seconds / size), unit);
  return seconds > 1 ? "in under a minute" : "now";
}

function elapsed(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours ? `${hours}h ${minutes}m` : minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

export function showTimes(times = $$("time")) {
  for (const time of times) {
    const moment = new Date(time.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const words = "elapsed" in time.dataset ? elapsed(-seconds) : fromNow(seconds);
    if (time.textContent !== words) time.textContent = words;
    time.title ||= moment.toLocaleString();
  }
}

$$("[data-live]").slice(0, 1).forEach(remember);
showTimes();
setInterval(showTimes, 10_000);
setInterval(() => showTimes($$("time[data-elapsed]")), 1000);
