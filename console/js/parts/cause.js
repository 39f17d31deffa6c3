// Why a record became a dead letter, and where it came from, as its headers say.

import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { header } from "../text/bytes.js";

/** @import { LogRecord } from "../api/shapes.js" */

/** @param {LogRecord} record */
export const failureOf = (record) => ({
  kind: header(record, "fatwood.error.kind"),
  message: header(record, "fatwood.error.message"),
  topic: header(record, "__connect.errors.topic"),
  partition: header(record, "__connect.errors.partition") ?? "",
  offset: header(record, "__connect.errors.offset") ?? "",
});

/** @param {LogRecord} record */
export function cause(record) {
  const { kind, message, topic, partition, offset } = failureOf(record);
  const place = `, partition ${partition}, offset ${offset}`;
  const origin = topic && h("a", { href: href("topics", topic, { partition, offset }) }, h("bdi", topic), place);
  return kind && h("div.cause", h("span.kind", kind), h("p", message), origin && h("small", "From ", origin));
}
