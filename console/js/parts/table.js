// Tables, and the box that filters them by name.

import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";

/** @import { Child } from "../dom/sketch.js" */
/**
 * A `minor` column is left out on a phone.
 * @template T
 * @typedef {{ title: string, cell: (row: T) => Child, numeric?: boolean, minor?: boolean }} Column
 */

const ROWS_MAX = 500;

/** @param {{ numeric?: boolean, minor?: boolean }} column */
const classesOf = ({ numeric, minor }) => (numeric ? ".numeric" : "") + (minor ? ".minor" : "");

/**
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string | number} keyOf
 * @param {Column<T>[]} columns
 */
export function table(rows, keyOf, columns) {
  const head = columns.map((column) => h(`th${classesOf(column)}`, { scope: "col" }, column.title));
  const line = (/** @type {T} */ row) =>
    h(
      "tr",
      { key: keyOf(row) },
      columns.map((column) => h(`td${classesOf(column)}`, column.cell(row))),
    );
  return [
    h("div.table", h("table", h("thead", h("tr", head)), h("tbody", rows.slice(0, ROWS_MAX).map(line)))),
    rows.length === 0 && h("p.note", "Nothing matches."),
    rows.length > ROWS_MAX && h("p.note", `These are the first ${ROWS_MAX} of ${rows.length}.`),
  ];
}

export class Filter {
  #text = "";

  /** @param {string[]} names */
  admits(...names) {
    return names.some((name) => name.toLowerCase().includes(this.#text));
  }

  /** @param {string} label */
  draw(label) {
    /** @param {{ target: HTMLInputElement }} event */
    const oninput = ({ target }) => {
      this.#text = target.value.trim().toLowerCase();
      redraw();
    };
    return h("input.filter", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      "aria-keyshortcuts": "/",
      oninput,
    });
  }
}
