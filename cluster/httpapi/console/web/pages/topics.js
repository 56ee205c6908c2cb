import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { brief, bytes, count } from "../lib/format.js";
import { checkbox, dialog, field, pairs, searchBox } from "../lib/forms.js";
import { badge, empty, unreachableNotices, pager, table, topicLink } from "../lib/widgets.js";

/** @param {{offline: number, underMinIsr: number, underReplicated: number, moving: number}} health */
export function healthBadge({ offline, underMinIsr, underReplicated, moving }) {
  if (offline) return badge("bad", `${count(offline)} offline`);
  if (underMinIsr) return badge("bad", `${count(underMinIsr)} below min ISR`);
  if (underReplicated) return badge("warn", `${count(underReplicated)} under-replicated`);
  return moving ? badge("info", `${count(moving)} moving`) : badge("good", "Healthy");
}

/** @param {import("../lib/page.js").Page} page */
export function topicsPage(page) {
  page.heading("Topics", { actions: h("button", { id: "create", class: "primary", onclick: createTopic }, "Create a topic") });
  page.add(h("div", { class: "toolbar" },
    searchBox(page, "Search topics", () => refresh()),
    checkbox(page, "unhealthy", "Unhealthy only", () => refresh()),
    checkbox(page, "internal", "Show internal", () => refresh())));
  const refresh = page.live(async () => {
    const { search, after, unhealthy, internal } = Object.fromEntries(page.query);
    const list = await page.get("topics", { search, after, unhealthy, internal, limit: 50 });
    if (!list.page.total) {
      if (search) return empty("No topic matches", `No name contains “${brief(search)}”.`);
      return unhealthy ? empty("Every topic is healthy") : empty("No topics yet", "Create one here, or with troupe topic create.");
    }
    return [
      unreachableNotices(list),
      table("Topics", [
        { name: "Name", cell: (t) => [h("a", { href: topicLink(t.name) }, t.name), t.internal && [" ", badge("plain", "internal")]] },
        { name: "Health", cell: (t) => healthBadge(t.health) },
        { name: "Partitions", numeric: true, cell: (t) => count(t.partitions) },
        { name: "Replicas", numeric: true, cell: (t) => count(t.replicationFactor) },
        { name: "Records", numeric: true, hint: "Offsets from the log start to the high watermark", cell: (t) => count(t.records) },
        { name: "Size", numeric: true, hint: "One copy, on the leaders' disks", cell: (t) => bytes(t.sizeBytes) },
      ], /** @type {any[]} */ (list.items)),
      pager(page, list),
    ];
  });
}

function createTopic() {
  const number = (/** @type {string} */ name) => h("input", { name, type: "number", min: 1, placeholder: "Default" });
  dialog("Create a topic", "Create", [
    field("Name", h("input", { name: "name", required: true, maxlength: 249, autocapitalize: "none", spellcheck: "false" }), "Letters, digits, dots, dashes and underscores."),
    h("div", { class: "pair" }, field("Partitions", number("partitions")), field("Replicas", number("replicas"))),
    field("Settings", h("textarea", { name: "settings", rows: 3, placeholder: "retention.ms=86400000", spellcheck: "false" }), "One NAME=VALUE on each line."),
  ], async ({ name, partitions, replicas, settings }) => {
    const created = await api("topics", {
      method: "POST",
      body: {
        name: name.trim(),
        partitions: partitions ? Number(partitions) : undefined,
        replicationFactor: replicas ? Number(replicas) : undefined,
        settings: Object.fromEntries(pairs(settings)),
      },
    });
    location.hash = topicLink(created.name);
  });
}
