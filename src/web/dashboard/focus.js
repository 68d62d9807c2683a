// Keeps the keyboard's place on the page when the element that has the focus goes.

/**
 * The last element outside a dialog to have had the focus.
 * @type {HTMLElement?}
 */
let place = null;
/** `place` stands in for an element that has gone, and has not been given the focus yet. */
let isOwed = false;

document.addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLElement && !target.closest("dialog")) [place, isOwed] = [target, false];
});

/**
 * The nearest first. In a neighbouring row that is its link, and never an order that a second Enter could give.
 * @type {(element: HTMLElement) => (Element | null | undefined)[]}
 */
const standInsFor = (element) => {
  const row = element.closest("tr");
  return [
    row?.nextElementSibling?.querySelector("a"),
    row?.previousElementSibling?.querySelector("a"),
    element.closest("section")?.querySelector("h2"),
    document.querySelector("h1"),
  ];
};

/** @type {(draw: () => void) => void} */
export const keepingFocus = (draw) => {
  const standIns = place ? standInsFor(place) : [];
  draw();
  if (place && !place.checkVisibility()) {
    const standIn = standIns.find((element) => element?.checkVisibility());
    [place, isOwed] = [standIn instanceof HTMLElement ? standIn : null, true];
  }
  if (isOwed && !document.querySelector("dialog[open]")) place?.focus({ preventScroll: true });
};
