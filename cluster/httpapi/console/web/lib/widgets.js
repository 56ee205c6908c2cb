// The pieces that pages are made of.

import { h, svg } from "./dom.js";
import { count, escapeInvisible } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./page.js").Page} Page */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {Tone} tone
 * @param {string} lead
 * @param {Child} [rest]
 */
export function notice(tone, lead, rest) {
  return h("p", { class: `notice ${tone}` }, h("strong", null, escapeInvisible(lead)), rest);
}

/**
 * Says which brokers' share of an answer is missing.
 * @param {{unreachable: {broker: number, reason: string}[]}[]} answers
 */
export function unreachableNotices(...answers) {
  const reasons = new Map(answers.flatMap((a) => a.unreachable).map((u) => [u.broker, u.reason]));
  return h("div", { class: "gaps", role: "status" },
    [...reasons].map(([broker, reason]) => notice("warn", `Broker ${broker} does not answer`, [", so its figures are missing. ", h("span", { class: "reason" }, escapeInvisible(reason))])));
}

/**
 * @param {string} title
 * @param {Child} [advice]
 */
export function empty(title, advice) {
  return h("div", { class: "card empty" }, h("h2", null, title), advice && h("p", null, advice));
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function section(title, ...content) {
  return h("section", null, h("h2", null, title), content);
}

/** @param {[label: string, value: Child, note?: Child][]} entries */
export function figures(entries) {
  return h("dl", { class: "figures" }, entries.map(([label, value, note]) =>
    h("div", { class: "card" }, h("dt", null, label), h("dd", { class: "figure" }, value), note && h("dd", { class: "note" }, note))));
}

/**
 * @template Row
 * @typedef {{name: string, cell: (row: Row) => Child, numeric?: boolean, roomy?: boolean, hint?: string}} Column
 * On a narrow screen, a roomy column takes the rest of its line.
 */

/**
 * The first column names the row. On a narrow screen each row becomes a block, which
 * would cost the table its meaning to a screen reader but for the roles.
 * @template Row
 * @param {string} label
 * @param {Column<NoInfer<Row>>[]} columns
 * @param {Row[]} rows
 */
export function table(label, columns, rows) {
  const head = columns.map((c) => h("th", { scope: "col", role: "columnheader", class: c.numeric && "numeric" }, c.hint ? h("abbr", { title: c.hint }, c.name) : c.name));
  const body = rows.map((row) => h("tr", { role: "row" }, columns.map((c, i) => i === 0
    ? h("th", { scope: "row", role: "rowheader" }, c.cell(row))
    : h("td", { role: "cell", class: c.numeric ? "numeric" : c.roomy && "roomy", "data-label": c.name }, c.cell(row)))));
  return h("div", { class: "card scroll" }, h("table", { role: "table", "aria-label": label }, h("thead", null, h("tr", { role: "row" }, head)), h("tbody", null, body)));
}

/**
 * @param {Page} page
 * @param {{page: {total: number, skipped: number, previous: string | null, next: string | null}, items: unknown[]}} list
 * @param {string} parameter The part of the address that holds the cursor.
 */
export function pager(page, list, parameter = "after") {
  const { total, skipped, previous, next } = list.page;
  const step = (/** @type {string} */ name, /** @type {string | null} */ cursor) =>
    h("a", { class: "button", rel: name === "Next" ? "next" : "prev", href: cursor !== null && page.link({ [parameter]: cursor }), "aria-disabled": cursor === null && "true" }, name);
  return total > list.items.length && h("nav", { class: "pager", "aria-label": "Pages of the list" },
    h("span", null, list.items.length ? `${count(skipped + 1)}–${count(skipped + list.items.length)} of ${count(total)}` : `${count(total)} in all`),
    step("Previous", previous), step("Next", next));
}

/**
 * @param {string} label
 * @param {[name: string, link: string, current: boolean][]} entries
 */
export function tabs(label, entries) {
  return h("nav", { class: "tabs", "aria-label": label }, entries.map(([name, href, current]) => h("a", { href, "aria-current": current && "page" }, name)));
}

/**
 * @param {number} share From 0 to 1.
 * @param {Tone} tone
 */
export function bar(share, tone = "info") {
  const width = `${(100 * Math.min(Math.max(share, 0), 1)).toFixed(1)}%`;
  return svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, svg("rect", { width, height: "100%" }));
}

/**
 * Shows broker IDs, and says in words what a colour says.
 * @param {number[]} ids
 * @param {(id: number) => [Tone, string] | undefined} mark
 */
export function brokers(ids, mark = () => undefined) {
  return h("span", { class: "chips" }, ids.map((id) => {
    const [tone, meaning] = mark(id) ?? ["plain", ""];
    return h("span", { class: `chip ${tone}`, title: `Broker ${id} ${meaning}`.trim() }, id, h("span", { class: "unseen" }, ` ${meaning} `));
  }));
}

/** @param {string} topic */
export function topicLink(topic) {
  return `#/topics/${encodeURIComponent(topic)}`;
}
