// A pipeline's tuning runs, and the curve and marks of one of them.

import { api } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { badge, card, command, empty, facts, link, meter, problem, prose } from "../parts/blocks.js";
import { Chart, roundStep } from "../parts/chart.js";
import { table } from "../parts/table.js";
import { clock, count, percent, plural, precise, rate } from "../text/format.js";

/** @import { Loss, Marks, Run, RunReport } from "../api/learning.js" */
/** @import { Pipeline } from "../api/shapes.js" */
/** @import { Axis } from "../parts/chart.js" */
/** @import { Order, Orders } from "../parts/orders.js" */

export class Runs {
  /** @type {number | null} Until one is chosen, the latest is shown. */
  #chosen = null;
  /** Of the run that is shown, so that its curve grows towards the end of the chart. */
  #steps = 1;
  #chart = new Chart(
    "Training loss by step",
    [{ name: "Training loss", colour: "ember", of: (it) => it.loss, filled: true }],
    precise,
    bySteps(() => this.#steps),
  );

  /**
   * @param {Pipeline} pipeline
   * @param {Run[]} runs Oldest first.
   * @param {Orders} orders
   */
  draw({ name, feedback }, runs, orders) {
    const open = runs.find((it) => it.state === "queued" || it.state === "running");
    const action = open
      ? orders.button("Cancel", cancellation(name, open), `Cancel run ${open.number}`)
      : feedback && orders.button("Tune", this.#start(name));
    const shown = runs.find((it) => it.number === this.#chosen) ?? runs.at(-1);
    if (shown) return card("Tuning", action, this.#detail(shown), this.#list(runs.toReversed(), shown));
    const advice = feedback
      ? "A run learns from the feedback, and becomes a candidate if it is better."
      : prose("A run learns from feedback, so give the pipeline a `feedback` key first.");
    return card("Tuning", action, empty("learning", "No runs yet", advice, command(`fatwood tune ${name}`)));
  }

  /** @type {(pipeline: string) => Order} */
  #start = (pipeline) => ({
    question: `Tune ${pipeline}?`,
    effect:
      "A node trains on the feedback so far. A better result becomes a candidate, which answers a share of the records if the pipeline has a rollout.",
    verb: "Start a run",
    give: async () => {
      const { run } = await api.tune(pipeline);
      this.#chosen = null;
      return `Run ${run} is queued.`;
    },
  });

  /** @param {Run} run */
  #detail(run) {
    const { number, syllabus, worker, report, error } = run;
    const progress = report ?? run.progress;
    this.#steps = Math.max(progress?.steps ?? 1, 1);
    const steps = progress && `${count(progress.steps_done)} of ${count(progress.steps)}`;
    return h(
      "div.run",
      { role: "group", "aria-label": `Run ${number}` },
      facts([
        [`Run ${number}`, verdict(run)],
        ["Method", syllabus?.method],
        ["Begins with", syllabus && `v${syllabus.parent}`],
        ["On", worker !== undefined && `Node ${worker}`],
        ["Steps", progress && h("span.route", steps, !report && meter(progress.steps_done / this.#steps))],
        ["Tokens", progress && rate(progress.tokens_per_second)],
        ["Examples", report && count(report.examples)],
        ["Skipped", report && report.skipped > 0 && count(report.skipped)],
        ["Learnt from", report && link("topics", report.topic)],
      ]),
      problem(error),
      progress && h("div.results", this.#chart.draw(progress.curve), report && marks(report)),
    );
  }

  /**
   * @param {Run[]} runs
   * @param {Run} shown
   */
  #list(runs, shown) {
    /** @param {Run} run */
    const chooser = ({ number }) => {
      const onclick = () => {
        this.#chosen = number;
        redraw();
      };
      return h("button.button", { "aria-pressed": number === shown.number, onclick }, `Run ${number}`);
    };
    return (
      runs.length > 1 &&
      table(runs, (it) => it.number, [
        { title: "Run", cell: chooser },
        { title: "State", cell: verdict },
        { title: "Since", minor: true, cell: (it) => clock(it.since_ms) },
        { title: "Method", minor: true, cell: (it) => it.syllabus?.method },
        { title: "Examples", minor: true, numeric: true, cell: (it) => count(it.report?.examples) },
        { title: "Held-out loss, live", minor: true, numeric: true, cell: (it) => precise(it.report?.live.loss) },
        { title: "Tuned", minor: true, numeric: true, cell: (it) => precise(it.report?.tuned.loss) },
      ])
    );
  }
}

/** @type {(pipeline: string, run: Run) => Order} */
const cancellation = (pipeline, { number }) => ({
  question: `Cancel run ${number} of ${pipeline}?`,
  effect: "What it has learnt so far is lost.",
  verb: "Cancel the run",
  give: async () => `Run ${(await api.cancelRun(pipeline)).run} is cancelled.`,
});

/** @param {Run} run */
function verdict({ state, candidate }) {
  if (state !== "done") return badge(state);
  return candidate ? h("span.route", badge("better", "good"), candidate) : badge("no better", "idle");
}

/** @param {RunReport} report */
function marks({ held_out, live, tuned }) {
  /** @type {[string, Marks][]} */
  const rows = Object.entries({ "Live then": live, Tuned: tuned });
  return table(rows, ([name]) => name, [
    { title: `On ${plural(held_out, "held-out example")}`, cell: ([name]) => name },
    { title: "Loss", numeric: true, cell: ([, it]) => precise(it.loss) },
    { title: "Right", numeric: true, cell: ([, it]) => percent(it.accuracy) },
  ]);
}

/** @type {(steps: () => number) => Axis<Loss>} */
const bySteps = (steps) => ({
  of: (point) => point.step,
  gap: Infinity,
  blank: "No steps yet",
  title: (point) => h("span", `Step ${count(point.step)}`),
  frame() {
    const [end, every] = [steps(), Math.max(roundStep(steps()), 1)];
    const ticks = Array.from({ length: Math.floor(end / every) + 1 }, (_, index) => index * every);
    return { start: 0, end, ticks, label: count };
  },
});
