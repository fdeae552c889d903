// The playground's conversation. Whatever a model says goes into the page as text.
import { askForKey, command, dropKey, element, heldKey, settings, showKey, target } from "./chat-key.js";
import { askModel, followAgent, Refusal } from "./chat-streams.js";

/** A request is recorded within about a second of its end. */
const RECEIPT_PAUSES = [600, 600, 1000, 2000, 4000];
const turns = element("turns", HTMLElement);
const composer = element("composer", HTMLFormElement);
const message = element("message", HTMLTextAreaElement);

/** @type {{messages: {role: string, content: string}[], context: string}} */
let chat = { messages: [], context: "" };
/** @type {AbortController | null} */
let running = null;

/**
 * @param {Element} parent
 * @param {string} tag
 */
function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

/** @param {number} ms */
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

/**
 * Follows the end of the conversation, unless the reader has scrolled away from it.
 * @param {() => void} change
 */
function pinned(change) {
  const isAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 48;
  change();
  if (isAtEnd) turns.scrollTop = turns.scrollHeight;
}

/**
 * @param {string} side
 * @param {string} speaker
 */
function addTurn(side, speaker, text = "") {
  const turn = add(turns, "article", `turn ${side}`);
  add(turn, "p", "speaker", speaker);
  const body = add(turn, "p", "said", text);
  turns.scrollTop = turns.scrollHeight;
  return { turn, body };
}

/** @param {string} request */
async function receiptOf(request) {
  const url = new URL(settings.receipt ?? "", location.href);
  url.searchParams.set("request", request);
  const read = () => fetch(url).then((response) => response.json());
  for (const pause of RECEIPT_PAUSES) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const receipt = await read().catch(() => null);
    if (receipt) return receipt;
  }
  return { notes: ["pult shows you no record of this call, as for a key that is someone else's."] };
}

/**
 * @param {Element} turn
 * @param {import("./chat-streams.js").Update} answer
 * @param {{first?: number, total: number}} times
 */
async function addFigures(turn, answer, { first, total }) {
  const list = add(turn, "dl", "answer-figures");
  const [tokens, cost] = [
    ["Tokens", answer.tokens ?? "…"],
    ["Cost", "…"],
    ["First token", first === undefined ? "none" : duration(first)],
    ["Duration", duration(total)],
  ].map(([name, value]) => {
    const pair = add(list, "div");
    add(pair, "dt", "", name);
    return add(pair, "dd", "", value);
  });
  const notes = add(turn, "small", "", answer.note);
  // An agent's model calls are reported by another replica, and may come in after its own request.
  for (let reading = 0; reading < (answer.task ? 2 : 1); reading++) {
    const receipt = answer.request ? await receiptOf(answer.request) : { notes: [] };
    pinned(() => {
      tokens.textContent = receipt.tokens ?? answer.tokens ?? "unknown";
      cost.textContent = receipt.cost ?? "unknown";
      notes.textContent = [answer.note, ...receipt.notes, ""].join(" ");
      if (!receipt.href) return;
      Object.assign(add(notes, "a", "", "See the record"), { href: receipt.href, target: "_blank" });
    });
  }
}

/** @param {AbortController | null} controller */
function setRunning(controller) {
  running = controller;
  element("send", HTMLElement).hidden = Boolean(controller);
  element("stop", HTMLElement).hidden = !controller;
  // A screen reader waits for the whole answer.
  turns.ariaBusy = controller ? "true" : null;
}

function chosen() {
  const [kind, ...name] = target.value.split(":");
  return { kind, name: name.join(":") };
}

/** @param {string} text */
async function converse(text) {
  const [{ kind, name }, own, key, controller] = [chosen(), chat, heldKey(), new AbortController()];
  if (kind !== "agent" && !key?.models.includes(name)) return askForKey();
  const system = element("field-system", HTMLTextAreaElement).value.trim();
  const question = { role: "user", content: text };
  const messages = [...(system ? [{ role: "system", content: system }] : []), ...own.messages, question];
  const updates =
    kind === "agent"
      ? followAgent(command(settings.agent, { agent: name, text, context: own.context }, controller.signal))
      : askModel(key?.secret ?? "", name, messages, controller.signal);
  message.value = "";
  element("silence", HTMLElement).hidden = true;
  addTurn("asked", "You", text);
  const { turn, body } = addTurn("answered", name);
  setRunning(controller);

  /** @type {import("./chat-streams.js").Update} */
  const answer = {};
  const began = performance.now();
  let [first, hasFailed] = [/** @type {number | undefined} */ (undefined), false];
  try {
    for await (const update of updates) {
      Object.assign(answer, update);
      if (update.text || update.thinks) first ??= performance.now() - began;
      if (update.text !== undefined) pinned(() => body.replaceChildren(answer.text ?? ""));
    }
  } catch (error) {
    hasFailed = !controller.signal.aborted;
    if (hasFailed) {
      const cause =
        error instanceof Refusal
          ? error.message.replace(/^./, (first) => first.toUpperCase())
          : "The connection to the server failed.";
      pinned(() => Object.assign(add(turn, "p", "notice bad", cause), { role: "alert" }));
      // It is not part of the conversation, and is ready to be sent again.
      message.value ||= text;
      if (kind === "model" && error instanceof Refusal && error.status === 401)
        dropKey("That key no longer works.");
    } else {
      answer.note = "You stopped it.";
    }
    if (answer.task && !(error instanceof Refusal)) {
      void command(settings.cancel, { agent: name, task: answer.task }).catch(() => null);
    }
  }
  own.context = answer.context ?? own.context;
  if (!hasFailed && answer.text) own.messages.push(question, { role: "assistant", content: answer.text });
  const total = performance.now() - began;
  if (!hasFailed || answer.request) pinned(() => void addFigures(turn, answer, { first, total }));
  if (document.activeElement?.id === "stop") message.focus();
  setRunning(null);
}

function restart() {
  running?.abort();
  chat = { messages: [], context: "" };
  turns.replaceChildren();
  element("silence", HTMLElement).hidden = false;
  // An agent's flow holds its own instructions.
  element("system", HTMLElement).hidden = chosen().kind === "agent";
  showKey();
}

target.addEventListener("change", () => {
  const [url, { kind, name }] = [new URL(location.href), chosen()];
  url.searchParams.delete(kind === "agent" ? "model" : "agent");
  url.searchParams.set(kind, name);
  history.replaceState(null, "", url);
  restart();
});
composer.addEventListener("submit", (event) => {
  event.preventDefault();
  message.focus();
  if (!running && message.value.trim()) void converse(message.value);
});
message.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
element("stop", HTMLElement).addEventListener("click", () => running?.abort());
element("restart", HTMLElement).addEventListener("click", () => {
  restart();
  message.focus();
});
restart();
