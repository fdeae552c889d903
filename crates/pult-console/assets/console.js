// What every page does. Pages work without it, but for the parts that change by themselves.
import { follow } from "./live.js";

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `pult_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
}

/** @param {Element} button */
async function copy(button) {
  const text = button.parentElement?.querySelector("code");
  const label = button.querySelector("span");
  if (!text || !label) return;
  try {
    await navigator.clipboard.writeText(text.textContent);
    label.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that came over plain HTTP.
    getSelection()?.selectAllChildren(text);
    label.textContent = "Selected";
  }
  setTimeout(() => (label.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  if (target.closest("[data-theme-toggle]")) switchTheme();
  const copier = target.closest("[data-copy]");
  if (copier) void copy(copier);
});

// The answer to a second click would be a replay, and a replay shows no secret.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post" || event.defaultPrevented) return;
  if (form.ariaBusy === "true") event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

// Signing out leads here, and so does a session's end. The playground's key must not outlast either.
const tabs = new BroadcastChannel("signed out");
tabs.addEventListener("message", () => {
  if (sessionStorage.length === 0) return;
  sessionStorage.clear();
  location.reload();
});
if (document.querySelector(".sign-in")) {
  sessionStorage.clear();
  tabs.postMessage(null);
}

const refused = document.querySelector("[aria-invalid=true]");
if (refused instanceof HTMLElement) refused.focus();

void follow();
