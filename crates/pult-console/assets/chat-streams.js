// The two protocols of the playground, each as a stream of updates.

/**
 * @typedef {object} Update
 * @property {string} [request] The `x-request-id`.
 * @property {string} [text] The whole answer so far.
 * @property {boolean} [thinks] The model has sent reasoning, which is not shown.
 * @property {string} [tokens]
 * @property {string} [note]
 * @property {string} [task]
 * @property {string} [context]
 */

export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} [status]
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {Response} response */
export async function refusalOf(response) {
  if (response.redirected) return new Refusal("Your session has ended. Load the page again to sign in.");
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? body?.detail ?? `The server answered ${response.status}.`;
  return new Refusal(message, response.status);
}

/**
 * The JSON of each server-sent event. pult writes each on one line.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
async function* events(response) {
  const isStream = response.headers.get("content-type")?.startsWith("text/event-stream");
  if (!isStream || !response.body) throw await refusalOf(response);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      const event = data === "[DONE]" ? { isLast: true } : JSON.parse(data);
      if (event.error) throw new Refusal(event.error.message);
      yield event;
    }
  }
}

/**
 * @param {string} secret
 * @param {string} model
 * @param {{role: string, content: string}[]} messages
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Update>}
 */
export async function* askModel(secret, model, messages, signal) {
  const response = await fetch("/v1/chat/completions", {
    method: "POST",
    credentials: "omit",
    headers: { authorization: `Bearer ${secret}`, "content-type": "application/json" },
    body: JSON.stringify({ model, messages, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  if (response.ok) yield { request: response.headers.get("x-request-id") ?? undefined };
  let [text, hasEnded] = ["", false];
  for await (const { choices, usage, isLast } of events(response)) {
    const { delta, finish_reason } = choices?.[0] ?? {};
    const piece = delta?.content || delta?.refusal;
    text += piece ?? "";
    hasEnded ||= isLast;
    if (piece) yield { text };
    else if (delta?.reasoning_content || delta?.reasoning) yield { thinks: true };
    if (finish_reason === "length") yield { note: "The answer reached the model's limit of tokens." };
    if (finish_reason === "content_filter") yield { note: "The provider's content filter ended the answer." };
    if (usage) yield { tokens: `${usage.prompt_tokens} in, ${usage.completion_tokens} out` };
  }
  if (!hasEnded) throw new Refusal("The answer broke off.");
}

/** @param {{text?: string}[] | undefined} parts */
const textOf = (parts) => (parts ?? []).map((part) => part.text ?? "").join("");

/**
 * @param {Promise<Response>} call
 * @returns {AsyncGenerator<Update>}
 */
export async function* followAgent(call) {
  const response = await call;
  /** @type {Map<string, string>} */
  const artifacts = new Map();
  let status;
  for await (const { result } of events(response)) {
    const { task, artifactUpdate, statusUpdate } = result;
    const request = response.headers.get("x-request-id") ?? undefined;
    if (task) yield { request, task: task.id, context: task.contextId };
    for (const { artifactId, parts } of artifactUpdate
      ? [artifactUpdate.artifact]
      : (task?.artifacts ?? [])) {
      const before = artifactUpdate?.append ? (artifacts.get(artifactId) ?? "") : "";
      artifacts.set(artifactId, before + textOf(parts));
      yield { text: [...artifacts.values()].join("\n\n") };
    }
    status = (statusUpdate ?? task)?.status ?? status;
  }
  if (status?.state === "TASK_STATE_COMPLETED") return;
  throw new Refusal(textOf(status?.message?.parts) || "The agent's task did not complete.");
}
