// What has become of a pipeline's feedback.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { card, facts, link, loading, problem } from "../parts/blocks.js";
import { href } from "../route.js";
import { Poll } from "../state/poll.js";
import { aidesOf } from "../state/wiring.js";
import { count } from "../text/format.js";

/** @import { FeedbackCounts } from "../api/learning.js" */
/** @import { Status } from "../api/shapes.js" */

/**
 * Whoever sees the joiner may have its counts.
 * @type {(pipeline: string, status: Status) => boolean}
 */
const isCounted = (pipeline, { pipelines }) => aidesOf(pipeline, pipelines).some((it) => it.aide?.role === "join");

/**
 * @param {string} pipeline
 * @param {AbortSignal} signal
 */
export function feedbackCard(pipeline, signal) {
  const counts = new Poll((status) => isCounted(pipeline, status) && api.feedback(pipeline, signal), signal);
  return (/** @type {Status} */ status) => {
    const { value, error } = counts;
    if (!isCounted(pipeline, status)) return null;
    if (!value) return card("Feedback", null, problem(error) || loading());
    const letters = { href: href("topics", value.topics.dead_letter) };
    const way = value.unknown + value.malformed > 0 && h("a", letters, "See what was not joined");
    return card("Feedback", way, problem(error), figures(value));
  };
}

/** @param {FeedbackCounts} counts */
const figures = ({ joined, unknown, malformed, waiting, joiner, topics }) =>
  facts([
    ["Joined", h("b", count(joined))],
    ["Unknown ids", h("b", count(unknown))],
    ["Malformed", h("b", count(malformed))],
    ["Waiting", h("b", count(waiting))],
    ["Comes from", link("topics", topics.feedback)],
    ["Joined by", link("pipelines", joiner)],
    ["Goes to", link("topics", topics.judged)],
  ]);
