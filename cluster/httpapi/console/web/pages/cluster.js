import { chart } from "../lib/chart.js";
import { h, patch } from "../lib/dom.js";
import { brief, bytes, compact, count, duration, escapeInvisible } from "../lib/format.js";
import { brokerRate, clusterRates, sample } from "../lib/rates.js";
import { badge, bar, figures, unreachableNotices, notice, section, table } from "../lib/widgets.js";

/** @param {number | null} n */
function byteRate(n) {
  return n === null ? "–" : `${bytes(Math.round(n))}/s`;
}

/** @param {any} cluster */
function healthSummary({ check }) {
  if (check.healthy) return notice("good", "Healthy.", ` Every partition has a leader, and its replicas are in sync. Failover: ${check.failoverText}.`);
  const link = () => [" ", h("a", { href: "#/topics?unhealthy=true&internal=true" }, "Show the topics")];
  return h("div", { class: "gaps" },
    check.failover === "impossible" && notice("bad", "No failover is possible.", " Do not stop or restart a broker."),
    check.problems.map((/** @type {any} */ p) => notice(p.urgent ? "bad" : "warn", `${p.summary[0].toUpperCase()}${p.summary.slice(1)}.`, [
      escapeInvisible([" ", p.detail, p.next].filter(Boolean).join(" ")),
      ["partitions_offline", "data_lost", "under_replicated"].includes(p.kind) && link(),
      p.waits?.map((/** @type {any} */ w) => [h("br"), h("strong", null, `${w.topic}-${w.partition}: `), `${w.why} ${w.next}`]),
    ])));
}

/**
 * @param {any} broker
 * @param {any} cluster
 */
function state(broker, cluster) {
  if (broker.state === "fenced") return badge("bad", "Down");
  if (cluster.unreachable.some((/** @type {any} */ u) => u.broker === broker.id)) return badge("bad", "No answer");
  if (broker.diskState !== "sound") return badge("bad", `Disk ${broker.diskState}`);
  if (broker.state === "stopping") return badge("warn", "Stopping");
  return broker.decommissioned ? badge("warn", broker.replicas ? "Draining" : "Drained") : badge("good", "Up");
}

/** @param {{totalBytes: number, usableBytes: number} | undefined} disk */
function diskUse(disk) {
  if (!disk?.totalBytes) return "–";
  const used = 1 - disk.usableBytes / disk.totalBytes;
  return [`${bytes(disk.usableBytes)} free`, bar(used, used > 0.95 ? "bad" : used > 0.85 ? "warn" : "info")];
}

function charts() {
  const series = (/** @type {string} */ name, /** @type {string} */ counter) => ({ name, points: clusterRates(counter) });
  return h("div", { class: "columns" },
    chart("Throughput", [series("In", "bytesIn"), series("Out", "bytesOut")], byteRate),
    chart("Activity", [series("Records in", "recordsIn"), series("Requests", "requests")], (n) => `${compact(n)}/s`));
}

/** @param {import("../lib/page.js").Page} page */
export function clusterPage(page) {
  const identity = h("p", { class: "note identity" });
  page.heading("Cluster", { actions: identity });
  page.live(async () => {
    const cluster = await page.get("cluster");
    /** @type {any[]} */
    const brokers = cluster.brokers;
    const up = brokers.filter((b) => b.state !== "fenced" && !cluster.unreachable.some((/** @type {any} */ u) => u.broker === b.id));
    sample(brokers);
    patch(identity, `${cluster.id}, at feature level ${cluster.featureLevel}, as broker ${cluster.answeredBy} sees it`);
    return [
      healthSummary(cluster),
      unreachableNotices(cluster),
      figures([
        ["Brokers up", `${up.length} of ${brokers.length}`, cluster.controller === null ? "no controller" : `broker ${cluster.controller} is the controller`],
        ["Topics", count(cluster.topics), h("a", { href: "#/topics" }, "Browse")],
        ["Partitions", count(cluster.partitions), `${count(cluster.health.underReplicated)} under-replicated`],
        ["Moves", count(cluster.health.moving), h("a", { href: "#/moves" }, "In progress")],
      ]),
      brokers.some((b) => b.status) ? charts() : h("p", { class: "muted" }, "Rates and disks are shown to users who may describe the cluster."),
      section("Brokers", table("Brokers", [
        { name: "Broker", cell: (b) => [h("a", { href: `#/actors?broker=${b.id}` }, `Broker ${b.id}`), h("div", { class: "note" }, brief([b.listeners[0]?.address, b.rack].filter(Boolean).join(" · ")))] },
        { name: "State", cell: (b) => state(b, cluster) },
        { name: "Leaders", numeric: true, cell: (b) => count(b.leaders) },
        { name: "Replicas", numeric: true, cell: (b) => count(b.replicas) },
        { name: "In", numeric: true, cell: (b) => byteRate(brokerRate(b.id, "bytesIn")) },
        { name: "Out", numeric: true, cell: (b) => byteRate(brokerRate(b.id, "bytesOut")) },
        { name: "Disk", cell: (b) => diskUse(b.status?.disk) },
        { name: "Uptime", numeric: true, cell: (b) => duration(b.status && b.status.time - b.status.startedAt) },
      ], brokers)),
    ];
  });
}
