// Keeps the page in step with the cluster, and opens a booking's details.

import { byId, faultOf, get, post } from "./call.js";
import { isDragging, mark } from "./drag.js";
import * as form from "./form.js";
import * as panel from "./panel.js";

const REFRESH_MS = 2000;
/** What was drawn longer ago than this is not shown as live. */
const LIVE_MS = 7000;

/** @type {Map<string, string>} The HTML that each part has now. */
const drawn = new Map();
let drawnAt = Date.now();
/** An answer counts only if no later request of its kind has been sent. */
const latest = { board: 0, details: 0 };
/** @type {{ html: string, cancellation: string, fields: form.Fields } | undefined} */
let details;
/** @type {Record<string, string>} The booking and the occurrence whose details were last opened. */
let opened = {};

/** @param {string} cause */
function showAsOld(cause) {
  const text = `This page may be out of date. ${cause}`;
  if (byId("lost").textContent !== text) byId("lost").textContent = text;
  byId("lost").hidden = false;
}

/** Replaces an element's HTML, and keeps the focus where it was. @param {string} id @param {string} html */
function replace(id, html) {
  const focused = document.activeElement?.id;
  byId(id).innerHTML = html;
  if (focused && document.activeElement === document.body) byId(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const turn = ++latest.board;
  try {
    const parts = await get("board", { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), find: byId("find").value });
    if (turn !== latest.board || isDragging()) return;
    for (const [id, html] of Object.entries(parts)) {
      if (drawn.get(id) !== html) replace(id, html);
      drawn.set(id, html);
    }
    drawnAt = Date.now();
    byId("lost").hidden = true;
    mark();
  } catch (error) {
    if (turn === latest.board) showAsOld(/** @type {Error} */ (error).message);
  }
}

/** Covers a call that is still under way, and a tab or a laptop that has slept. */
function checkAge() {
  if (Date.now() - drawnAt > LIVE_MS && byId("lost").hidden && !isDragging()) showAsOld("It is waiting for the cluster.");
}

/** Where a click was, or for a key, where its button is. @param {MouseEvent} event @param {HTMLElement} button */
function pointOf(event, button) {
  const { left, bottom } = button.getBoundingClientRect();
  return event.detail > 0 ? { x: event.clientX, y: event.clientY } : { x: left, y: bottom };
}

/** @param {string} key @param {string | undefined} at @param {{ x: number, y: number }} point */
async function openDetails(key, at, point) {
  opened = at ? { key, at } : { key };
  details = undefined;
  byId("details").innerHTML = '<p class="follows">Reading…</p>';
  panel.open("details", key, point);
  mark();
  await refreshDetails();
  if (panel.shows("details")) (byId("change") ?? byId("close")).focus({ preventScroll: true });
}

/** The facts follow the cluster. A question that has taken their place stays as it was asked. */
async function refreshDetails() {
  const isFollowing = () => panel.shows("details") && byId("details").querySelector(".follows") !== null;
  if (!isFollowing()) return;
  const turn = ++latest.details;
  try {
    const answer = await get("details", opened);
    if (turn !== latest.details || !isFollowing()) return;
    if (answer.html !== details?.html) replace("details", answer.html);
    details = answer;
  } catch (error) {
    if (turn === latest.details && isFollowing()) byId("details").replaceChildren(faultOf(error));
  }
}

/** @param {form.Fields} fields */
function edit(fields) {
  panel.open("form", `Change ${fields.key}`);
  form.fill(fields);
  byId("hours").select();
}

/** @param {form.Fields} fields */
async function cancel({ key, uid, generation }) {
  try {
    byId("details").innerHTML = await post("cancel", { key, uid, generation });
    byId("close").focus();
  } catch (error) {
    byId("details").querySelector(".fault")?.remove();
    byId("details").append(faultOf(error));
  }
  refresh();
}

/** What each button of the details does. @param {HTMLButtonElement} button @param {NonNullable<typeof details>} details */
function act(button, { html, cancellation, fields }) {
  if (button.id === "change") edit(fields);
  if (button.id === "really-cancel") cancel(fields);
  if (button.id === "keep" || button.id === "cancel") {
    byId("details").innerHTML = button.id === "keep" ? html : cancellation;
    (byId("keep") ?? byId("cancel")).focus();
  }
  if (button.id === "skip-one") {
    edit(fields);
    form.set("skip", [fields.skip, button.value].filter(Boolean).join(", "));
  }
}

document.addEventListener("click", async (event) => {
  const button = event.target instanceof Element && event.target.closest("button");
  if (!button) return;
  if (button.dataset.open) {
    openDetails(button.dataset.open, button.dataset.at, pointOf(event, button));
  } else if (button.id === "new") {
    panel.open("form", "Book GPUs", pointOf(event, button));
    form.fill({ length: 3600 });
    byId("gpus").select();
  } else if (button.id === "copy") {
    await navigator.clipboard.writeText(button.value);
    button.textContent = "Copied";
  } else if (details) act(button, details);
});
byId("find").addEventListener("input", refresh);
addEventListener("hashchange", refresh);
addEventListener("stored", refresh);
document.addEventListener("visibilitychange", () => {
  checkAge();
  if (!document.hidden) refresh();
});
setInterval(checkAge, 1000);
for (;;) {
  if (!document.hidden) await Promise.all([refresh(), details && refreshDetails()]);
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
}
