// A topic's partitions and settings, and the heading that they share with its records.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, escapeInvisible } from "../lib/format.js";
import { dialog, field, pairs } from "../lib/forms.js";
import { badge, brokers, figures, unreachableNotices, pager, table, tabs, topicLink } from "../lib/widgets.js";
import { healthBadge } from "./topics.js";

/** @typedef {import("../lib/page.js").Page} Page */

/** @param {string} topic */
export function topicPath(topic) {
  return `topics/${encodeURIComponent(topic)}`;
}

/**
 * @param {Page} page
 * @param {string} topic
 * @param {string} current The name of the tab.
 */
export function topicHeading(page, topic, current) {
  page.heading(topic, {
    parent: ["Topics", "#/topics"],
    actions: h("button", { id: "send", class: "primary", onclick: () => sendRecord(topic) }, "Send a record"),
  });
  const parts = [["Partitions", ""], ["Records", "/records"], ["Settings", "/settings"]];
  page.add(tabs("Parts of the topic", parts.map(([name, path]) => [name, topicLink(topic) + path, name === current])));
}

/**
 * @param {Page} page
 * @param {string} topic
 */
export function partitionsPage(page, topic) {
  topicHeading(page, topic, "Partitions");
  page.live(async () => {
    const [t, list] = await Promise.all([page.get(topicPath(topic)), page.get(`${topicPath(topic)}/partitions`, { after: page.query.get("after") })]);
    return [
      unreachableNotices(t, list),
      figures([
        ["Partitions", count(t.partitions), healthBadge(t.health)],
        ["Replicas", count(t.replicationFactor), `acks=all needs ${t.minIsr} in sync`],
        ["Records", count(t.records), "counted by offsets"],
        ["Size", bytes(t.sizeBytes), "for one copy"],
      ]),
      table("Partitions", [
        { name: "Partition", cell: (p) => h("a", { href: `${topicLink(topic)}/records?partition=${p.partition}` }, `Partition ${p.partition}`) },
        { name: "Leader", cell: (p) => (p.leader === null ? [badge("bad", "Offline"), h("div", { class: "note" }, `${p.wait.why} ${p.wait.next}`)] : brokers([p.leader], () => ["info", "leads"])) },
        { name: "ISR", hint: "In-sync replicas", cell: (p) => brokers(p.isr) },
        { name: "Out of sync", roomy: true, cell: behind },
        { name: "Start", numeric: true, hint: "Log start offset", cell: (p) => count(p.logStartOffset) },
        { name: "HW", numeric: true, hint: "High watermark: consumers read up to here", cell: (p) => count(p.highWatermark) },
        { name: "LEO", numeric: true, hint: "The leader's log end offset", cell: (p) => count(p.logEndOffset) },
        { name: "Size", numeric: true, cell: (p) => bytes(p.sizeBytes) },
      ], /** @type {any[]} */ (list.items)),
      pager(page, list),
    ];
  });
}

/** @param {{isr: number[], logEndOffset: string | null, replicas: {broker: number, logEndOffset: string | null}[]}} partition */
function behind({ isr, logEndOffset: end, replicas }) {
  const out = replicas.filter((r) => !isr.includes(r.broker));
  if (!out.length) return h("span", { class: "muted" }, "none");
  return out.map((r) => h("div", null, brokers([r.broker], () => ["warn", "is out of sync"]),
    end !== null && r.logEndOffset !== null && BigInt(end) > BigInt(r.logEndOffset) && ` ${count(String(BigInt(end) - BigInt(r.logEndOffset)))} behind`));
}

/**
 * @param {Page} page
 * @param {string} topic
 */
export function settingsPage(page, topic) {
  topicHeading(page, topic, "Settings");
  page.live(async () => {
    /** @type {{items: {name: string, value: string | null, source: string}[]}} */
    const { items } = await page.get(`${topicPath(topic)}/settings`);
    return table("Settings", [
      { name: "Setting", cell: (s) => h("code", null, s.name) },
      { name: "Value", cell: (s) => h("code", null, escapeInvisible(s.value ?? "")) },
      { name: "From", cell: (s) => (s.source === "default" ? h("span", { class: "muted" }, "default") : badge("info", s.source)) },
    ], items.toSorted((a, b) => Number(b.source === "topic") - Number(a.source === "topic")));
  });
}

/** @param {string} topic */
function sendRecord(topic) {
  dialog("Send a record", "Send", [
    h("div", { class: "pair" },
      field("Key", h("input", { name: "key", placeholder: "None", spellcheck: "false" })),
      field("Partition", h("input", { name: "partition", type: "number", min: 0, placeholder: "By key" }))),
    field("Value", h("textarea", { name: "value", rows: 6, spellcheck: "false" }), "Consumers of this topic will receive it."),
    field("Headers", h("textarea", { name: "headers", rows: 2, spellcheck: "false" }), "One NAME=VALUE on each line."),
  ], async ({ key, partition, value, headers }) => {
    const sent = await api(`${topicPath(topic)}/records`, {
      method: "POST",
      body: {
        partition: partition ? Number(partition) : undefined,
        key: key ? { text: key } : null,
        value: { text: value },
        headers: pairs(headers).map(([name, text]) => ({ name, value: { text } })),
      },
    });
    location.hash = `${topicLink(topic)}/records?partition=${sent.partition}&seek=offset&at=${sent.offset}&open=true`;
  });
}
