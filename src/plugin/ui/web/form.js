// The form: it keeps the start, the end and the length in step, and has every change judged.

import { byId, faultOf, post, zone } from "./call.js";
import * as panel from "./panel.js";

/**
 * @typedef {Record<string, any>} Fields By the names of the controls. `start` and `length` are in seconds.
 * @typedef {object} Answer
 * @property {"fits" | "harms" | "refused" | "stored"} outcome
 * @property {string} brief
 * @property {string} html
 * @property {string | null} control The ID of the control that is at fault.
 * @property {string | null} consent What the user must agree to.
 */

const HOUR = 3600;
const TYPING_MS = 200;
/** An answer that stands is asked for again this often, as others book too. */
const RECHECK_MS = 10_000;
const form = document.forms[0];
/** @type {Fields} The booking as the form was opened for it. Only the controls that were touched replace its fields. */
let opened = {};
/** @type {Set<string>} */
const touched = new Set();
/** `null` stands for now, and for no end. `NaN` stands for a control that is only partly filled in. */
const times = { start: /** @type {number | null} */ (null), length: /** @type {number | null} */ (HOUR) };
/** It changes only once a booking is made, so that a second try of the same booking makes no other. */
let request = crypto.randomUUID();
/** An answer counts only if the form has not changed since it was asked for. */
let version = 0;
let timer = 0;
let isSending = false;
let shownHtml = "";

const now = () => Math.floor(Date.now() / 1000);
const controls = () => /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);

/** A time as a `datetime-local` control takes it. @param {number} seconds */
function toLocal(seconds) {
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return Number.isFinite(offset) ? new Date((seconds - offset) * 1000).toISOString().slice(0, 16) : "";
}

/** @param {string} id */
function timeIn(id) {
  return new Date(byId(id).value).getTime() / 1000;
}

/** Shows `times` in the controls, except in the one that the user is typing in. @param {string} [typedIn] */
function showTimes(typedIn) {
  const start = times.start ?? now();
  const length = times.length ?? Number.NaN;
  byId("now").checked = times.start === null;
  byId("endless").checked = times.length === null;
  if (typedIn !== "start") byId("start").value = toLocal(start);
  if (typedIn !== "end") byId("end").value = toLocal(start + length);
  if (typedIn !== "hours" && typedIn !== "minutes") {
    byId("hours").value = length > 0 ? String(Math.floor(length / HOUR)) : "";
    byId("minutes").value = length > 0 ? String(Math.round((length % HOUR) / 60)) : "";
  }
  dispatchEvent(new Event("selection"));
}

/** A new start keeps the length, and a new end keeps the start. @param {string} id */
function readTimes(id) {
  if (id === "start") times.start = timeIn("start");
  else if (id === "now") times.start = byId("now").checked ? null : timeIn("start");
  else if (id === "end") times.length = timeIn("end") - (times.start ?? now() - (now() % 60));
  else if (id === "endless") times.length = byId("endless").checked ? null : HOUR;
  else if (id === "hours" || id === "minutes") {
    const isTyped = byId("hours").validity.badInput || byId("minutes").validity.badInput;
    times.length = isTyped ? Number.NaN : Math.round(Number(byId("hours").value) * HOUR + Number(byId("minutes").value) * 60);
  } else return;
  showTimes(id);
}

/** @returns {Fields} */
function fields() {
  const data = new FormData(form);
  /** @type {Fields} */
  const all = { ...opened, ...times };
  const isNew = !opened.key;
  for (const { name } of controls()) {
    if (isNew || touched.has(name)) Object.assign(all, { [name]: data.getAll(name).join(", ") });
  }
  // What is hidden does not apply.
  /** @type {string[]} */
  const hidden = [];
  if (isNew && byId("kind").value === "booking") hidden.push(".of-reservation");
  if (isNew || touched.has("repeat")) {
    if (byId("repeat").value !== "Weekly") hidden.push(".of-weekly");
    if (!byId("repeat").value) hidden.push(".of-series");
  }
  for (const { name } of controls().filter((control) => hidden.some((part) => control.closest(part)))) {
    Object.assign(all, { [name]: "" });
  }
  if (all.repeat && !opened.repeat && !all.timeZone) all.timeZone = zone;
  return all;
}

/** The lane and the times that the form stands for, or `undefined`. */
export function selection() {
  const start = times.start ?? now();
  const end = start + (times.length ?? Number.POSITIVE_INFINITY);
  return start < end ? { type: byId("type").value.toLowerCase(), start, end } : undefined;
}

/** Sets a list's value, and adds that to the list if it lacks it. @param {HTMLInputElement} select @param {string} value */
function choose(select, value) {
  const known = [...select.querySelectorAll("option")].find((option) => option.value.toLowerCase() === value.toLowerCase());
  if (!known) select.append(new Option(value, value));
  select.value = known?.value ?? value;
}

