// Shows a chart's values under the pointer, or by the arrow keys. The cursor and its card stand outside the chart,
// which a live page replaces.

const cursor = Object.assign(document.createElement("div"), { className: "chart-cursor", hidden: true });
const card = Object.assign(document.createElement("div"), { className: "chart-card" });
card.ariaLive = "polite";
document.body.append(cursor, card);

/** @type {Map<string, number>} The bucket that was read last in each chart. */
const places = new Map();

/** @param {EventTarget | null} target */
function plotOf(target) {
  const plot = target instanceof Element && target.closest(".plot");
  return plot instanceof HTMLElement ? plot : null;
}

/** @param {HTMLElement} plot */
function readings(plot) {
  return (plot.dataset.readings ?? "").split("\n");
}

/**
 * @param {string} tag
 * @param {string} textContent
 */
function element(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

/**
 * @param {HTMLElement} plot
 * @param {number} wanted
 */
function show(plot, wanted) {
  const lines = readings(plot);
  const place = Math.max(0, Math.min(wanted, lines.length - 1));
  const [title, ...values] = lines[place].split("|");
  places.set(plot.id, place);
  const rows = [...(plot.parentElement?.querySelectorAll(".legend li") ?? [])].map((entry, index) => {
    const row = Object.assign(element("p", ""), { className: entry.className });
    row.append(element("span", entry.textContent), " ", element("strong", values[index]));
    return row;
  });
  card.replaceChildren(element("small", title), ...rows);

  const box = plot.getBoundingClientRect();
  const step = box.width / lines.length;
  const [left, top] = [box.left + place * step, box.top + scrollY];
  cursor.hidden = false;
  cursor.style.cssText = `left: ${left}px; top: ${top}px; width: ${Math.max(step, 2)}px; height: ${box.height}px`;
  const beside = place < lines.length / 2 ? left + step + 8 : left - card.offsetWidth - 8;
  const within = Math.max(4, Math.min(beside, document.documentElement.clientWidth - card.offsetWidth - 4));
  card.style.cssText = `left: ${within}px; top: ${top}px`;
}

function hide() {
  cursor.hidden = true;
  card.replaceChildren();
  card.style.cssText = "";
}

/** @param {PointerEvent} event */
function point(event) {
  const plot = plotOf(event.target);
  if (!plot) return hide();
  const box = plot.getBoundingClientRect();
  show(plot, Math.floor(((event.clientX - box.left) / box.width) * readings(plot).length));
}

document.addEventListener("pointermove", point);
document.addEventListener("pointerdown", point);
document.addEventListener("focusout", hide);
addEventListener("resize", hide);
document.addEventListener("focusin", ({ target }) => {
  const plot = plotOf(target);
  if (plot) show(plot, places.get(plot.id) ?? Infinity);
});
document.addEventListener("keydown", (event) => {
  const plot = plotOf(event.target);
  if (event.key === "Escape") hide();
  if (!plot || event.altKey || event.metaKey) return;
  const place = places.get(plot.id) ?? 0;
  const wanted = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: Infinity }[event.key];
  if (wanted === undefined) return;
  event.preventDefault();
  show(plot, wanted);
});
