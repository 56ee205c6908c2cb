// One record in the browser: a line that opens to show all of it.

import { h, patch } from "../lib/dom.js";
import { brief, bytes, count, timestamp, escapeInvisible } from "../lib/format.js";
import { bytesOf, preview, show, views } from "../lib/payload.js";
import { badge, notice, topicLink } from "../lib/widgets.js";
import { topicPath } from "./topic.js";

/** @typedef {import("../lib/payload.js").Payload} Payload */
/**
 * @typedef {object} LogRecord
 * @property {number} partition
 * @property {string} offset
 * @property {string} timestamp
 * @property {Payload | null} key
 * @property {Payload | null} value
 * @property {{name: string, value: Payload | null}[]} headers
 * @property {number} headerCount
 * @property {boolean} transactional
 * @property {boolean} truncated
 */

/** More than this makes a browser slow. A download has the rest. */
const maxShown = 200_000;

/**
 * @param {Payload | null} payload
 * @param {string} view
 */
function line(payload, view) {
  if (!payload?.size) return h("i", { class: "muted" }, payload ? "empty" : "null");
  return brief(preview(payload, view), 240);
}

/**
 * @param {import("../lib/page.js").Page} page
 * @param {string} topic
 * @param {LogRecord} record
 * @param {string} view That of the value. Keys and headers are shown as suits them.
 */
export function recordRow(page, topic, record, view) {
  const body = h("div", { class: "record-body" });
  const row = h("details", { class: "record" },
    h("summary", null,
      h("span", { class: "place" }, h("span", { class: "chip plain" }, h("span", { class: "unseen" }, "Partition "), record.partition), h("span", { class: "unseen" }, " offset "), count(record.offset)),
      h("span", { class: "when" }, timestamp(record.timestamp)),
      h("code", { class: "key" }, line(record.key, "auto")),
      h("code", { class: "value" }, line(record.value, view))),
    body);
  row.ontoggle = async () => {
    if (!row.open || body.hasChildNodes()) return;
    patch(body, details(topic, record, view));
    if (!record.truncated) return;
    try {
      patch(body, details(topic, await page.get(`${topicPath(topic)}/partitions/${record.partition}/records/${record.offset}`), view));
    } catch (error) {
      body.prepend(notice("warn", "Only the start of this record is shown. ", error instanceof Error && error.message));
    }
  };
  return row;
}

/**
 * @param {string} topic
 * @param {LogRecord} record
 * @param {string} view
 */
function details(topic, record, view) {
  const file = `${topic}-${record.partition}-${record.offset}`;
  const left = record.headerCount - record.headers.length;
  return [
    record.key && part("Key", record.key, "auto", file),
    record.value ? part("Value", record.value, view, file) : h("p", { class: "muted" }, "The value is null. In a compacted topic that deletes the key."),
    record.headerCount > 0 && h("div", null, h("div", { class: "part" }, h("strong", null, "Headers"), left > 0 && `${count(left)} more are not shown`),
      h("dl", { class: "headers" }, record.headers.map((header) => [h("dt", null, brief(header.name)), h("dd", null, line(header.value, "auto"))]))),
    h("div", { class: "part" },
      h("a", { href: `${topicLink(topic)}/records?partition=${record.partition}&seek=offset&at=${record.offset}&open=true` }, "Link to this record"),
      record.transactional && badge("plain", "written in a transaction")),
  ];
}

/**
 * @param {string} name
 * @param {Payload} payload
 * @param {string} view
 * @param {string} file
 */
function part(name, payload, view, file) {
  const shown = show(payload, view);
  return h("div", null,
    h("div", { class: "part" },
      h("strong", null, name),
      `${bytes(payload.size)} · ${views.find(([value]) => value === shown.view)?.[1]}`,
      shown.problem && badge("warn", shown.problem),
      (payload.truncated || shown.text.length > maxShown) && badge("warn", "only the start is shown"),
      !payload.truncated && h("button", { class: "link", onclick: () => download(payload, `${file}-${name.toLowerCase()}.bin`) }, "Download")),
    h("pre", { class: shown.view, tabindex: 0 }, escapeInvisible(shown.text.slice(0, maxShown), true)));
}

/**
 * @param {Payload} payload
 * @param {string} name
 */
function download(payload, name) {
  const href = URL.createObjectURL(new Blob([bytesOf(payload)], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
