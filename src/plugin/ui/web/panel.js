// The panel that opens beside the pointer, with a booking's details or with the form.

import { byId } from "./call.js";

const GAP = 12;
const panel = byId("panel");
/** @type {{ x: number, y: number }} */
let anchor = { x: 0, y: 0 };
/** The ID of the element that gets the focus back. */
let opener = "";

/** Puts an element beside a point, and wholly inside the window. @param {HTMLElement} element @param {{ x: number, y: number }} point */
export function placeBeside(element, { x, y }) {
  const { width, height } = element.getBoundingClientRect();
  const left = x + GAP + width <= innerWidth - GAP ? x + GAP : x - GAP - width;
  element.style.setProperty("--left", `${Math.max(left, GAP)}px`);
  element.style.setProperty("--top", `${Math.max(Math.min(y + GAP, innerHeight - GAP - height), GAP)}px`);
}

/** @param {"details" | "form"} part @param {string} heading @param {{ x: number, y: number }} [point] */
export function open(part, heading, point) {
  if (panel.hidden) opener = document.activeElement?.id ?? "";
  anchor = point ?? anchor;
  byId("heading").textContent = heading;
  byId("details").hidden = part !== "details";
  byId("form").hidden = part !== "form";
  panel.hidden = false;
  placeBeside(panel, anchor);
}

/** @param {"details" | "form"} part */
export function shows(part) {
  return !panel.hidden && !byId(part).hidden;
}

export function close() {
  panel.hidden = true;
  byId(opener)?.focus({ preventScroll: true });
  dispatchEvent(new Event("selection"));
}

// It moves only to stay in the window, so that its buttons do not run from the pointer.
new ResizeObserver(() => {
  const { top, bottom } = panel.getBoundingClientRect();
  if (!panel.hidden && (top < 0 || bottom > innerHeight - GAP)) placeBeside(panel, anchor);
}).observe(panel);
addEventListener("resize", () => placeBeside(panel, anchor));
byId("close").addEventListener("click", close);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !panel.hidden) close();
});
