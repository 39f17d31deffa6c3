// A list of records, with a pane that shows the chosen one. The focus stays on the list while its rows come and go.

import { wholeRecordUrl } from "../api/client.js";
import { usedBy } from "../context/used.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { Rating } from "../learning/rating.js";
import { href } from "../route.js";
import { outputsOf } from "../state/wiring.js";
import { whole } from "../text/bytes.js";
import { instant } from "../text/format.js";
import { facts } from "./blocks.js";
import { cause } from "./cause.js";
import { icon } from "./icons.js";
import { value } from "./value.js";

/** @import { Child, Sketch } from "../dom/sketch.js" */
/** @import { Entry } from "../state/latest.js" */
/** @typedef {{ name: string, title: string, cell: (entry: Entry) => Child }} Field */

const PAGE_ROWS = 10;

/** @param {Entry} entry */
const idOf = ({ topic, partition, offset }) => `record/${topic}/${partition}/${offset}`;

export class RecordList {
  /** @type {{ id: string, pane: () => Sketch } | null} It outlasts its row. */
  #chosen = null;
  /** @type {WeakMap<Entry, Sketch[]>} Cells may parse their record, which is done once. */
  #cells = new WeakMap();

  /**
   * @param {Field[]} fields
   * @param {() => void} [onChoice]
   */
  constructor(fields, onChoice) {
    this.fields = fields;
    this.onChoice = onChoice;
  }

  /** @param {Entry} entry */
  choose(entry) {
    const id = idOf(entry);
    this.#chosen = { id, pane: pane(entry, () => this.#close()) };
    this.onChoice?.();
    redraw();
    queueMicrotask(() => document.getElementById(id)?.scrollIntoView({ block: "nearest" }));
  }

  #close() {
    this.#chosen = null;
    document.getElementById("records")?.focus();
    redraw();
  }

  /** @param {Entry[]} entries */
  draw(entries) {
    const index = entries.findIndex((entry) => idOf(entry) === this.#chosen?.id);
    /** @type {(entry: Entry, at: number) => Child} */
    const row = (entry, at) =>
      h(
        "div.row",
        {
          key: idOf(entry),
          id: idOf(entry),
          role: "option",
          "aria-selected": at === index,
          onclick: () => this.choose(entry),
        },
        this.#cellsOf(entry),
      );
    const props = {
      id: "records",
      role: "listbox",
      tabindex: 0,
      "aria-label": "Records",
      "aria-keyshortcuts": "r",
      "aria-activedescendant": index < 0 ? undefined : this.#chosen?.id,
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#move(event, entries, index),
    };
    const head = h(
      "div.row.head",
      { "aria-hidden": true },
      this.fields.map(({ name, title }) => h(`span.cell-${name}`, title)),
    );
    return h("div.records", h("div.list", head, h("div.rows", props, entries.map(row))), this.#chosen?.pane());
  }

  /** @param {Entry} entry */
  #cellsOf(entry) {
    const cells = this.#cells.get(entry) ?? this.fields.map(({ name, cell }) => h(`span.cell-${name}`, cell(entry)));
    this.#cells.set(entry, cells);
    return cells;
  }

  /**
   * @param {KeyboardEvent} event
   * @param {Entry[]} entries
   * @param {number} index
   */
  #move(event, entries, index) {
    /** @type {Record<string, number | undefined>} */
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: PAGE_ROWS,
      PageUp: -PAGE_ROWS,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
    };
    const step = steps[event.key];
    if (step === undefined) return;
    event.preventDefault();
    this.choose(entries[Math.max(0, Math.min(index + step, entries.length - 1))]);
  }
}

/**
 * Gives what draws it. Only the form for feedback changes, so the rest is made once.
 * @param {Entry} entry
 * @param {() => void} close
 */
function pane(entry, close) {
  const { topic, partition, offset, key, headers } = entry;
  const address = href("topics", topic, { partition: String(partition), offset: String(offset) });
  const parts = [key, entry.value, ...headers.map((it) => it.value)];
  const isCut =
    Boolean(entry.headers_omitted) || headers.some((it) => it.name_truncated) || parts.some((it) => it?.truncated);
  const uncut = { href: wholeRecordUrl(topic, partition, offset), download: `${topic}-${partition}-${offset}.json` };
  const pairs = headers.map((it) => h("div", h("dt", it.name), h("dd", whole(it.value))));
  const rating = Rating.of(entry, (it) => outputsOf(it).includes(topic));
  const head = [
    h(
      "header",
      h("h3", h("a", { href: address }, `Partition ${partition}, offset ${offset}`)),
      h("button.button.quiet", { "aria-label": "Close", "aria-keyshortcuts": "Escape", onclick: close }, icon("close")),
    ),
    cause(entry),
    facts([
      ["Time", instant(entry.timestamp)],
      ["Key", key ? h("code.key", whole(key), key.truncated && "…") : h("span.absent", "None")],
    ]),
  ];
  const body = [
    isCut && h("small", "Parts of it are left out here. ", h("a", uncut, "The whole record"), " is a download."),
    usedBy(entry),
    h("h4", "Value"),
    value(entry.value),
    pairs.length > 0 && [h("h4", "Headers"), h("dl.headers", pairs)],
  ];
  return () => h("aside.pane", { key: idOf(entry), "aria-label": "Record" }, head, rating?.draw(), body);
}
