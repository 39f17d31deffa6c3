// Descriptions of elements. Views make them anew for every drawing, and `render.js` brings the page in line.

/**
 * Attributes, except `key` (which element this is among its siblings), `style` (an object) and `on…` (listeners).
 * @typedef {{ [name: string]: unknown }} Props
 */
/** @typedef {Sketch | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

export class Sketch {
  /**
   * @param {string} selector
   * @param {Props} props
   * @param {Child} children
   */
  constructor(selector, props, children) {
    this.selector = selector;
    this.props = props;
    this.children = children;
  }
}

/**
 * Strings among the children are only ever text.
 * @param {string} selector A tag with its classes, as in "a.button.primary".
 * @param {Props | Child} [first]
 * @param {Children} rest
 */
export function h(selector, first, ...rest) {
  const isProps = typeof first === "object" && first !== null && !(first instanceof Sketch) && !Array.isArray(first);
  return isProps ? new Sketch(selector, first, rest) : new Sketch(selector, {}, [first, rest]);
}
