// Keeps parts of a page current. An element with an id and `data-live="MILLISECONDS"` asks for the page again that
// often, and takes on its new content; so does one with `data-follows`, for as long as any other asks.

const FOCUSABLE = "a, button, summary, [tabindex]";

/** @param {Element} region */
function signature(region) {
  // Each form gets a new nonce, and the visitor opens and closes details.
  return region.innerHTML.replaceAll(/value="form-\w+"| open=""/g, "");
}

/**
 * @param {Element} region
 * @param {Element} fresh
 */
function renew(region, fresh) {
  const pace = fresh.getAttribute("data-live");
  const selection = getSelection();
  const isInUse =
    region.querySelector(
      ":is(input, select, textarea):focus, input[type=checkbox]:checked, [aria-busy=true]",
    ) ||
    (selection && !selection.isCollapsed && selection.containsNode(region, true));
  if (isInUse) return;
  if (pace) region.setAttribute("data-live", pace);
  else region.removeAttribute("data-live");
  if (signature(region) === signature(fresh)) return;

  const focused = [...region.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement ?? region);
  const opened = [...region.querySelectorAll("details")].map((details) => details.open);
  const scrolled = [...region.querySelectorAll("[tabindex]")].map((element) => element.scrollLeft);
  region.replaceChildren(...fresh.childNodes);
  region.querySelectorAll("details").forEach((details, index) => {
    details.open = opened[index] ?? details.open;
  });
  region.querySelectorAll("[tabindex]").forEach((element, index) => {
    element.scrollLeft = scrolled[index] ?? 0;
  });
  const again = region.querySelectorAll(FOCUSABLE)[focused];
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) return location.assign(response.url);
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live], [data-follows]")) {
    const fresh = page.getElementById(region.id);
    // The page has become another, as when what it showed is deleted.
    if (!fresh) return location.reload();
    renew(region, fresh);
  }
}

export async function follow() {
  const offline = document.getElementById("offline");
  for (;;) {
    const paces = [...document.querySelectorAll("[data-live]")].map((region) =>
      Number(region.getAttribute("data-live")),
    );
    if (!offline || paces.length === 0) return;
    await new Promise((resolve) => setTimeout(resolve, Math.min(...paces)));
    if (document.hidden) continue;
    offline.hidden = await refresh().then(
      () => true,
      () => false,
    );
  }
}
