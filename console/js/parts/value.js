// A record's value in full: indented JSON, text, or binary as a hex dump.

import { h } from "../dom/sketch.js";
import { dump } from "../text/bytes.js";
import { size } from "../text/format.js";
import { indent, parse } from "../text/json.js";

/** @import { Bytes } from "../api/shapes.js" */

/** Past this, JSON is indented but not coloured. */
const COLOURED_TOKENS_MAX = 4000;

/** @param {Bytes} bytes */
export function value(bytes) {
  if (!bytes) return h("p.absent", "None: this is a tombstone.");
  const { text, base64 = "", truncated } = bytes;
  const isJson = !truncated && parse(text) !== undefined;
  const kind = text === undefined ? "Binary" : isJson ? "JSON" : "Text";
  const shown = text === undefined ? dump(base64) : isJson ? json(text) : text;
  return [
    h("pre.value", { tabindex: 0, "data-kind": kind }, shown),
    h("small.measure", `${kind}, ${size(bytes.bytes)}${truncated ? ", of which this is the start" : ""}`),
    text === undefined && h("details", h("summary", "As base64"), h("pre.value", base64)),
    isJson && h("details", h("summary", "As written"), h("pre.value", text)),
  ];
}

/** @param {string} text It must be valid. */
export function json(text) {
  const tokens = indent(text);
  if (tokens.length > COLOURED_TOKENS_MAX) return tokens.map((token) => token.text).join("");
  return tokens.map(({ kind, text }) => (kind === "plain" ? text : h(`span.json-${kind}`, text)));
}
