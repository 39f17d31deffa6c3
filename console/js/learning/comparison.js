// The report of a replay or a shadow: how its answers compare with the original ones.

import { h } from "../dom/sketch.js";
import { card, empty, tile } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { clock, count, decimal, duration, percent, plural } from "../text/format.js";

/** @import { Example, Report, Side } from "../api/learning.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @import { Rating } from "./rating.js" */
/** @typedef {{ name: string, applies: unknown, of: (side: Side) => Child }} Measure */

/** @type {(part: number, whole: number) => string} */
const outOf = (part, whole) => `${count(part)} of ${count(whole)} (${percent(part / whole)})`;

/**
 * @param {Report} report
 * @param {(id: string) => Rating} ratingOf
 */
export function comparison(report, ratingOf) {
  const { compared, failures, examples } = report;
  const failed = table(failures, (it) => it.kind, [
    { title: "Kind", cell: (it) => h("span.kind", it.kind) },
    { title: "Count", numeric: true, cell: (it) => count(it.count) },
    { title: "One of the causes", cell: (it) => h("span.wrapping", it.message) },
  ]);
  const items = examples.map((it) => example(it, ratingOf(it.id)));
  return [
    compared > 0
      ? [tiles(report), card("Side by side", null, sides(report))]
      : h("div.card", empty("play", "Nothing to compare yet", "No request has been answered a second time.")),
    failures.length > 0 && card("Failures", null, failed),
    examples.length > 0 && card("The greatest differences", null, h("ol.examples", items)),
  ];
}

/** @param {Report} report */
const tiles = ({ compared, agreed, similarity, neighbours, failed, since_ms }) =>
  h(
    "div.tiles",
    tile("Compared", count(compared), since_ms === null ? "pairs of answers" : `since ${clock(since_ms)}`),
    tile("Agreement", percent(agreed / compared), plural(agreed, "pair")),
    neighbours
      ? tile("Same neighbour", percent(neighbours.agreed / neighbours.sampled), `of ${count(neighbours.sampled)}`)
      : tile("Similarity", decimal(similarity, 3), "on average"),
    tile("Failed", count(failed), failed === 1 ? "dead letter" : "dead letters"),
  );

/** @param {Report} report */
function sides({ task, corrected, judged, original, replayed }) {
  /** @param {Side} side */
  const models = ({ models }) => models.map((it) => h("span.wrapping", it.model, " ", h("small", it.version)));
  /** @param {Side} side */
  const latency = ({ latency_ms: it }) => [it?.p50, it?.p95, it?.p99].map(duration).join(" / ");
  /** @type {Measure[]} */
  const measures = [
    { name: "Model", applies: true, of: models },
    { name: "Match the correction", applies: corrected, of: (it) => outOf(it.corrections_matched, corrected) },
    { name: "Similarity to it", applies: corrected, of: (it) => decimal(it.corrections_similarity, 3) },
    { name: "The judge's mean score", applies: judged, of: (it) => decimal(it.judge_score, 3) },
    { name: "The judge prefers it", applies: judged, of: (it) => outOf(it.judge_wins, judged) },
    { name: "Latency p50 / p95 / p99", applies: true, of: latency },
    { name: "Tokens in", applies: true, of: (it) => count(it.prompt_tokens) },
    { name: "Tokens out", applies: task === "generate", of: (it) => count(it.completion_tokens) },
  ];
  const rows = measures.filter((it) => it.applies);
  return h(
    "div.sides",
    table(rows, (it) => it.name, [
      { title: "Measure", cell: (it) => it.name },
      { title: "Original", cell: (it) => it.of(original) },
      { title: "Replayed", cell: (it) => it.of(replayed) },
    ]),
  );
}

/**
 * @param {Example} example
 * @param {Rating} rating
 */
function example({ id, similarity, question, original, replayed, correction, verdict }, rating) {
  /** @type {(name: string, text: string | null, score?: number) => Child} */
  const said = (name, text, score) =>
    text !== null && h("div", h("dt", name, score !== undefined && `, judged ${decimal(score)}`), h("dd", text));
  return h(
    "li",
    { key: id },
    h("small", h("code", id), similarity !== null && `, similarity ${decimal(similarity, 3)}`),
    h("dl", said("Asked", question)),
    h(
      "dl",
      said("Original", original, verdict?.original),
      said("Replayed", replayed, verdict?.replayed),
      said("Correction", correction),
    ),
    rating.draw("Give feedback on the original"),
  );
}
