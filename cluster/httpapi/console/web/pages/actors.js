// A broker's supervision tree. Under each parent, its children are grouped into a branch for each kind.

import { h, patch } from "../lib/dom.js";
import { brief, count } from "../lib/format.js";
import { searchBox } from "../lib/forms.js";
import { badge, pager, table, tabs } from "../lib/widgets.js";

/** @typedef {{name: import("../lib/dom.js").Child, mailbox: number, handled: string, restarts: number}} Row */

/** @param {import("../lib/page.js").Page} page */
export function actorsPage(page) {
  page.heading("Actors");
  const choice = h("div");
  page.add(choice, h("div", { class: "toolbar" }, searchBox(page, "Search actors", () => refresh())));
  /** @type {any} */
  let cluster;
  const refresh = page.live(async () => {
    cluster ??= await page.get("cluster");
    const { broker = String(cluster.answeredBy), kind, search, after } = Object.fromEntries(page.query);
    patch(choice, tabs("Brokers", cluster.brokers.map((/** @type {{id: number}} */ { id }) => [`Broker ${id}`, page.link({ broker: id, after: null }), String(id) === broker])));
    // A closed branch still shows the actors that have mail waiting or have failed.
    const list = await page.get(`brokers/${encodeURIComponent(broker)}/actors`, { kind: !search && kind, search, troubled: !kind && !search, after, limit: 50 });
    /** @type {any[]} */
    const branches = list.branches;
    const total = (/** @type {string} */ field) => branches.reduce((sum, b) => sum + BigInt(b[field]), 0n);

    /** @type {Row[]} */
    const rows = [{
      name: [`broker ${broker} `, badge("plain", count(Number(total("actors"))))],
      mailbox: Number(total("mailbox")), handled: String(total("handled")), restarts: Number(total("restarts")),
    }];
    /** @type {(parent: string, level: string) => void} */
    const addChildren = (parent, level) => {
      for (const branch of branches.filter((b) => b.parent === parent)) {
        const open = branch.kind === kind;
        const toggle = h("a", { class: "branch", href: page.link({ kind: !open && branch.kind, search: null, after: null }), "aria-expanded": String(open) }, branch.kind);
        rows.push({ ...branch, name: h("div", { class: level }, h("div", { class: "depth-1" }, toggle, " ", badge("plain", count(branch.actors)))) });
        for (const actor of list.items.filter((/** @type {any} */ a) => a.kind === branch.kind)) {
          const name = h("div", { class: "depth-2" }, brief(actor.name, 300), actor.lastFailure && h("div", { class: "note" }, brief(actor.lastFailure, 300)));
          rows.push({ ...actor, name: h("div", { class: level }, name) });
        }
        // A parent is the only actor of its kind, and has the kind as its name.
        addChildren(branch.kind, "supervised");
      }
    };
    addChildren("", "top");
    return [
      table("The actor tree", [
        { name: "Actor", cell: (row) => row.name },
        { name: "Mailbox", numeric: true, hint: "Messages that wait", cell: (row) => (row.mailbox ? badge("info", count(row.mailbox)) : "0") },
        { name: "Handled", numeric: true, cell: (row) => count(row.handled) },
        { name: "Restarts", numeric: true, cell: (row) => (row.restarts ? badge("bad", count(row.restarts)) : "0") },
      ], rows),
      search && !list.page.total && h("p", { class: "muted" }, `No actor's name contains “${brief(search)}”.`),
      pager(page, list),
    ];
  });
}
