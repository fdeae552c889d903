// The page that publishes a flow. It checks a file as soon as it is chosen, and keeps the file through a refusal.

const report = /** @type {HTMLElement} */ (document.getElementById("report"));
const form = /** @type {HTMLFormElement} */ (report.closest("form"));
const chooser = /** @type {HTMLInputElement} */ (form.querySelector("[type=file]"));
const zone = /** @type {HTMLElement} */ (chooser.closest(".drop"));
/** What a flow's name has put into the fields, by their ids. */
const suggestions = new Map();
let latest = new AbortController();
let isPublishing = false;

/** @param {string} message */
function fail(message) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById("failure"));
  report.replaceChildren(template.content.cloneNode(true));
  report.querySelector(".notice > div")?.append(message);
  report.scrollIntoView({ block: "nearest" });
}

/** A large graph, or any on a phone, shows only in part. */
function centreOnFault() {
  const graph = report.querySelector(".graph");
  const node = graph?.querySelector(".node.bad")?.getBoundingClientRect();
  if (!graph || !node) return;
  const frame = graph.getBoundingClientRect();
  graph.scrollBy(
    node.x - frame.x - (frame.width - node.width) / 2,
    node.y - frame.y - (frame.height - node.height) / 2,
  );
}

/**
 * @param {Document} page
 * @param {string} intent
 */
function show(page, intent) {
  const [findings, naming] = [page.getElementById("report"), page.getElementById("naming")];
  if (!findings || !naming) {
    return fail(page.querySelector(".trouble h1 + p")?.textContent ?? "The server could not check the file.");
  }
  report.replaceChildren(...findings.childNodes);
  centreOnFault();
  if (intent === "check") {
    // Only the suggestions are taken, since the visitor may have typed in the meantime.
    for (const suggested of naming.querySelectorAll("input")) {
      const own = document.getElementById(suggested.id);
      if (!(own instanceof HTMLInputElement) || own.value) continue;
      own.value = suggested.value;
      suggestions.set(own.id, own.value);
    }
    return;
  }
  document.getElementById("naming")?.replaceWith(naming);
  const refused = naming.querySelector("[aria-invalid=true]");
  if (refused instanceof HTMLElement) refused.focus();
  else (naming.querySelector(".notice") ?? report).scrollIntoView({ block: "center" });
}

/** @param {string} intent */
async function send(intent) {
  latest.abort();
  latest = new AbortController();
  const { signal } = latest;
  const body = new FormData(form);
  body.set("intent", intent);
  isPublishing = intent === "publish";
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.action, { method: "POST", body, signal });
    if (response.redirected) return location.assign(response.url);
    show(new DOMParser().parseFromString(await response.text(), "text/html"), intent);
  } catch {
    if (signal.aborted) return;
    fail("The server does not answer. Try again in a moment.");
  }
  isPublishing = false;
  form.ariaBusy = null;
}

/** @param {File | undefined} file */
async function choose(file) {
  latest.abort();
  isPublishing = false;
  form.ariaBusy = null;
  report.replaceChildren();
  for (const input of form.querySelectorAll("input")) {
    if (suggestions.get(input.id) === input.value) input.value = "";
  }
  if (!file) return;
  const files = new DataTransfer();
  try {
    // A copy, so that what is published is what was checked, and the same file can be chosen again once mended.
    if (file.size > Number(chooser.dataset.mostBytes)) fail(chooser.dataset.tooLarge ?? "");
    else files.items.add(new File([await file.arrayBuffer()], file.name));
  } catch {
    fail("The file cannot be read. Choose it again.");
  }
  chooser.files = files.files;
  if (chooser.files.length === 0) return;
  report.append("Checking…");
  await send("check");
}

chooser.addEventListener("change", () => void choose(chooser.files?.[0]));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!isPublishing) void send(event.submitter?.getAttribute("value") ?? "publish");
});
addEventListener("pageshow", () => (isPublishing = false));

// Anywhere on the page, since a file that misses the zone would take the browser away from the form.
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  zone.classList.add("hovered");
});
document.addEventListener("dragleave", () => zone.classList.remove("hovered"));
document.addEventListener("drop", (event) => {
  const file = event.dataTransfer?.files[0];
  zone.classList.remove("hovered");
  if (!file) return;
  event.preventDefault();
  void choose(file);
});
