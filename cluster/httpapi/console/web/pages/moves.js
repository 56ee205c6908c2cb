import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { bar, brokers, empty, unreachableNotices, pager, table, topicLink } from "../lib/widgets.js";

/**
 * Compares each new replica's log with the leader's.
 * @param {{adding: number[], isr: number[], sizeBytes: number | null, replicas: {broker: number, sizeBytes: number | null}[]}} move
 */
function progress({ adding, isr, sizeBytes: whole, replicas }) {
  if (!adding.length) return "nothing to copy";
  return replicas.filter((r) => adding.includes(r.broker)).map(({ broker, sizeBytes: copied }) => {
    if (isr.includes(broker)) return h("div", null, "in sync", bar(1, "good"));
    if (whole === null || copied === null) return h("div", null, `waiting for ${whole === null ? "the leader" : `broker ${broker}`}`, bar(0));
    return h("div", null, `${bytes(copied)} of ${bytes(whole)}`, bar(whole ? copied / whole : 1));
  });
}

/** @param {import("../lib/page.js").Page} page */
export function movesPage(page) {
  page.heading("Moves");
  page.live(async () => {
    const list = await page.get("moves", { after: page.query.get("after") });
    if (!list.page.total) return empty("Nothing is moving", "Replicas move when a broker joins or leaves, or when an operator moves them.");
    return [
      unreachableNotices(list),
      table("Moves in progress", [
        { name: "Partition", cell: (m) => h("a", { href: topicLink(m.topic) }, `${m.topic}-${m.partition}`) },
        { name: "Leaving", cell: (m) => (m.removing.length ? brokers(m.removing, () => ["warn", "is leaving"]) : "–") },
        { name: "Joining", cell: (m) => (m.adding.length ? brokers(m.adding, () => ["info", "is joining"]) : "–") },
        { name: "ISR", hint: "In-sync replicas", cell: (m) => brokers(m.isr) },
        { name: "Asked by", cell: (m) => (m.byBalancer ? "the balancer" : "an operator") },
        { name: "Copied", roomy: true, cell: progress },
      ], /** @type {any[]} */ (list.items)),
      pager(page, list),
    ];
  });
}
