// What a pipeline made of a record: its text, label or embedding, or why it has none.

import { usedBy } from "../context/used.js";
import { h } from "../dom/sketch.js";
import { header } from "../text/bytes.js";
import { count, decimal, duration, sum } from "../text/format.js";
import { parse } from "../text/json.js";
import { badge, facts, meter, tag } from "./blocks.js";
import { cause, failureOf } from "./cause.js";
import { json, value } from "./value.js";

/** @import { Choice, LogRecord, Outcome, Result } from "../api/shapes.js" */

const SCORES_MAX = 8;
const GIST_CHARACTERS = 240;

/** @param {Outcome} outcome */
export function answer({ outcome, record }) {
  if (outcome === "dead_letter" && record) return h("div.answer", badge("dead letter", "bad"), cause(record));
  if (!record)
    return h("div.answer", badge("dropped", "idle"), h("p", "It is a tombstone, or the filter did not keep it."));
  /** @type {Result | undefined} */
  const result = parse(record.value?.text);
  // That of a pipeline without a model can be any JSON, and is shown as it is.
  if (!result?.usage || !isSound(result)) return h("div.answer", badge("result", "good"), value(record.value));
  const { text, choices, label, scores, embedding, similarity, usage, timing_ms: timing } = result;
  return h(
    "div.answer",
    badge("result", "good"),
    Array.isArray(choices) ? choices.map((it, index) => [h("h4", `Choice ${index + 1}`), said(it)]) : said(result),
    label !== undefined && [h("p.verdict", label), bars(scores ?? {})],
    embedding && vector(embedding),
    facts([
      // Such a pipeline may have several.
      ["Model", header(record, "fatwood.variant") && String(result.model)],
      ["Time", timing && duration(timing.total)],
      ["First token", text !== undefined && duration(timing?.first_token)],
      ["Tokens in", count(usage?.prompt_tokens)],
      ["Tokens out", text !== undefined && count(usage?.completion_tokens)],
      ["Finish", result.finish_reason],
      ["Input", result.truncated && "cut to fit"],
      ["Earlier turns", result.memory && count(result.memory.turns)],
      ["Cached", result.cached && (typeof similarity === "number" ? `Similar, at ${decimal(similarity, 3)}` : "Equal")],
    ]),
    usedBy(record),
    h("details", h("summary", "Raw JSON"), value(record.value)),
  );
}

/** @param {Choice | null} choice */
function said(choice) {
  const calls = callsOf(choice).map(({ name, arguments: text }) =>
    h(
      "div.tool-call",
      h("p", "Calls ", h("code", name)),
      h("pre.value", parse(text) === undefined ? text : json(text)),
    ),
  );
  const text = choice?.text;
  return [typeof text === "string" && (text !== "" || calls.length === 0) && h("blockquote", text), calls];
}

/**
 * Those of its tool calls that are sound.
 * @param {Choice | null | undefined} choice
 */
const callsOf = (choice) =>
  (Array.isArray(choice?.tool_calls) ? choice.tool_calls : [])
    .map((it) => it?.function)
    .filter((it) => typeof it?.name === "string" && typeof it.arguments === "string");

/**
 * Any producer can write to an output topic, so a value there may be anything.
 * @param {Result} result
 */
function isSound({ text, label, finish_reason, embedding = [] }) {
  return (
    Array.isArray(embedding) && [text, label, finish_reason].every((it) => it === undefined || typeof it === "string")
  );
}

/**
 * A result in a line: its answer, and what was asked. Its JSON would show only ids in so little room.
 * @param {LogRecord} record
 */
export function gist(record) {
  const isResult = header(record, "fatwood.id") && !failureOf(record).kind;
  /** @type {Result | undefined} */
  const result = isResult ? parse(record.value?.text) : undefined;
  if (typeof result?.text === "string") {
    const parts = [result.text, ...callsOf(result).map((it) => `${it.name}(${it.arguments})`)];
    return h("span.gist", parts.filter(Boolean).join(" ").slice(0, GIST_CHARACTERS));
  }
  const word = Array.isArray(result?.embedding) ? `${count(result.embedding.length)} dimensions` : result?.label;
  const asked = result?.request?.input;
  return (
    typeof word === "string" && h("span.gist", tag(word), typeof asked === "string" && asked.slice(0, GIST_CHARACTERS))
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
