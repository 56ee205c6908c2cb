// The record browser. All that it shows follows from the address, so any view can be shared.

import { ApiError } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { plural, timestamp } from "../lib/format.js";
import { checkbox, field, select } from "../lib/forms.js";
import { refusal } from "../lib/page.js";
import { views } from "../lib/payload.js";
import { empty, notice } from "../lib/widgets.js";
import { recordRow } from "./record.js";
import { topicHeading, topicPath } from "./topic.js";

/** @typedef {import("../lib/page.js").Page} Page */
/** @typedef {import("./record.js").LogRecord} LogRecord */

const limit = 50;
/** The live tail forgets what is older than this many records. */
const maxTail = 200;
/** The API reads this many partitions at once. */
const maxPartitions = 128;
const noPosition = { seek: null, at: null, before: null, after: null, open: null };

/**
 * @param {Page} page
 * @param {string} topic
 */
export function recordsPage(page, topic) {
  topicHeading(page, topic, "Records");
  const controls = h("div");
  const status = h("div", { role: "status", class: "gaps" });
  const results = h("div", { class: "stack", "aria-busy": "true" }, h("p", { class: "loading" }, "Loading…"));
  const list = h("div", { class: "card records" });
  const head = h("div", { class: "records-head", "aria-hidden": "true" }, ["Partition, offset", "Local time", "Key", "Value"].map((name) => h("span", null, name)));
  page.add(controls, status, results);

  /** @type {LogRecord[]} In the order shown. */
  let records = [];
  /** @type {any} The API's latest answer, or null if the position has changed since. */
  let answer = null;

  const tailing = () => page.query.has("tail");
  const newestFirst = () => !page.query.has("seek");
  const row = (/** @type {LogRecord} */ record) => recordRow(page, topic, record, views.find(([v]) => v === page.query.get("view"))?.[0] ?? "auto");

  function draw() {
    if (!answer) return;
    const open = [...list.querySelectorAll("details")].map((details) => details.open);
    const rows = records.map(row);
    rows.forEach((details, i) => (details.open = open[i] ?? (i === 0 && page.query.has("open"))));
    list.replaceChildren(head, ...rows);
    const step = (/** @type {string} */ name, /** @type {boolean} */ more, /** @type {import("../lib/api.js").Query} */ to) =>
      h("a", { class: "button", id: name.toLowerCase(), href: more && page.link({ before: null, after: null, open: null, ...to }), "aria-disabled": !more && "true" }, name);
    const steps = [step("Older", answer.hasOlder, { before: answer.older }), step("Newer", answer.hasNewer, { after: answer.newer })];
    const none = tailing()
      ? empty("Waiting for records", "They appear here as they are written.")
      : empty("No records here", answer.hasOlder || answer.hasNewer ? "There may be some before or after this position." : "Send one, or start a producer.");
    results.replaceChildren(records.length ? list : none);
    if (!tailing()) {
      results.append(h("nav", { class: "pager", "aria-label": "Pages of records" },
        h("span", null, `${plural(records.length, "record")}, ${newestFirst() ? "newest" : "oldest"} first`), newestFirst() ? steps.toReversed() : steps));
    }
  }

  /** @param {import("../lib/api.js").Query} position */
  function read(position) {
    return page.get(`${topicPath(topic)}/records`, { partition: page.query.get("partition"), committed: page.query.has("committed"), limit, ...position });
  }

  /** @param {() => boolean} current */
  async function advance(current) {
    if (!controls.hasChildNodes()) {
      const { partitions } = await page.get(topicPath(topic));
      if (!current()) return;
      if (partitions > maxPartitions && !page.query.has("partition")) page.replaceQuery({ partition: "0" });
      controls.append(toolbar(page, partitions, restart, draw));
    }
    let next = await read(answer ? { after: answer.newer } : position(page.query));
    const fellBehind = Boolean(answer) && next.hasNewer && next.items.length >= limit;
    if (fellBehind) next = await read({});
    if (!current()) return;

    const continues = answer && !fellBehind && records.length > 0;
    const arrived = newestFirst() ? next.items.toReversed() : next.items;
    records = (continues ? [...arrived, ...records] : arrived).slice(0, maxTail);
    answer = next;
    if (continues) {
      head.after(...arrived.map(row));
      while (list.childElementCount > maxTail + 1) list.lastElementChild?.remove();
    } else {
      list.replaceChildren();
      draw();
    }
    patch(status, [
      fellBehind && notice("info", "Records arrive faster than they can be shown.", " These are the newest; some before them were skipped."),
      next.unavailable.map((/** @type {any} */ u) => notice("warn", `Partition ${u.partition} cannot be read. `, u.reason)),
    ]);
  }

  function restart() {
    answer = null;
    run();
  }

  const run = page.poll(async (current) => {
    // The tail pauses while a record is open, or new records would push it out of view.
    const paused = Boolean(answer) && tailing() && Boolean(list.querySelector("details[open]"));
    if (paused) patch(status, notice("info", "The tail is paused while a record is open."));
    if (paused || (answer && !tailing())) return;
    try {
      await advance(current);
      if (current()) page.report(null);
    } catch (error) {
      if (!current()) return;
      if (error instanceof ApiError && error.status >= 400 && error.status < 500) {
        answer = null;
        results.replaceChildren(refusal(error));
      } else {
        results.querySelector(".loading")?.remove();
        page.report(error, " Trying again.");
      }
    }
    if (current()) results.removeAttribute("aria-busy");
  }, 1000);
}

