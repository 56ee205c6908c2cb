// What the charts draw. Brokers keep no history, so this tab collects it as it polls.

/** @typedef {import("./chart.js").Point} Point */

const keptMs = 10 * 60_000;
/** Bounds the series. The one that has gone longest without a point is dropped. */
const maxSeries = 500;

/** @type {Map<string, Point[]>} */
const series = new Map();

/**
 * Adds a point, unless value is null, and gives the series.
 * @param {string} name
 * @param {number | string | null} value
 */
export function track(name, value) {
  const now = Date.now();
  const points = (series.get(name) ?? []).filter(([time]) => now - time < keptMs);
  if (value !== null) points.push([now, Number(value)]);
  series.delete(name);
  series.set(name, points);
  const [oldest] = series.keys();
  if (series.size > maxSeries) series.delete(oldest);
  return points;
}
