// Fields, filters and dialogs.

import { h, patch } from "./dom.js";
import { notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", null, label), control, hint && h("small", null, hint));
}

/**
 * @param {import("./dom.js").Attributes} attributes
 * @param {[value: string, name: string][]} options
 * @param {string | null} chosen
 */
export function select(attributes, options, chosen) {
  return h("select", attributes, options.map(([value, name]) => h("option", { value, selected: value === chosen }, name)));
}

/**
 * Gives a field that keeps its text in the address, as "search".
 * @param {import("./page.js").Page} page
 * @param {string} label
 * @param {() => void} changed
 */
export function searchBox(page, label, changed) {
  let timer = 0;
  const input = h("input", { type: "search", "aria-label": label, placeholder: label, value: page.query.get("search"), spellcheck: "false", maxlength: 250 });
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      page.replaceQuery({ search: input.value, after: null });
      changed();
    }, 120);
  };
  return input;
}

/**
 * Gives a checkbox that keeps its state in the address.
 * @param {import("./page.js").Page} page
 * @param {string} name
 * @param {string} label
 * @param {() => void} changed
 */
export function checkbox(page, name, label, changed) {
  const input = h("input", { type: "checkbox", name, checked: page.query.has(name) });
  input.onchange = () => {
    page.replaceQuery({ [name]: input.checked, after: null });
    changed();
  };
  return h("label", { class: "check" }, input, label);
}

/**
 * Gives a form that shows why submit failed, and is not sent twice at once.
 * @param {Child} fields
 * @param {Child} buttons
 * @param {(values: Record<string, string>) => Promise<void>} submit
 */
export function form(fields, buttons, submit) {
  const problem = h("div", { role: "alert" });
  const element = h("form", { class: "form" }, fields, problem, h("div", { class: "buttons" }, buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    patch(problem, null);
    try {
      await submit(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)])));
    } catch (error) {
      patch(problem, notice("bad", error instanceof Error ? error.message : String(error)));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * Opens a form over the page. It closes once submit has succeeded.
 * @param {string} title
 * @param {string} action The name of the button.
 * @param {Child} fields
 * @param {(values: Record<string, string>) => Promise<void>} submit
 */
export function dialog(title, action, fields, submit) {
  const element = h("dialog", { "aria-label": title });
  element.onclose = () => element.remove();
  const buttons = [h("button", { type: "button", onclick: () => element.close() }, "Cancel"), h("button", { type: "submit", class: "primary" }, action)];
  element.append(h("h2", null, title), form(fields, buttons, (values) => submit(values).then(() => element.close())));
  document.querySelector("main")?.append(element);
  element.showModal();
}

/**
 * Reads a NAME=VALUE from each line that is not blank.
 * @param {string} text
 */
export function pairs(text) {
  return text.split("\n").filter((line) => line.trim()).map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`Write "${line.trim()}" as NAME=VALUE.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}