/**
 * Gives the API's parameters for the position in the address.
 * @param {URLSearchParams} query
 */
function position(query) {
  const { seek, at, before, after } = Object.fromEntries(query);
  if (before || after) return { before, after };
  if (seek === "oldest") return { offset: "0" };
  return seek === "offset" ? { offset: at } : seek === "time" ? { time: at } : {};
}

/**
 * @param {Page} page
 * @param {number} partitions
 * @param {() => void} restart Reads the records again.
 * @param {() => void} redraw
 */
function toolbar(page, partitions, restart, redraw) {
  const { partition: chosen, seek: mode = "", at: where = "" } = Object.fromEntries(page.query);
  const partition = partitions > maxPartitions
    ? h("input", { name: "partition", type: "number", min: 0, max: partitions - 1, required: true, value: chosen })
    : select({ name: "partition" }, [["", "All"], ...Array.from({ length: partitions }, (_, i) => /** @type {[string, string]} */ ([`${i}`, `${i}`]))], chosen);
  const seek = select({ name: "seek" }, [["", "Newest"], ["oldest", "Oldest"], ["offset", "An offset"], ["time", "A time"]], mode);
  const offset = h("input", { name: "offset", inputmode: "numeric", pattern: "[0-9,]+", required: true, value: mode === "offset" && where });
  const local = timestamp(mode === "time" ? where : String(Date.now() - 3_600_000)).slice(0, 19).replace(" ", "T");
  const time = h("input", { name: "time", type: "datetime-local", step: 1, required: true, value: local });
  const view = select({ name: "view" }, views, page.query.get("view"));
  const go = h("button", { type: "submit" }, "Go");
  const tail = h("button", { id: "tail", type: "button", class: "toggle" }, "Live tail");
  const [offsetField, timeField] = [field("Offset", offset), field("Local time", time)];
  const form = h("form", { class: "toolbar" },
    field("Partition", partition), field("Start from", seek), offsetField, timeField, go,
    field("Show values as", view), checkbox(page, "committed", "Committed only", restart), tail);

  function sync() {
    offsetField.hidden = offset.disabled = seek.value !== "offset";
    timeField.hidden = time.disabled = seek.value !== "time";
    go.hidden = offset.disabled && time.disabled;
    tail.ariaPressed = String(page.query.has("tail"));
  }

  /** @param {boolean} live */
  function apply(live) {
    const at = { offset: offset.value.replaceAll(",", ""), time: String(new Date(time.value).getTime()) }[seek.value];
    page.replaceQuery({ ...noPosition, partition: partition.value, seek: seek.value, at, tail: live });
    sync();
    restart();
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    apply(page.query.has("tail") && !seek.value);
  };
  partition.onchange = () => form.requestSubmit();
  seek.onchange = () => {
    sync();
    if (go.hidden) form.requestSubmit();
  };
  view.onchange = () => {
    page.replaceQuery({ view: view.value === "auto" ? null : view.value });
    redraw();
  };
  tail.onclick = () => {
    seek.value = "";
    apply(!page.query.has("tail"));
  };
  sync();
  return form;
}
