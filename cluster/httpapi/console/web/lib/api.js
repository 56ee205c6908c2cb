// Calls to /api/v1/. docs/console.md describes the answers.

/** A refusal by the broker, or, with status 0, no answer at all. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const timeoutMs = 20_000;
let signedOut = () => {};

/** @param {() => void} listener Called when the broker asks for a sign-in. */
export function whenSignedOut(listener) {
  signedOut = listener;
}

/**
 * Gives "?a=b" for the entries that have a value.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} path
 * @param {{query?: Query, method?: string, body?: unknown, signal?: AbortSignal}} options
 * @returns {Promise<any>}
 */
export async function api(path, { query = {}, method = "GET", body, signal } = {}) {
  let response, text;
  try {
    response = await fetch(`api/v1/${path}${queryString(query)}`, {
      method,
      // With X-Requested-With the broker sends no challenge, which would open the browser's own dialog.
      headers: { "X-Requested-With": "console", "Content-Type": "application/json" },
      body: body === undefined ? undefined : JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), ...(signal ? [signal] : [])]),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, `The broker at ${location.host} does not answer.`);
  }
  const answer = response.headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(text) : null;
  if (response.ok) return answer;
  if (response.status === 401 && path !== "session") signedOut();
  throw new ApiError(response.status, answer?.error?.message ?? `The answer was ${response.status} ${response.statusText}.`);
}
