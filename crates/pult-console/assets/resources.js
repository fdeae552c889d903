// Ticking the rows of a list. Its live region may be replaced at any time, so nothing holds on to an element.

/** @param {Element} form */
function ticks(form) {
  return [...form.querySelectorAll("input")].filter((input) => input.name === "ids");
}

document.addEventListener("click", ({ target }) => {
  const form = target instanceof Element && target.closest("[data-tick-all]")?.closest("form");
  if (!form) return;
  const isAll = ticks(form).every((tick) => tick.checked);
  for (const tick of ticks(form)) tick.checked = !isAll;
});

export {};
