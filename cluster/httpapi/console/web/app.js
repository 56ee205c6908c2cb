// The shell: who is signed in, which page the address names, and the navigation.

import { api, whenSignedOut } from "./lib/api.js";
import { h, icon } from "./lib/dom.js";
import { Page } from "./lib/page.js";
import { keepSampling } from "./lib/rates.js";
import { themeButton } from "./lib/theme.js";
import { empty } from "./lib/widgets.js";
import { actorsPage } from "./pages/actors.js";
import { clusterPage } from "./pages/cluster.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { movesPage } from "./pages/moves.js";
import { recordsPage } from "./pages/records.js";
import { signInPage } from "./pages/sign-in.js";
import { partitionsPage, settingsPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";

/** @type {[RegExp, (page: Page, name: string) => void][]} */
const routes = [
  [/^\/$/, clusterPage],
  [/^\/topics$/, topicsPage],
  [/^\/topics\/([^/]+)$/, partitionsPage],
  [/^\/topics\/([^/]+)\/records$/, recordsPage],
  [/^\/topics\/([^/]+)\/settings$/, settingsPage],
  [/^\/groups$/, groupsPage],
  [/^\/groups\/([^/]+)$/, groupPage],
  [/^\/moves$/, movesPage],
  [/^\/actors$/, actorsPage],
];

/** Each has a path, a name and an icon. */
const sections = [
  ["", "Cluster", "M3 12h4l3-7 4 14 3-7h4"],
  ["topics", "Topics", "M4 6h16M4 12h16M4 18h10"],
  ["groups", "Groups", "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7M3 20a6 6 0 0 1 12 0M16 4.5a3.5 3.5 0 0 1 0 6M18 15a6 6 0 0 1 3 5"],
  ["moves", "Moves", "M4 8h15l-4-4M20 16H5l4 4"],
  ["actors", "Actors", "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4"],
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @type {{required: boolean, principal: string | null}} */
let session = { required: false, principal: null };
/** @type {Page | undefined} */
let page;

function show() {
  const [path, query] = (location.hash.slice(1) || "/").split(/\?(.*)/s);
  const needsSignIn = session.required && !session.principal;
  const before = page?.path;
  page?.close();
  page = new Page(main, path, new URLSearchParams(query));
  document.body.classList.toggle("locked", needsSignIn);
  drawSide(path.split("/")[1]);
  if (needsSignIn) {
    signInPage(page, setSession);
    return;
  }
  const route = routes.find(([pattern]) => pattern.test(path));
  if (route) {
    route[1](page, unescaped(route[0].exec(path)?.[1] ?? ""));
  } else {
    page.heading("Not found");
    page.add(empty("There is no such page", h("a", { href: "#/" }, "Go to the cluster")));
  }
  if (path !== "/") keepSampling(page);
  if (before !== undefined) {
    main.querySelector("h1")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

/** @param {string} part */
function unescaped(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {string} current */
function drawSide(current) {
  document.querySelector(".side nav")?.replaceChildren(
    ...sections.map(([path, name, shape]) => h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, icon(shape), name)),
  );
  const user = session.required && session.principal;
  document.querySelector("#account")?.replaceChildren(
    ...(user ? [h("span", { class: "user" }, user.replace(/^User:/, "")), h("button", { id: "sign-out", class: "quiet", onclick: signOut }, "Sign out")] : []),
    themeButton(),
  );
}

/** @param {typeof session} next */
function setSession(next) {
  session = next;
  show();
}

async function signOut() {
  try {
    await api("session", { method: "DELETE" });
    location.reload(); // Nothing that the user saw stays in memory.
  } catch (error) {
    page?.report(error);
  }
}

whenSignedOut(() => {
  if (session.principal || !session.required) setSession({ required: true, principal: null });
});
addEventListener("hashchange", show);
document.querySelector("#skip")?.addEventListener("click", () => main.focus());
// If the broker does not answer, the page that is shown says so and tries again.
setSession(await api("session").catch(() => session));
