// What a pipeline made of a record: its text, label or embedding, or why it has none.

import { h } from "../dom/sketch.js";
import { count, duration, sum } from "../text/format.js";
import { parse } from "../text/json.js";
import { badge, facts, meter } from "./blocks.js";
import { cause } from "./cause.js";
import { value } from "./value.js";

/** @import { Outcome, Result } from "../api/shapes.js" */

const SCORES_MAX = 8;

/** @param {Outcome} outcome */
export function answer({ outcome, record }) {
  if (outcome === "dead_letter" && record) return h("div.answer", badge("dead letter", "bad"), cause(record));
  if (!record) return h("div.answer", badge("dropped", "idle"), h("p", "The pipeline wrote nothing for this record."));
  /** @type {Result | undefined} */
  const result = parse(record.value?.text);
  // A result too long to be sent whole cannot be parsed.
  if (!result) return h("div.answer", badge("result", "good"), value(record.value));
  const { text, label, scores, embedding, usage, timing_ms: timing } = result;
  return h(
    "div.answer",
    badge("result", "good"),
    text !== undefined && h("blockquote", text),
    label !== undefined && [h("p.verdict", label), bars(scores ?? {})],
    embedding && vector(embedding),
    facts([
      ["Time", timing && duration(timing.total)],
      ["First token", text !== undefined && duration(timing?.first_token)],
      ["Tokens in", count(usage?.prompt_tokens)],
      ["Tokens out", text !== undefined && count(usage?.completion_tokens)],
      ["Finish", result.finish_reason],
      ["Input", result.truncated && "cut to fit"],
    ]),
    h("details", h("summary", "Raw JSON"), value(record.value)),
  );
}

/** @param {Record<string, number>} scores */
function bars(scores) {
  const best = Object.entries(scores).sort(([, a], [, b]) => b - a);
  const bar = (/** @type {[string, number]} */ [label, score]) =>
    h("li", h("bdi", label), meter(score), h("b", `${(score * 100).toFixed(1)}%`));
  return h("ol.scores", best.slice(0, SCORES_MAX).map(bar));
}

/** @param {number[]} embedding */
function vector(embedding) {
  const peak = Math.max(...embedding.map(Math.abs)) || 1;
  const norm = Math.sqrt(sum(embedding.map((it) => it * it)));
  const d = embedding.map((it, index) => `M${index + 0.15},0v${(-it / peak).toFixed(3)}h.7V0z`).join("");
  const canvas = { viewBox: `0 -1 ${embedding.length} 2`, preserveAspectRatio: "none", "aria-hidden": true };
  return [
    h("p.verdict", `${count(embedding.length)} dimensions `, h("small", `norm ${norm.toFixed(3)}`)),
    h("svg.vector", canvas, h("path", { d })),
  ];
}
