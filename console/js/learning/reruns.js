// A pipeline's replays and shadows, each with a link to its report.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { badge, card, command, empty, link, meter } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { href } from "../route.js";
import { clock, percent } from "../text/format.js";

/** @import { Replay, Reruns, Shadow } from "../api/learning.js" */
/** @import { Order, Orders } from "../parts/orders.js" */

const TITLE = "Replays and shadows";

/** @param {Replay | Shadow} rerun */
export const titleOf = (rerun) => ("id" in rerun ? `Replay ${rerun.id}` : `Shadow ${rerun.model}`);

/** @param {Replay | Shadow} rerun */
export function stateOf(rerun) {
  if (rerun.trouble) return badge("stalled", "warn");
  if (!("id" in rerun)) return badge("running");
  const share = rerun.state === "running" && rerun.done !== null && rerun.done / Math.max(rerun.total, 1);
  return h("span.route", badge(rerun.state), share !== false && [meter(share), h("small.minor", percent(share))]);
}

/**
 * @param {string} pipeline
 * @param {Reruns} reruns
 * @param {Orders} orders
 */
export function rerunsCard(pipeline, { replays, shadows }, orders) {
  /** @type {(Replay | Shadow)[]} */
  const rows = [...shadows, ...replays.toReversed()];
  if (rows.length === 0) {
    const advice = "A replay asks the retained requests of another model, and compares the answers.";
    return card(TITLE, null, empty("play", "None yet", advice, command(`fatwood replay ${pipeline} --model MODEL`)));
  }
  /** @param {Replay | Shadow} it */
  const report = (it) => href("learning", pipeline, "id" in it ? { replay: String(it.id) } : { shadow: it.model });
  /** @param {Replay | Shadow} it */
  const cancel = (it) =>
    "id" in it &&
    it.state === "running" &&
    orders.button("Cancel", cancellation(pipeline, it), `Cancel replay ${it.id}`);
  const list = table(rows, titleOf, [
    { title: "Report", cell: (it) => h("a.button", { href: report(it) }, titleOf(it)) },
    { title: "State", cell: (it) => [stateOf(it), h("small.cause-note", it.trouble)] },
    { title: "Model", minor: true, cell: (it) => it.model },
    { title: "Started", minor: true, cell: (it) => "id" in it && clock(it.started_ms) },
    { title: "Answers", minor: true, cell: (it) => link("topics", it.output) },
    { title: "", numeric: true, cell: cancel },
  ]);
  return card(TITLE, null, list);
}

/** @type {(pipeline: string, replay: Replay) => Order} */
const cancellation = (pipeline, { id }) => ({
  question: `Cancel replay ${id} of ${pipeline}?`,
  effect: "What it has written stays, and so does its report.",
  verb: "Cancel the replay",
  give: async () => `Replay ${id} is ${(await api.cancelReplay(pipeline, id)).state}.`,
});
