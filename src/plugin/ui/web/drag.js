// Dragging over a lane: the times and the answer stand beside the pointer, and letting go opens the form there.

import { byId } from "./call.js";
import * as form from "./form.js";
import * as panel from "./panel.js";

const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
/** A pointer that has moved fewer pixels than this has clicked. */
const CLICK_PX = 4;
const dayAndTime = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

/** @type {{ track: HTMLElement, x: number, hasMoved: boolean, shown: string } | undefined} */
let drag;

export const isDragging = () => drag !== undefined;

/** @param {HTMLElement} track */
function scaleOf(track) {
  const from = Number(track.dataset.from);
  const span = Number(track.dataset.until) - from;
  const step = span < 2 * DAY ? 15 * MINUTE : span < 8 * DAY ? HOUR : 6 * HOUR;
  return { from, span, step };
}

/** The round time on the local clock that is nearest to this place. @param {HTMLElement} track @param {number} x */
function timeAt(track, x) {
  const { from, span, step } = scaleOf(track);
  const box = track.getBoundingClientRect();
  const at = from + Math.min(Math.max((x - box.left) / box.width, 0), 1) * span;
  const offset = new Date(at * 1000).getTimezoneOffset() * MINUTE;
  return Math.round((at - offset) / step) * step + offset;
}

/** Fills the form with the time between two places. A time that has begun starts now. @param {NonNullable<typeof drag>} drag @param {number} x */
function select(drag, x) {
  const times = [timeAt(drag.track, drag.x), timeAt(drag.track, x)];
  const first = Math.min(...times);
  const end = Math.max(...times, first + Math.max(scaleOf(drag.track).step, drag.hasMoved ? 0 : HOUR));
  const now = Math.ceil(Date.now() / 1000 / MINUTE) * MINUTE;
  const isUnderWay = first < now && now < end;
  const shown = `${isUnderWay ? "Now" : dayAndTime.format(first * 1000)} to ${dayAndTime.format(end * 1000)}`;
  if (shown === drag.shown) return;
  drag.shown = shown;
  byId("tip-times").textContent = shown;
  form.fill({ type: drag.track.dataset.type, start: isUnderWay ? null : first, length: end - (isUnderWay ? now : first) });
}

/** Marks the form's time in the lane of its type. */
export function mark() {
  for (const old of document.querySelectorAll(".chosen")) old.remove();
  const chosen = panel.shows("form") || drag?.hasMoved ? form.selection() : undefined;
  const tracks = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".track")]);
  const track = tracks.find(({ dataset }) => dataset.type?.toLowerCase() === chosen?.type);
  if (!track || !chosen) return;
  const { from, span } = scaleOf(track);
  const percent = (/** @type {number} */ at) => Math.min(Math.max((at - from) / span, 0), 1) * 100;
  const width = percent(chosen.end) - percent(chosen.start);
  const box = Object.assign(document.createElement("i"), { className: "chosen", hidden: width === 0 });
  Object.assign(track.appendChild(box).style, { left: `${percent(chosen.start)}%`, width: `${width}%` });
}

function endDrag() {
  drag = undefined;
  byId("tip").hidden = true;
  mark();
}

addEventListener("selection", mark);
document.addEventListener("pointerdown", (event) => {
  const track = event.target instanceof Element && event.target.closest(".track");
  if (track instanceof HTMLElement && event.button === 0) drag = { track, x: event.clientX, hasMoved: false, shown: "" };
});
document.addEventListener("pointermove", (event) => {
  if (!drag || (!drag.hasMoved && Math.abs(event.clientX - drag.x) < CLICK_PX)) return;
  if (!drag.hasMoved) {
    drag.hasMoved = true;
    // The click that ends the drag then goes to the lane, and opens no bar.
    drag.track.setPointerCapture(event.pointerId);
    panel.close();
    byId("tip").hidden = false;
  }
  select(drag, event.clientX);
  panel.placeBeside(byId("tip"), event);
});
document.addEventListener("pointerup", (event) => {
  const isOnBar = event.target instanceof HTMLButtonElement;
  if (drag && (drag.hasMoved || !isOnBar)) {
    select(drag, event.clientX);
    panel.open("form", "Book GPUs", { x: Math.max(event.clientX, drag.x), y: event.clientY });
    if (event.pointerType === "mouse") byId("gpus").select();
  }
  endDrag();
});
document.addEventListener("pointercancel", endDrag);
