// Brings the page in line with a sketch. Only what differs is touched, so focus, selection and typing survive.

import { visible } from "../text/visible.js";
import { Sketch } from "./sketch.js";

/** @import { Child, Props } from "./sketch.js" */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, { identity: string, sketch?: Sketch }>} */
const drawn = new WeakMap();
let draw = () => {};
let isDue = false;

/**
 * @param {Element} root
 * @param {() => Child} sketchPage
 */
export function mount(root, sketchPage) {
  draw = () => fill(root, sketchPage());
  draw();
}

/** Call it after changing anything that is shown. Calls in a row draw once. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/**
 * @param {Child} child
 * @returns {(Sketch | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Sketch ? child : String(child)];
}

/**
 * Siblings of one selector and key are told apart by their order.
 * @param {Child} children
 */
function identify(children) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    flatten(children).map((child) => {
      const kind = child instanceof Sketch ? `${child.selector} ${child.props.key ?? ""}` : "";
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${kind} ${seen.get(kind)}`, child];
    }),
  );
}

/**
 * @param {Element} parent
 * @param {Child} children
 */
function fill(parent, children) {
  const wanted = identify(children);
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (identity && wanted.has(identity)) kept.set(identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? create(parent, child);
    update(node, identity, child);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Element} parent
 * @param {Sketch | string} child
 */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode("");
  const [tag, ...classes] = child.selector.split(".");
  const element = document.createElementNS(tag === "svg" ? SVG : parent.namespaceURI, tag);
  element.classList.add(...classes);
  return element;
}

/**
 * @param {Node} node
 * @param {string} identity
 * @param {Sketch | string} child
 */
function update(node, identity, child) {
  const before = drawn.get(node)?.sketch;
  if (typeof child === "string") {
    const text = visible(child);
    if (node.nodeValue !== text) node.nodeValue = text;
    drawn.set(node, { identity });
  } else if (child !== before && (node instanceof HTMLElement || node instanceof SVGElement)) {
    setProps(node, before?.props ?? {}, child.props);
    fill(node, child.children);
    drawn.set(node, { identity, sketch: child });
  }
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Props} before
 * @param {Props} after
 */
function setProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    // The security policy forbids the attribute `style`, but not the property.
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
}
