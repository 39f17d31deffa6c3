// The indexes, and one index: its figures, a box to search it, its generations and each node's copies.

import { searchCard } from "../context/search.js";
import { usersOf } from "../context/sources.js";
import { h } from "../dom/sketch.js";
import {
  badge,
  card,
  causeOf,
  command,
  empty,
  facts,
  heading,
  link,
  meter,
  missing,
  problem,
} from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { href } from "../route.js";
import { mayRead, named } from "../state/watch.js";
import { count, percent, size } from "../text/format.js";

/** @import { Generation, Index } from "../api/context.js" */
/** @import { Pipeline, Status } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @param {string} name */
const searches = (name) => (/** @type {Pipeline} */ pipeline) => pipeline.retrieve?.index === name;

/** @param {Index} index */
const badges = ({ serving, next }) => [badge(serving.state), " ", next && badge("rebuilding")];

/** @type {View} */
export function indexesView() {
  const filter = new Filter();
  const advice = "Name a topic of documents and a model that embeds under indexes in a manifest, and apply it:";
  return (status) => {
    const { indexes, visitor } = status;
    const none = visitor.admin
      ? empty("indexes", "No indexes yet", advice, command("fatwood apply manifest.toml"))
      : empty("lock", "No indexes to show", "An index shows to users who may see its topic.");
    const shown = indexes.filter((it) => filter.admits(it.name, it.topic, it.model));
    const all = table(shown, (it) => it.name, [
      { title: "Index", cell: (it) => h("b.wrapping", link("indexes", it.name)) },
      { title: "State", cell: (it) => [badges(it), h("small.cause-note", causeOf(it.serving))] },
      { title: "Topic", minor: true, cell: (it) => link("topics", it.topic) },
      { title: "Model", minor: true, cell: (it) => it.model },
      { title: "Used by", minor: true, cell: (it) => usersOf(status, searches(it.name)) },
      { title: "Documents", numeric: true, cell: (it) => count(it.serving.documents) },
      { title: "Lag", minor: true, numeric: true, cell: (it) => count(it.serving.lag) },
    ]);
    return [
      heading("Indexes", "Each finds the passages of a topic's documents by meaning.", filter.draw("Filter indexes")),
      h("div.card", indexes.length ? all : none),
    ];
  };
}

/** @type {View} */
export function indexView({ name }, signal) {
  const search = searchCard(name, signal);
  return (status) => {
    const index = named(status.indexes, name);
    if (!index) return missing("index", "indexes");
    const { topic, serving, next } = index;
    const generations = next ? [serving, next] : [serving];
    return [
      heading([name, badges(index)], ["The passages of the documents in ", link("topics", topic)]),
      problem(causeOf(serving)),
      card("Figures", null, figures(index, status)),
      mayRead(topic) && search(index, status),
      card(
        "Generations",
        h("small", "A new one is built beside the one that serves"),
        generationTable(generations, status),
      ),
      serving.copies.length > 0 && card("Copies", h("small", "Every node holds one"), copyTable(generations)),
    ];
  };
}

/** @type {(index: Index, status: Status) => import("../dom/sketch.js").Child} */
function figures({ name, text, format, serving }, status) {
  const letters = named(status.topics, serving.dead_letter);
  return facts([
    ["Documents", count(serving.documents)],
    ["Passages", count(serving.passages)],
    ["Lag", count(serving.lag)],
    ["Dead letters", letters && h("a", { href: href("topics", letters.name) }, count(letters.records))],
    ["Format", format],
    ["Text", text && h("code", text)],
    ["Used by", usersOf(status, searches(name))],
  ]);
}

/**
 * @param {Generation[]} generations The one that serves is first.
 * @param {Status} status
 */
function generationTable(generations, { pipelines, topics }) {
  /** @param {Generation} generation */
  const progress = ({ aide, lag }) => {
    const records = named(topics, named(pipelines, aide)?.input ?? "")?.records;
    const share = lag === 0 ? 1 : records && Math.max(1 - lag / records, 0);
    return share !== undefined && h("span.progress", meter(share), percent(share));
  };
  /** @param {Generation} generation */
  const embedder = ({ aide }) => (named(pipelines, aide) ? link("pipelines", aide) : aide);
  return table(generations, (it) => it.number, [
    { title: "Generation", cell: (it) => [h("b", it.number), it === generations[0] ? " serves" : " is being built"] },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    { title: "Model", minor: true, cell: (it) => it.model },
    { title: "Embedded by", minor: true, cell: embedder },
    { title: "Progress", minor: true, cell: progress },
    { title: "Documents", minor: true, numeric: true, cell: (it) => count(it.documents) },
    { title: "Lag", numeric: true, cell: (it) => count(it.lag) },
  ]);
}

/** @param {Generation[]} generations */
function copyTable(generations) {
  const copies = generations.flatMap(({ number, copies }) => copies.map((copy) => ({ ...copy, number })));
  return table(copies, (it) => `${it.number} ${it.node}`, [
    { title: "Node", cell: (it) => [`Node ${it.node}`, h("small.under", `Generation ${it.number}`)] },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    { title: "Passages", numeric: true, cell: (it) => count(it.passages) },
    { title: "Not in the graph", minor: true, numeric: true, cell: (it) => count(it.unlinked) },
    { title: "Lag", minor: true, numeric: true, cell: (it) => count(it.lag) },
    { title: "In memory", minor: true, numeric: true, cell: (it) => size(it.memory_bytes) },
    { title: "On disk", minor: true, numeric: true, cell: (it) => size(it.bytes) },
  ]);
}
