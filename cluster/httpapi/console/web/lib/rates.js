// Rates, from the brokers' counters at one poll and the next.

import { track } from "./history.js";

const counters = ["bytesIn", "bytesOut", "recordsIn", "requests"];
/** Over less time a rate is noise, and over more it is not the present one. */
const [minIntervalMs, maxIntervalMs] = [500, 15_000];

/** @type {Map<number, {status: any, rates: Record<string, number>}>} */
let latest = new Map();
let sampledAt = 0;

/** @param {{id: number, status: any}[]} brokers As the API's cluster has them. */
export function sample(brokers) {
  if (Math.abs(Date.now() - sampledAt) < minIntervalMs) return;
  sampledAt = Date.now();
  latest = new Map(brokers.map(({ id, status }) => {
    // Each rate is by the broker's own clock. Its counters start again when it does.
    const before = latest.get(id)?.status;
    const ms = status && before?.startedAt === status.startedAt ? status.time - before.time : 0;
    const known = ms > 0 && ms < maxIntervalMs ? counters : [];
    return [id, { status, rates: Object.fromEntries(known.map((c) => [c, (1000 * Number(BigInt(status[c]) - BigInt(before[c]))) / ms])) }];
  }));
  for (const counter of counters) {
    const rates = brokers.map((b) => brokerRate(b.id, counter)).filter((rate) => rate !== null);
    track(counter, rates.length ? rates.reduce((a, b) => a + b) : null);
  }
}

/**
 * @param {number} id
 * @param {string} counter
 */
export function brokerRate(id, counter) {
  return latest.get(id)?.rates[counter] ?? null;
}

/** @param {string} counter */
export function clusterRates(counter) {
  return track(counter, null);
}

/**
 * Keeps the cluster's charts going while another page is shown.
 * @param {import("./page.js").Page} page
 */
export function keepSampling(page) {
  // That page reports a broker that does not answer.
  page.poll(() => page.get("cluster").then((cluster) => sample(cluster.brokers), () => {}), 5000);
}
