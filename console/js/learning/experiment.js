// How the versions that answer compare: their scores with intervals, and the measures that the rules go by.

import { h } from "../dom/sketch.js";
import { badge, card, facts, meter, problem, toneOf } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { count, decimal, duration, percent, plural, short, signed } from "../text/format.js";
import { versionName } from "./versions.js";

/** @import { Arm, Experiment, Gain, Interval } from "../api/learning.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @typedef {{ ticks: number[], format: (value: number) => string }} Ruler */

/** @type {Ruler} */
const SCORES = { ticks: [0, 0.25, 0.5, 0.75, 1], format: decimal };
/** @type {Ruler} */
const GAINS = { ticks: [-1, -0.5, 0, 0.5, 1], format: signed };

/**
 * @param {Experiment} experiment
 * @param {string} error
 */
export function experimentCard({ arms, promote, rollback_when: rules, min_samples, current }, error) {
  const [live, ...candidates] = arms;
  // Without feedback, variants or a rollout, outcomes do not say whose they are.
  if (candidates.length + rules.length + live.outcomes + live.scores === 0) return null;
  const ruleList = rules.map((it) => h("code.tag", it));
  const terms = facts([
    ["Promotion", promote === "auto" ? "When a candidate wins" : "By hand"],
    ["Rolled back when", rules.length > 0 && h("span.route", ruleList)],
    ["A rule waits for", rules.length > 0 && plural(min_samples, "sample")],
  ]);
  const scores = arms.map((it) =>
    row(it, it.interval, SCORES, toneOf(it.standing), plural(it.interval?.samples ?? 0, "sample")),
  );
  const gains = candidates.map((it) => row(it, it.gain, GAINS, leaning(it.gain), it.gain && evidence(it.gain)));
  return card(
    "Experiment",
    h("small", current ? "Each end of an interval holds with 95% confidence" : "Older feedback is still being read"),
    problem(error),
    terms,
    candidates.length === 0
      ? h("p.note", "There is no candidate to compare with the live version.")
      : [forest("Mean score", SCORES, scores), forest(`Gain over v${live.variant}`, GAINS, gains)],
    measures(arms),
  );
}

/** @param {Gain | null} gain */
function leaning(gain) {
  if (gain && gain.evidence >= gain.needed) return "good";
  return gain && gain.high < 0 ? "bad" : "idle";
}

/**
 * Evidence multiplies, so the meter goes by its logarithm.
 * @param {Gain} gain
 */
function evidence(gain) {
  const [{ evidence, needed }, tone] = [gain, leaning(gain)];
  if (tone !== "idle") return badge(tone === "good" ? "better" : "worse", tone);
  return [`Evidence ${short(evidence)} of ${short(needed)}`, meter(Math.log(Math.max(evidence, 1)) / Math.log(needed))];
}

/** @type {(value: number, ruler: Ruler) => number} */
const place = (value, { ticks: [least] }) => Math.min(Math.max((value - least) / (1 - least), 0), 1) * 100;

/** @type {(title: string, ruler: Ruler, rows: Child) => Child} */
function forest(title, ruler, rows) {
  const ticks = ruler.ticks.map((it) => h("span", { style: { left: `${place(it, ruler)}%` } }, ruler.format(it)));
  return h(
    "section.forest",
    { "aria-label": title },
    h("div.arm", h("h3", title), h("div.ruler", { "aria-hidden": true }, ticks)),
    h("ol", rows),
  );
}

/** @type {(arm: Arm, interval: Interval | null, ruler: Ruler, tone: string, note: Child) => Child} */
function row(arm, interval, ruler, tone, note) {
  const { format, ticks } = ruler;
  const left = (/** @type {number} */ value) => `${place(value, ruler)}%`;
  const track = h(
    "div.span",
    { "aria-hidden": true, "data-tone": tone },
    ticks.map((it) => h("i", { "data-zero": it === 0, style: { left: left(it) } })),
    interval && [
      h("span.bar", { style: { left: left(interval.low), right: `${100 - place(interval.high, ruler)}%` } }),
      h("span.dot", { style: { left: left(interval.mean) } }),
    ],
  );
  const figures = interval
    ? [h("b", format(interval.mean)), ` (${format(interval.low)} to ${format(interval.high)})`]
    : h("span.absent", "No scores yet");
  return h("li.arm", { key: arm.variant }, versionName(arm), track, h("span.figures", figures), h("small", note));
}

/** @param {Arm[]} arms */
const measures = (arms) =>
  table(arms, (it) => it.variant, [
    { title: "Lately", cell: (it) => [versionName(it), it.on_trial && h("small.under", "The rules apply")] },
    { title: "Share", numeric: true, cell: (it) => percent(it.share) },
    { title: "Outcomes", minor: true, numeric: true, cell: (it) => count(it.outcomes) },
    { title: "Errors", numeric: true, cell: (it) => percent(it.error_rate) },
    { title: "Guard hits", minor: true, numeric: true, cell: (it) => percent(it.guard_rate) },
    { title: "p50", minor: true, numeric: true, cell: (it) => duration(it.p50_ms) },
    { title: "p95", minor: true, numeric: true, cell: (it) => duration(it.p95_ms) },
    { title: "Scores", minor: true, numeric: true, cell: (it) => count(it.scores) },
    { title: "Score", numeric: true, cell: (it) => decimal(it.score) },
  ]);
