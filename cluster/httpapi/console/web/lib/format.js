// Values as people read them. null, which the API gives for what it does not know, is a dash.

const unknown = "–";
const whole = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * Offsets and lags come as strings, and keep every digit.
 * @param {string | number | null | undefined} n
 */
export function count(n) {
  return n === null || n === undefined ? unknown : whole.format(typeof n === "string" ? BigInt(n) : n);
}

/** @param {number} n */
export function compact(n) {
  return short.format(n);
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function plural(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number | null | undefined} n */
export function bytes(n) {
  if (n === null || n === undefined) return unknown;
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= 1000;
  return `${rounded.format(n)} ${units[unit]}`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return unknown;
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  if (s < 86400) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  return `${count(Math.floor(s / 86400))} d ${Math.floor(s / 3600) % 24} h`;
}

/** @param {number | null | undefined} time */
export function ago(time) {
  if (time === null || time === undefined) return unknown;
  return Date.now() - time < 2000 ? "just now" : `${duration(Date.now() - time)} ago`;
}

/**
 * Gives a record's timestamp in local time. A client may have chosen any 64-bit number.
 * @param {string} ms
 */
export function timestamp(ms) {
  if (ms === "-1") return "no time";
  const local = new Date(Number(ms) - new Date(Number(ms)).getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? `${ms} ms` : local.toISOString().replace("T", " ").replace("Z", "");
}

/**
 * Spells out the characters that cannot be seen or that reorder their neighbours, so
 * that one text cannot pass for another.
 * @param {string} text
 * @param {boolean} lines Whether to keep line breaks and tabs.
 */
export function escapeInvisible(text, lines = false) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu, (c) => {
    if (c === "\n" || c === "\t") return lines ? c : JSON.stringify(c).slice(1, -1);
    return `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
}

/**
 * Is escapeInvisible, cut to fit one short line.
 * @param {string} text
 */
export function brief(text, most = 120) {
  return escapeInvisible(text.length > most ? `${text.slice(0, most).toWellFormed()}…` : text);
}
