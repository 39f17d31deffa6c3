// One replay or shadow, with its report. That takes a scan of its topic, so it is made only when asked for.

import { api, messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { comparison } from "../learning/comparison.js";
import { Rating } from "../learning/rating.js";
import { stateOf, titleOf } from "../learning/reruns.js";
import { card, facts, heading, link, loading, missing, problem } from "../parts/blocks.js";
import { Poll } from "../state/poll.js";
import { clock } from "../text/format.js";

/** @import { Replay, Report, Shadow } from "../api/learning.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function reportView({ name, query }, signal) {
  const [replay, shadow] = [query.get("replay"), query.get("shadow")];
  /** @type {Map<string, Rating>} */
  const ratings = new Map();
  /** @param {string} id */
  const ratingOf = (id) => {
    const rating = ratings.get(id) ?? new Rating(id, (it) => it.name === name);
    ratings.set(id, rating);
    return rating;
  };
  /** @type {Report | undefined} */
  let report;
  let [error, isBusy, madeAt, madeIn] = ["", false, 0, ""];
  /** @param {Replay | Shadow} rerun */
  const make = async (rerun) => {
    if (isBusy) return;
    [isBusy, madeIn] = [true, phaseOf(rerun)];
    redraw();
    try {
      report = await ("id" in rerun
        ? api.replayReport(name, rerun.id, signal)
        : api.shadowReport(name, rerun.model, signal));
      [error, madeAt] = ["", Date.now()];
    } catch (cause) {
      error = messageOf(cause);
    }
    isBusy = false;
    redraw();
  };
  const sought = new Poll(async () => {
    const { replays, shadows } = await api.reruns(name, signal);
    const rerun = replays.find((it) => String(it.id) === replay) ?? shadows.find((it) => it.model === shadow);
    // At first, and once more when a replay ends.
    if (rerun && phaseOf(rerun) !== madeIn) make(rerun);
    return { rerun };
  }, signal);

  return () => {
    if (!sought.value) return problem(sought.error) || loading();
    const { rerun } = sought.value;
    if (!rerun) return missing(replay ? "replay" : "shadow", "pipelines");
    const again = h("button.button", { "aria-disabled": isBusy, onclick: () => make(rerun) }, "Refresh");
    const time = report && h("small", `As of ${clock(madeAt)}`);
    return [
      heading([titleOf(rerun), stateOf(rerun)], ["Of ", link("learning", name)], time, again),
      problem(error || sought.error || rerun.trouble || ""),
      report ? comparison(report, ratingOf) : !error && loading(),
      card("Terms", null, terms(rerun)),
    ];
  };
}

/** @param {Replay | Shadow} rerun */
const phaseOf = (rerun) => ("id" in rerun ? rerun.state : "running");

/** @param {Shadow & Partial<Replay>} rerun */
const terms = ({ model, from_ms, to_ms, prompt, system, judge, output, dead_letter }) =>
  facts([
    ["Model", model],
    ["From", from_ms ? clock(from_ms) : null],
    ["To", to_ms ? clock(to_ms) : null],
    ["Prompt", prompt && h("code", prompt)],
    ["System message", system === "" ? "Taken out" : system],
    ["Judge", judge && `${judge.model}: ${judge.label}`],
    ["Answers", link("topics", output)],
    ["Dead letters", link("topics", dead_letter)],
  ]);
