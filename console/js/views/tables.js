// The tables, and one table: its figures, a box to look a key up, and each node's copy.

import { api } from "../api/client.js";
import { Inquiry, PLAIN } from "../context/inquiry.js";
import { usersOf } from "../context/sources.js";
import { h } from "../dom/sketch.js";
import { badge, card, causeOf, command, empty, facts, heading, link, missing, problem } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { json } from "../parts/value.js";
import { href } from "../route.js";
import { mayRead, named } from "../state/watch.js";
import { count, instant, size } from "../text/format.js";
import { members, parse } from "../text/json.js";

/** @import { Table, TableCopy } from "../api/context.js" */
/** @import { Pipeline } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @param {string} name */
const looksUp = (name) => (/** @type {Pipeline} */ pipeline) =>
  Object.values(pipeline.lookup ?? {}).some((it) => "table" in it && it.table === name);

/** @type {View} */
export function tablesView() {
  const filter = new Filter();
  const advice = "Name a topic under tables in a manifest, for pipelines to look its keys up, and apply it:";
  return (status) => {
    const { tables, visitor } = status;
    const none = visitor.admin
      ? empty("tables", "No tables yet", advice, command("fatwood apply manifest.toml"))
      : empty("lock", "No tables to show", "A table shows to users who may see its topic.");
    const shown = tables.filter((it) => filter.admits(it.name, it.topic));
    const all = table(shown, (it) => it.name, [
      { title: "Table", cell: (it) => h("b.wrapping", link("tables", it.name)) },
      { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
      { title: "Topic", minor: true, cell: (it) => link("topics", it.topic) },
      { title: "Used by", minor: true, cell: (it) => usersOf(status, looksUp(it.name)) },
      { title: "Rows", numeric: true, cell: (it) => count(it.rows) },
      { title: "Lag", minor: true, numeric: true, cell: (it) => count(it.lag) },
    ]);
    return [
      heading("Tables", "Each holds the latest value of every key in a topic.", filter.draw("Filter tables")),
      h("div.card", tables.length ? all : none),
    ];
  };
}

/** @type {View} */
export function tableView({ name }, signal) {
  /** @type {Table | undefined} */
  let shown;
  const inquiry = new Inquiry(async (form) => row(await api.row(name, String(form.get("key")), signal), shown?.topic));
  const field = h("label", "Key", h("input", { ...PLAIN, name: "key", required: true, "aria-keyshortcuts": "s" }));
  return (status) => {
    shown = named(status.tables, name);
    if (!shown) return missing("table", "tables");
    const { state, topic, format, rows, lag, copies } = shown;
    return [
      heading([name, badge(state)], ["The latest value of every key in ", link("topics", topic)]),
      problem(causeOf(shown)),
      card(
        "Figures",
        null,
        facts([
          ["Rows", count(rows)],
          ["Lag", count(lag)],
          ["Format", format],
          ["Used by", usersOf(status, looksUp(name))],
        ]),
      ),
      mayRead(topic) && card("Look a key up", null, inquiry.draw("Look up", "The key's row appears here.", field)),
      copies.length > 0 && card("Copies", h("small", "Every node holds one"), copyTable(copies)),
    ];
  };
}

/**
 * @param {string} text The answer as it came, since parsing it would round the value's big numbers.
 * @param {string | undefined} topic
 */
function row(text, topic) {
  const { partition, offset, timestamp } = parse(text);
  const address = href("topics", topic, { partition, offset });
  return h(
    "div.answer",
    h("pre.value", { tabindex: 0 }, json(members(text).get("value") ?? "null")),
    facts([
      ["Time", instant(timestamp)],
      ["From", h("a", { href: address }, `Partition ${partition}, offset ${offset}`)],
    ]),
  );
}

/** @param {TableCopy[]} copies */
const copyTable = (copies) =>
  table(copies, (it) => it.node, [
    { title: "Node", cell: (it) => `Node ${it.node}` },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    { title: "Rows", numeric: true, cell: (it) => count(it.rows) },
    { title: "Undecodable", minor: true, numeric: true, cell: (it) => count(it.undecodable) },
    { title: "Without a key", minor: true, numeric: true, cell: (it) => count(it.keyless) },
    { title: "In several partitions", minor: true, numeric: true, cell: (it) => count(it.split_keys) },
    { title: "Lag", numeric: true, cell: (it) => count(it.lag) },
    { title: "On disk", minor: true, numeric: true, cell: (it) => size(it.bytes) },
  ]);
