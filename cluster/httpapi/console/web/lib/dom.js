// The only place that makes elements. A string given here always becomes a text node.

/** @typedef {Node | string | number | null | undefined | false | Children} Child */
/** @typedef {{[index: number]: Child, length: number}} Children An array. JSDoc cannot say so of a recursive type. */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const handlers = ["onclick", "onpointermove", "onpointerleave"];

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes | null} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false) return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | null} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = null, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes | null} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} shape A path on a square of 24. */
export function icon(shape) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: shape }));
}

/**
 * Makes parent hold content, changing only what differs, so that focus, selection
 * and scrolling survive a refresh.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
  const wanted = nodes(content);
  const present = [...parent.childNodes];
  wanted.forEach((next, i) => {
    const node = present[i];
    if (!node) parent.append(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node instanceof Element && next instanceof Element) update(node, next);
    else if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
  });
  for (const node of present.slice(wanted.length)) node.remove();
}

/**
 * @param {Element} element
 * @param {Element} next
 */
function update(element, next) {
  for (const name of element.getAttributeNames()) if (!next.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of next.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  for (const name of handlers) Reflect.set(element, name, Reflect.get(next, name));
  patch(element, [...next.childNodes]);
}
