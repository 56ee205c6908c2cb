// Line charts over time.

import { h, svg } from "./dom.js";

/** @typedef {[time: number, value: number]} Point */
/** @typedef {{name: string, points: Point[]}} Series */

const width = 600;
const height = 150;
/** Points further apart than this are not joined: nothing was measured between them. */
const gapMs = 15_000;

/**
 * Gives a round number at or above n, of which the half is round too.
 * @param {number} n
 */
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 10)));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * power >= n) ?? 10);
}

/**
 * @param {Series[]} series
 * @param {number} leastSpanMs
 */
function frame(series, leastSpanMs) {
  const points = series.flatMap((s) => s.points);
  const end = points.length ? Math.max(...points.map(([time]) => time)) : Date.now();
  const start = Math.min(end - leastSpanMs, ...points.map(([time]) => time));
  const top = ceiling(Math.max(0, ...points.map(([, value]) => value)));
  const x = (/** @type {number} */ time) => ((width * (time - start)) / (end - start)).toFixed(1);
  const y = (/** @type {number} */ value) => (height - (height * value) / top).toFixed(1);

  const shapes = series.map(({ points }, i) => {
    /** @type {Point[][]} */
    const runs = [];
    points.forEach((point, at) => {
      if (at === 0 || point[0] - points[at - 1][0] > gapMs) runs.push([]);
      runs[runs.length - 1].push(point);
    });
    const line = (/** @type {Point[]} */ run) => `M${run.map(([time, value]) => `${x(time)} ${y(value)}`).join("L")}h0`;
    return svg("g", { class: `series-${i}` },
      svg("path", { class: "area", d: runs.map((run) => `${line(run)}V${height}H${x(run[0][0])}Z`).join("") }),
      svg("path", { class: "line", d: runs.map(line).join("") }));
  });
  return { start, end, top, shapes };
}

/** @param {number} time */
function clock(time) {
  return new Date(time).toLocaleTimeString("en-GB");
}

/**
 * The legend gives the latest values, and the pointer reads off earlier ones.
 * @param {string} title
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function chart(title, series, format) {
  const { start, end, top, shapes } = frame(series, 30_000);
  const latest = series.map(({ name, points }, i) =>
    h("span", { class: `legend series-${i}` }, name, " ", h("strong", null, points.length ? format(points[points.length - 1][1]) : "–")));

  /** @param {PointerEvent & {currentTarget: Element}} event */
  const read = ({ currentTarget: plot, clientX }) => {
    const box = plot.getBoundingClientRect();
    const time = start + ((end - start) * (clientX - box.left)) / box.width;
    const nearest = series.filter((s) => s.points.length).map(({ name, points }) =>
      ({ name, point: points.reduce((a, b) => (Math.abs(b[0] - time) < Math.abs(a[0] - time) ? b : a)) }));
    if (nearest.length) plot.setAttribute("data-reading", [clock(nearest[0].point[0]), ...nearest.map((n) => `${n.name} ${format(n.point[1])}`)].join(" · "));
  };
  const peaks = series.map(({ name, points }) => `${name} peaks at ${format(Math.max(0, ...points.map(([, value]) => value)))}`);

  return h("figure", { class: "card chart" },
    h("figcaption", null, h("h2", null, title), h("div", { class: "legends" }, latest)),
    h("div", { class: "y-axis", "aria-hidden": "true" }, [top, top / 2, 0].map((value) => h("span", null, format(value)))),
    h("div", { class: series.some((s) => s.points.length > 1) ? "plot" : "plot waiting", onpointermove: read, onpointerleave: (event) => event.currentTarget.removeAttribute("data-reading") },
      svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `Since ${clock(start)}, ${peaks.join(", ")}` },
        svg("path", { class: "grid", d: [0, height / 2, height].map((y) => `M0 ${y}H${width}`).join("") }), shapes)),
    h("div", { class: "x-axis", "aria-hidden": "true" }, [start, (start + end) / 2, end].map((time) => h("span", null, clock(time)))));
}

/** @param {Point[]} points */
export function sparkline(points) {
  const shapes = points.length > 1 && frame([{ name: "", points }], 1).shapes;
  return svg("svg", { class: "sparkline", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, shapes);
}
