// A record's key, value or header in each of the views.

import { hexDigits, msgpackText } from "./msgpack.js";

/** @typedef {{size: number, text?: string, base64?: string, truncated?: boolean}} Payload */
/** @typedef {{view: string, text: string, problem?: string}} Shown */

/** @type {[value: string, name: string][]} */
export const views = [["auto", "Automatic"], ["text", "Text"], ["json", "JSON"], ["msgpack", "MessagePack"], ["hex", "Hex"]];

const maxIndent = 32;

/** @param {Payload} payload */
export function bytesOf(payload) {
  if (payload.base64 === undefined) return new TextEncoder().encode(payload.text);
  return Uint8Array.from(atob(payload.base64), (c) => c.charCodeAt(0));
}

/**
 * Indents the text itself, since parsing would round long numbers and drop repeated keys.
 * @param {string} text
 */
function jsonText(text) {
  JSON.parse(text);
  let depth = 0;
  let quoted = false;
  const line = () => `\n${"  ".repeat(Math.min(depth, maxIndent))}`;
  return text.replace(/\\.|\{\s*\}|\[\s*\]|["{}[\],:\s]/g, (token) => {
    if (token === '"') quoted = !quoted;
    if (quoted || token === '"' || token.length > 1) return token;
    if ("{[".includes(token)) depth++;
    if ("}]".includes(token)) depth--;
    if ("{[,".includes(token)) return token + line();
    if ("}]".includes(token)) return line() + token;
    return token === ":" ? ": " : "";
  });
}

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row.map((b) => (b >= 0x20 && b < 0x7f ? b : 0x2e)));
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hexDigits(row, " ").padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/**
 * @param {Payload} payload
 * @param {string} view
 */
function attempt(payload, view) {
  const text = () => payload.text ?? new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(payload));
  if (view === "text") return text();
  if (view === "hex") return hexDump(bytesOf(payload));
  if (payload.truncated) return undefined;
  try {
    return view === "json" ? jsonText(text()) : msgpackText(bytesOf(payload));
  } catch {
    return undefined;
  }
}

/**
 * Bytes that do not suit the view are shown as text, or else in hex.
 * @param {Payload} payload
 * @param {string} view
 * @returns {Shown}
 */
export function show(payload, view) {
  const isText = payload.text !== undefined;
  // Most short runs of bytes are some MessagePack scalar, so only a map or a list is taken for one.
  const likely = isText ? "json" : /^[\x80-\x9f\xdc-\xdf]/.test(atob(payload.base64?.slice(0, 4) ?? "")) ? "msgpack" : "hex";
  const wanted = view === "auto" ? likely : view;
  const text = attempt(payload, wanted);
  if (text !== undefined) return { view: wanted, text };
  const fallback = isText ? "text" : "hex";
  const problem = view === "auto" || payload.truncated ? undefined : `not ${view === "json" ? "JSON" : "MessagePack"}`;
  return { view: fallback, text: attempt(payload, fallback) ?? "", problem };
}

/**
 * Gives the start of a payload, for one line.
 * @param {Payload} payload
 * @param {string} view
 */
export function preview(payload, view) {
  const shown = show(payload, view);
  if (shown.view === "hex") return hexDigits(bytesOf(payload).subarray(0, 80), " ");
  return shown.view === "text" ? shown.text : shown.text.replace(/(,?)\n */g, (_, comma) => comma && ", ");
}
