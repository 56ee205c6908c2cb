// The page that is shown: its address, its content, and the polling that stops when it closes.

import { api, ApiError, queryString } from "./api.js";
import { h, patch } from "./dom.js";
import { escapeInvisible } from "./format.js";
import { empty, notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Query} Query */

const refreshMs = 2000;

export class Page {
  #ended = new AbortController();
  #alerts = h("div", { role: "alert" });
  #main;

  /**
   * @param {HTMLElement} main
   * @param {string} path
   * @param {URLSearchParams} query
   */
  constructor(main, path, query) {
    this.#main = main;
    this.path = path;
    this.query = query;
    main.replaceChildren();
  }

  close() {
    this.#ended.abort();
  }

  /** @param {Child[]} content */
  add(...content) {
    this.#main.append(...h("div", null, content).childNodes);
  }

  /**
   * @param {string} title
   * @param {{parent?: [string, string], actions?: Child}} options parent is a name and a link.
   */
  heading(title, { parent, actions } = {}) {
    const trail = parent && h("a", { class: "trail", href: parent[1] }, parent[0]);
    this.add(h("div", { class: "heading" }, h("div", null, trail, h("h1", { tabindex: -1 })), actions), this.#alerts);
    this.setTitle(title);
  }

  /** @param {string} title */
  setTitle(title) {
    if (this.#ended.signal.aborted) return;
    document.title = `${escapeInvisible(title)} · Troupe`;
    const heading = this.#main.querySelector("h1");
    if (heading) patch(heading, escapeInvisible(title));
  }

  /**
   * Gives this page's address with some parameters changed.
   * @param {Query} changes
   */
  link(changes) {
    return `#${this.path}${queryString({ ...Object.fromEntries(this.query), ...changes })}`;
  }

  /**
   * Changes the address without loading the page again.
   * @param {Query} changes
   */
  replaceQuery(changes) {
    if (this.#ended.signal.aborted) return;
    const link = this.link(changes);
    this.query = new URLSearchParams(link.split("?")[1]);
    history.replaceState(null, "", link);
  }

  /**
   * @param {string} path
   * @param {Query} query
   */
  get(path, query = {}) {
    return api(path, { query, signal: this.#ended.signal });
  }

  /** @param {unknown} error What went wrong, or null once nothing is. */
  report(error, more = "") {
    patch(this.#alerts, error instanceof Error && notice("bad", error.message, more));
  }

  /**
   * Runs task now, and again after each pause while the tab is visible.
   * @param {(current: () => boolean) => Promise<void>} task current turns false once a newer run has begun.
   * @returns {() => void} A function that starts a run at once.
   */
  poll(task, pauseMs = refreshMs) {
    const { signal } = this.#ended;
    let timer = 0;
    let runs = 0;
    const run = async () => {
      clearTimeout(timer);
      if (signal.aborted) return;
      const mine = ++runs;
      const current = () => mine === runs && !signal.aborted;
      await task(current);
      if (current() && !document.hidden) timer = setTimeout(run, pauseMs);
    };
    document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
    run();
    return run;
  }

  /**
   * Adds a region that shows what draw gives, and keeps it fresh. When the broker
   * stops answering, the last content stays, marked as old.
   * @param {() => Promise<Child>} draw
   */
  live(draw) {
    const region = h("div", { class: "stack", "aria-busy": "true" }, h("p", { class: "loading" }, "Loading…"));
    let drawnAt = "";
    this.add(region);
    return this.poll(async (current) => {
      try {
        const content = await draw();
        if (!current()) return;
        patch(region, content);
        drawnAt = new Date().toLocaleTimeString();
        this.report(null);
        region.classList.remove("stale");
      } catch (error) {
        if (!current()) return;
        if (!(error instanceof ApiError)) reportError(error);
        if (error instanceof ApiError && error.status >= 400 && error.status < 500) {
          patch(region, refusal(error));
          this.report(null);
          region.classList.remove("stale");
        } else {
          if (!drawnAt) patch(region, null);
          this.report(error, drawnAt ? ` This is how things stood at ${drawnAt}. Trying again.` : " Trying again.");
          region.classList.add("stale");
        }
      }
      region.removeAttribute("aria-busy");
    });
  }
}

/** @param {ApiError} error */
export function refusal(error) {
  return empty({ 403: "Not allowed", 404: "Not found" }[error.status] ?? "That cannot be shown", escapeInvisible(error.message));
}