/** Fills the form for a new booking, or for the one that these fields are of. @param {Fields} given */
export function fill(given) {
  if (given.key || opened.key) form.reset();
  const type = given.type ?? byId("type").value;
  byId("type").innerHTML = `${byId("types").innerHTML}<option value="">Any type</option>`;
  opened = given.key ? given : {};
  touched.clear();
  for (const control of controls().filter(({ name }) => name in given)) {
    const value = String(given[control.name]);
    if (control.type === "checkbox") control.checked = value.toLowerCase().includes(control.value.toLowerCase());
    else if (control.tagName === "SELECT") choose(control, value);
    else control.value = value;
  }
  if (type || given.key) choose(byId("type"), type);
  Object.assign(times, { start: given.start ?? null, length: given.length });
  form.classList.toggle("edits", Boolean(given.key));
  byId("start").disabled = Boolean(given.isActive);
  byId("now").disabled = Boolean(given.isActive);
  byId("send").textContent = given.key ? "Save" : "Book";
  showTimes();
  changed();
}

/** Changes one control as if the user had. @param {string} name @param {string} value */
export function set(name, value) {
  byId(name).value = value;
  byId(name).closest("details")?.setAttribute("open", "");
  touched.add(name);
  changed();
}

/** The last answer is for other input now, so it goes at once. */
function changed() {
  version += 1;
  show(undefined);
  clearTimeout(timer);
  timer = setTimeout(check, TYPING_MS);
}

/** @param {Answer | undefined} answer */
function show(answer) {
  const html = answer?.html ?? '<p class="muted">Checking…</p>';
  if (html !== shownHtml) byId("verdict").innerHTML = html;
  shownHtml = html;
  const consent = answer?.consent ?? "";
  if (consent !== byId("consent-text").textContent) byId("consent").checked = false;
  byId("consent-text").textContent = consent;
  byId("consent-row").hidden = consent === "";
  byId("tip-answer").textContent = answer?.brief ?? "Checking…";
  byId("tip-answer").className = answer?.outcome ?? "";
  for (const control of form.querySelectorAll("[id]")) control.ariaInvalid = control.id === answer?.control ? "true" : null;
  if (answer?.control) byId(answer.control).closest("details")?.setAttribute("open", "");
}

/** @param {unknown} error @param {string} [more] */
function showFault(error, more) {
  const { outerHTML, textContent } = faultOf(error, more);
  show({ outcome: "refused", brief: textContent, html: outerHTML, control: null, consent: null });
}

/** The answer to input that the browser itself cannot read, if there is any. @returns {Answer | undefined} */
function incomplete() {
  let control = controls().find(({ validity }) => validity.badInput)?.id;
  if (Number.isNaN(times.length)) control = "end";
  if (Number.isNaN(times.start)) control = "start";
  if (!control) return undefined;
  const brief = "Fill in the marked field.";
  return { outcome: "refused", brief, html: `<p class="fault">${brief}</p>`, control, consent: null };
}

async function check() {
  const asked = version;
  if (isSending || (!panel.shows("form") && byId("tip").hidden)) return;
  try {
    const answer = incomplete() ?? (await post("check", { fields: fields(), request }));
    if (asked !== version) return;
    if (answer.outcome === "stored") return finish(answer);
    show(answer);
  } catch (error) {
    if (asked !== version) return;
    showFault(error);
  }
  timer = setTimeout(check, RECHECK_MS);
}

/** @param {Answer} answer */
function finish(answer) {
  request = crypto.randomUUID();
  form.reset();
  byId("details").innerHTML = answer.html;
  panel.open("details", answer.brief);
  (byId("copy") ?? byId("close")).focus();
  dispatchEvent(new Event("stored"));
}

async function submit() {
  const consent = byId("consent").checked ? byId("consent-text").textContent : "";
  const asked = ++version;
  clearTimeout(timer);
  isSending = true;
  byId("send").ariaDisabled = "true";
  try {
    const answer = incomplete() ?? (await post("submit", { fields: fields(), request, consent }));
    if (answer.outcome === "stored") return finish(answer);
    if (asked !== version) return;
    show(answer);
    byId(answer.control ?? (answer.consent ? "consent" : "send")).focus();
  } catch (error) {
    showFault(error, "You can safely try again, as it is never booked twice.");
  } finally {
    isSending = false;
    byId("send").ariaDisabled = null;
    timer = setTimeout(check, asked === version ? RECHECK_MS : 0);
  }
}

form.addEventListener("input", ({ target }) => {
  const { id, name, value, checked } = /** @type {HTMLInputElement} */ (target);
  if (id === "consent") return;
  touched.add(name);
  // Maintenance is for whole nodes, unless the user then says otherwise.
  if (value === "Maint" && checked && !opened.key) set("shape", "wholeNodes");
  readTimes(id);
  dispatchEvent(new Event("selection"));
  changed();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!isSending) submit();
});
form.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || target.id !== "offer") return;
  times.start = Number(target.value);
  showTimes();
  changed();
  byId("send").focus();
});
