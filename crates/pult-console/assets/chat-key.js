// The playground's key. It is in this tab's storage alone, and only for the session that put it there.
import { refusalOf } from "./chat-streams.js";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function element(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

export const settings = element("playground", HTMLElement).dataset;
export const target = element("field-target", HTMLSelectElement);
const pasted = element("field-key", HTMLInputElement);
const trouble = element("key-trouble", HTMLElement);
const SLOT = `key ${settings.session} ${settings.namespace}`;

/**
 * A command to the console, as a form would send it.
 * @param {string | undefined} url
 * @param {Record<string, string>} fields
 * @param {AbortSignal} [signal]
 */
export function command(url, fields, signal) {
  const nonce = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const body = new URLSearchParams({ ...fields, _proof: settings.proof ?? "", _nonce: nonce });
  return fetch(url ?? "", { method: "POST", body, signal });
}

/** @returns {{secret: string, models: string[], expiresAt?: string} | null} */
export function heldKey() {
  const key = JSON.parse(sessionStorage.getItem(SLOT) ?? "null");
  return key?.expiresAt && new Date(key.expiresAt) <= new Date() ? null : key;
}

const chosenModel = () => target.value.replace(/^model:/, "");

/** @param {string} [problem] */
export function showKey(problem = "") {
  const key = heldKey();
  const known = new Set([...target.options].map((option) => option.value));
  for (const name of key?.models.filter((name) => !known.has(`model:${name}`)) ?? []) {
    element("models", HTMLElement).append(new Option(name, `model:${name}`));
  }
  const opens = key?.models.includes(chosenModel()) ?? false;
  const until = key?.expiresAt && new Date(key.expiresAt).toLocaleTimeString([], { timeStyle: "short" });
  element("key-about", HTMLElement).textContent =
    `Using the key that ends in ${key?.secret.slice(-4)}${until ? `, until ${until}` : ""}.` +
    (opens ? "" : " It does not open this model.");
  element("key-held", HTMLElement).hidden = !key;
  element("key-wanted", HTMLElement).hidden = opens;
  element("key-panel", HTMLElement).hidden = target.value.startsWith("agent:");
  trouble.textContent = problem;
  trouble.hidden = !problem;
}

/** @param {string} [problem] */
export function dropKey(problem) {
  sessionStorage.removeItem(SLOT);
  showKey(problem);
}

export function askForKey() {
  showKey("A model needs a key that opens it.");
  const first = document.querySelector("#issuing button") ?? pasted;
  if (first instanceof HTMLElement) first.focus();
}

/**
 * @param {HTMLFormElement} form
 * @param {() => Promise<{secret: string, expiresAt?: string}>} obtain
 */
function takeKeyFrom(form, obtain) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      const key = await obtain();
      const headers = { authorization: `Bearer ${key.secret}` };
      const response = await fetch("/v1/models", { headers, credentials: "omit" });
      if (!response.ok) throw await refusalOf(response);
      /** @type {{data: {id: string}[]}} */
      const { data } = await response.json();
      sessionStorage.setItem(SLOT, JSON.stringify({ ...key, models: data.map((model) => model.id) }));
      pasted.value = "";
      showKey();
      element("message", HTMLElement).focus();
    } catch (error) {
      showKey(error instanceof Error ? error.message : String(error));
    }
    form.ariaBusy = null;
  });
}

takeKeyFrom(element("pasting", HTMLFormElement), async () => {
  const secret = pasted.value.trim();
  if (!/^[!-~]+$/.test(secret)) throw new Error("Paste a whole key, which has no spaces or accents.");
  return { secret };
});

const issuing = document.querySelector("#issuing form");
if (issuing instanceof HTMLFormElement) {
  takeKeyFrom(issuing, async () => {
    const tierId = String(new FormData(issuing).get("tierId") ?? "");
    const response = await command(issuing.action, { tierId, model: chosenModel() });
    if (response.redirected || !response.ok) throw await refusalOf(response);
    const key = await response.json();
    if (key.error) throw new Error(key.error.message);
    return key;
  });
}

element("forget", HTMLElement).addEventListener("click", () => {
  dropKey();
  pasted.focus();
});
