// Calls the plugin, which draws and escapes all HTML. Every call has a deadline.

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** The plugin gives up on the cluster a little sooner than this, and then says why. */
const READ_MS = 10_000;
const STORE_MS = 23_000;

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/** @param {string} path @param {Record<string, string>} query */
export function get(path, query) {
  return send(`${path}?${new URLSearchParams({ ...query, zone })}`, { signal: AbortSignal.timeout(READ_MS) });
}

/** @param {string} path @param {object} body */
export function post(path, body) {
  return send(path, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ ...body, zone }),
    signal: AbortSignal.timeout(path === "submit" ? STORE_MS : READ_MS),
  });
}

/** The answer, or an error whose message is a sentence for the user. @param {string} address @param {RequestInit} options */
async function send(address, options) {
  let response;
  let text;
  try {
    response = await fetch(address, options);
    text = await response.text();
  } catch {
    throw new Error(options.signal?.aborted ? "The cluster does not answer." : "kubectl gres ui has stopped.");
  }
  if (!response.ok) throw new Error(text);
  return JSON.parse(text);
}

/** A paragraph that shows an error's message as text. @param {unknown} error @param {string} more */
export function faultOf(error, more = "") {
  const textContent = `${/** @type {Error} */ (error).message} ${more}`;
  return Object.assign(document.createElement("p"), { className: "fault", textContent });
}
