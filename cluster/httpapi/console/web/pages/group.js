import { chart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { ago, brief, compact, count } from "../lib/format.js";
import { figures, unreachableNotices, notice, pager, section, table, topicLink } from "../lib/widgets.js";
import { lagHistory, stateBadge } from "./groups.js";

/** @param {{clientId: string, id: string} | null} member */
function nameOf(member) {
  return member ? h("span", { class: "wrap" }, brief(member.clientId || member.id, 60)) : h("span", { class: "muted" }, "none");
}

/**
 * Leads to the first record that the group has yet to commit.
 * @param {{topic: string, partition: number, committedOffset: string | null}} p
 */
function partitionLink({ topic, partition, committedOffset }) {
  const seek = committedOffset === null ? "" : `&seek=offset&at=${committedOffset}`;
  return h("a", { href: `${topicLink(topic)}/records?partition=${partition}${seek}` }, `${topic}-${partition}`);
}

/**
 * @param {import("../lib/page.js").Page} page
 * @param {string} id
 */
export function groupPage(page, id) {
  page.heading(id.startsWith("~") ? "Group" : id, { parent: ["Groups", "#/groups"] });
  const path = `groups/${encodeURIComponent(id)}`;
  page.live(async () => {
    const [g, partitions, members] = await Promise.all([
      page.get(path),
      page.get(`${path}/partitions`, { after: page.query.get("after"), limit: 50 }),
      page.get(`${path}/members`, { after: page.query.get("members"), limit: 25 }),
    ]);
    page.setTitle(g.name.slice(0, 250) || "(no name)");
    return [
      unreachableNotices(g, partitions),
      h("div", { class: "gaps" }, g.openTransactions.map((/** @type {any} */ t) =>
        notice("info", `Producer ${t.producerId} has a transaction open.`, ` It began to commit offsets of this group ${ago(t.since)}. They count once it ends.`))),
      figures([
        ["Lag", count(g.lag), "records"],
        ["Members", count(g.members), stateBadge(g.state)],
        ["Protocol", g.type, brief(g.assignor, 40)],
        ["Coordinator", `Broker ${g.coordinator}`],
      ]),
      chart("Lag over time", [{ name: "Records", points: lagHistory(g) }], compact),
      h("p", { class: "muted wrap" }, g.lastRebalance && `Last rebalanced ${ago(g.lastRebalance.time)}${g.lastRebalance.reason && `: ${brief(g.lastRebalance.reason, 400)}`}.`),
      section("Partitions", partitions.page.total ? table("Partitions", [
        { name: "Partition", cell: partitionLink },
        { name: "Lag", numeric: true, cell: (p) => h("strong", null, count(p.lag)) },
        { name: "Committed", numeric: true, cell: (p) => count(p.committedOffset) },
        { name: "HW", numeric: true, hint: "High watermark", cell: (p) => count(p.highWatermark) },
        { name: "Last commit", numeric: true, cell: (p) => ago(p.committedAt) },
        { name: "Owner", cell: (p) => nameOf(p.owner) },
      ], /** @type {any[]} */ (partitions.items)) : h("p", { class: "muted" }, "The group has committed nothing and is assigned nothing."), pager(page, partitions)),
      section("Members", members.page.total ? table("Members", [
        { name: "Client", cell: nameOf },
        { name: "Host", cell: (m) => m.host },
        { name: "Member ID", cell: (m) => h("code", null, brief(m.id), m.instanceId && ` (${brief(m.instanceId, 60)})`) },
        { name: "Partitions", numeric: true, cell: (m) => count(m.partitions) },
      ], /** @type {any[]} */ (members.items)) : h("p", { class: "muted" }, "No consumer is in the group now."), pager(page, members, "members")),
    ];
  });
}
