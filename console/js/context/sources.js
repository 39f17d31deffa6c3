// What a pipeline's prompts draw on beside their record: look-ups, passages, earlier turns and windows.

import { h } from "../dom/sketch.js";
import { badge, card, causeOf, facts, link, problem } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { named } from "../state/watch.js";
import { count, period, plural } from "../text/format.js";

/** @import { Lookup, Memory, Retrieve, Windows } from "../api/context.js" */
/** @import { Health, Pipeline, Status } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @typedef {{ name: string, from: Child, by: string[], health?: Health }} Source */

/**
 * @param {Pipeline} pipeline
 * @param {Status} status
 */
export function contextCards({ lookup = {}, retrieve, memory, windows }, status) {
  const lookups = Object.entries(lookup).map(([name, it]) => lookedUp(name, it, status));
  const sources = lookups.concat(retrieve ? retrieved(retrieve, status) : []);
  return [windows && windowsCard(windows), sources.length > 0 && sourcesCard(sources), memory && memoryCard(memory)];
}

/**
 * Links to the pipelines for which `uses` holds.
 * @param {Status} status
 * @param {(pipeline: Pipeline) => boolean} uses
 */
export function usersOf({ pipelines }, uses) {
  const links = pipelines.filter(uses).map((it) => link("pipelines", it.name));
  return links.length > 0 && h("span.route", links);
}

/** @param {Record<string, string>} expressions */
const equations = (expressions) => Object.entries(expressions).map(([name, it]) => `${name} = ${it}`);

/** @type {(name: string, lookup: Lookup, status: Status) => Source} */
function lookedUp(name, lookup, { tables }) {
  if ("feast" in lookup) {
    const from = [`Feast at ${lookup.feast}`, h("small.under", lookup.features.join(", "))];
    return { name, from, by: equations(lookup.entities) };
  }
  return {
    name,
    from: ["Table ", link("tables", lookup.table)],
    by: [lookup.key],
    health: named(tables, lookup.table),
  };
}

/** @type {(retrieve: Retrieve, status: Status) => Source} */
function retrieved({ index, query, top, rerank, filter = {} }, { indexes }) {
  const choice = `${plural(top, "passage")}${rerank ? `, reranked by ${rerank}` : ""}`;
  const from = ["Index ", link("indexes", index), h("small.under", choice)];
  return { name: "passages", from, by: [query, ...equations(filter)], health: named(indexes, index)?.serving };
}

/** @param {Source[]} sources */
const sourcesCard = (sources) =>
  card(
    "Look-ups and retrieval",
    h("small", "What its templates see beside the record"),
    table(sources, (it) => it.name, [
      { title: "Name", cell: (it) => h("span.wrapping", h("code", it.name)) },
      { title: "From", cell: (it) => h("span.wrapping", it.from) },
      { title: "By", minor: true, cell: (it) => it.by.map((rule) => h("div.wrapping", h("code", rule))) },
      { title: "State", cell: (it) => it.health && badge(it.health.state) },
    ]),
  );

/** @param {Memory} memory */
const memoryCard = (memory) =>
  card(
    "Memory",
    badge(memory.state),
    facts([
      ["Keeps", `${plural(memory.turns, "turn")} of each key`],
      ["For", period(memory.ttl)],
      ["Conversations", count(memory.conversations)],
      ["Turns held", count(memory.turns_held)],
    ]),
    problem(causeOf(memory)),
  );

/** @param {Windows} windows */
const windowsCard = ({ size, grace, open, records }) =>
  card(
    "Windows",
    null,
    facts([
      ["Size", period(size)],
      ["Grace", period(grace)],
      ["Open", count(open)],
      ["Records in them", count(records)],
    ]),
  );
