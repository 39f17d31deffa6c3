// What a prompt used beside its record, as its result keeps it.

import { h } from "../dom/sketch.js";
import { tag } from "../parts/blocks.js";
import { json } from "../parts/value.js";
import { header } from "../text/bytes.js";
import { decimal, plural } from "../text/format.js";
import { members, parse } from "../text/json.js";

/** @import { Passage } from "../api/context.js" */
/** @import { LogRecord } from "../api/shapes.js" */

/** @param {Passage[]} passages */
export function passageList(passages) {
  if (passages.length === 0) return h("p.absent", "No passage was found.");
  /** @param {Passage} passage */
  const item = ({ key, text, score, metadata }) => {
    const tags = Object.entries(metadata ?? {}).map(([field, it]) => tag(`${field}: ${wordOf(it)}`));
    return h("li", h("div.route", h("code", key), tags, h("b", { title: "Score" }, decimal(score, 3))), h("p", text));
  };
  return h("ol.passages", passages.map(item));
}

/** @param {unknown} value */
const wordOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/**
 * Any producer can write to an output topic, so a value there may be anything.
 * @param {Passage | null} it
 */
const isSound = (it) => typeof it?.key === "string" && typeof it.text === "string" && typeof it.score === "number";

/**
 * Each part of a result's `context`, or nothing for any other record.
 * @param {LogRecord} record
 */
export function usedBy(record) {
  const text = record.value?.text ?? "";
  const context = header(record, "fatwood.id") && parse(text)?.usage && members(text).get("context");
  const parts = [...members(context || "")].map(([name, kept]) => {
    const value = parse(kept);
    const isPassages = name === "passages" && Array.isArray(value) && value.every(isSound);
    const note = Array.isArray(value) ? plural(value.length, "item") : value === null && "none";
    const shown = isPassages ? passageList(value) : h("pre.value", json(kept));
    return h("details", { key: name, open: name !== "records" }, h("summary", h("code", name), " ", note), shown);
  });
  return parts.length > 0 && h("div.used", h("h4", "Context"), parts);
}
