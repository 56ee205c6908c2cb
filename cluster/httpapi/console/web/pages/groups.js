import { sparkline } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { brief, count } from "../lib/format.js";
import { searchBox } from "../lib/forms.js";
import { track } from "../lib/history.js";
import { badge, empty, unreachableNotices, pager, table } from "../lib/widgets.js";

/** @param {string} state One of Kafka's, such as "PreparingRebalance". */
export function stateBadge(state) {
  return badge(state === "Stable" ? "good" : state === "Empty" ? "plain" : "warn", state.replace(/(?<=[a-z])[A-Z]/g, (c) => ` ${c.toLowerCase()}`));
}

/** @param {{id: string, lag: string | null}} group */
export function lagHistory(group) {
  return track(`lag ${group.id}`, group.lag);
}

/** @param {string[]} topics */
function firstTopics(topics) {
  return topics.slice(0, 2).join(", ") + (topics.length > 2 ? " and more" : "") || "–";
}

/** @param {import("../lib/page.js").Page} page */
export function groupsPage(page) {
  page.heading("Groups");
  page.add(h("div", { class: "toolbar" }, searchBox(page, "Search groups", () => refresh())));
  const refresh = page.live(async () => {
    const { search, after } = Object.fromEntries(page.query);
    const list = await page.get("groups", { search, after, limit: 50 });
    if (!list.page.total) {
      return [unreachableNotices(list), search ? empty("No group matches", `No name contains “${brief(search)}”.`) : empty("No groups to show", "A group appears when a consumer joins it or commits an offset.")];
    }
    return [
      unreachableNotices(list),
      table("Groups", [
        { name: "Name", cell: (g) => h("a", { href: `#/groups/${g.id}` }, brief(g.name) || "(no name)") },
        { name: "State", cell: (g) => stateBadge(g.state) },
        { name: "Members", numeric: true, cell: (g) => count(g.members) },
        { name: "Topics", cell: (g) => h("span", { class: "wrap" }, brief(firstTopics(g.topics), 48)) },
        { name: "Lag", numeric: true, hint: "Records written and not yet committed by the group", cell: (g) => count(g.lag) },
        { name: "Trend", cell: (g) => sparkline(lagHistory(g)) },
      ], /** @type {any[]} */ (list.items)),
      pager(page, list),
    ];
  });
}
