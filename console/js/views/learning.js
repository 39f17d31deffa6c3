// For admins: how each pipeline with a model learns, from its feedback to its versions.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { experimentCard } from "../learning/experiment.js";
import { feedbackCard } from "../learning/feedback.js";
import { rerunsCard } from "../learning/reruns.js";
import { Runs } from "../learning/runs.js";
import { versionsCard } from "../learning/versions.js";
import { badge, barred, card, empty, heading, link, loading, missing, problem, prose } from "../parts/blocks.js";
import { Orders } from "../parts/orders.js";
import { Filter, table } from "../parts/table.js";
import { href } from "../route.js";
import { Poll } from "../state/poll.js";
import { named } from "../state/watch.js";
import { aidesOf, mayLearn, namesOf } from "../state/wiring.js";
import { count } from "../text/format.js";
import { reportView } from "./report.js";

/** @import { Pipeline, Status } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @import { View } from "../route.js" */

const LEAD = "Feedback, tuning runs, versions, experiments and replays.";

const notForThisUser = () => [heading("Learning", LEAD), h("div.card", barred("an admin"))];

/** @type {View} */
export function learnersView() {
  const filter = new Filter();
  return ({ pipelines, visitor }) => {
    if (!visitor.admin) return notForThisUser();
    const all = pipelines.filter(mayLearn);
    const shown = all.filter((it) => filter.admits(...namesOf(it)));
    /** @type {(role: string) => (pipeline: Pipeline) => Child} An aide reads one topic, so several may share a job. */
    const jobs = (role) => (pipeline) => {
      const aides = aidesOf(pipeline.name, pipelines).filter((it) => it.aide?.role === role);
      return count(new Set(aides.map((it) => `${it.model} ${it.output}`)).size);
    };
    const list = table(shown, (it) => it.name, [
      { title: "Pipeline", cell: (it) => h("b", link("learning", it.name)) },
      { title: "State", minor: true, cell: (it) => badge(it.state) },
      { title: "Live model", cell: (it) => it.model },
      { title: "Feedback", cell: (it) => (it.feedback ? link("topics", it.feedback) : h("span.absent", "None")) },
      { title: "Shadows", minor: true, numeric: true, cell: jobs("shadow") },
      { title: "Replays running", minor: true, numeric: true, cell: jobs("replay") },
    ]);
    const advice = prose("A pipeline with a `model` has versions, and one with a `feedback` topic can be tuned.");
    return [
      heading("Learning", LEAD, filter.draw("Filter pipelines")),
      h("div.card", all.length ? list : empty("learning", "No pipeline has a model", advice)),
    ];
  };
}

/**
 * The view within is opened only once its calls will be answered, and ends when they no longer would.
 * @type {View}
 */
export function learnerView(route, signal) {
  const view = route.query.has("replay") || route.query.has("shadow") ? reportView : loopView;
  /** @type {{ draw: ReturnType<View>, closing: AbortController } | null} */
  let opened = null;
  return (status) => {
    const pipeline = named(status.pipelines, route.name);
    if (!(status.visitor.admin && pipeline && mayLearn(pipeline))) {
      opened?.closing.abort();
      opened = null;
      return status.visitor.admin ? missing("pipeline with a model", "pipelines") : notForThisUser();
    }
    if (!opened) {
      const closing = new AbortController();
      opened = { closing, draw: view(route, AbortSignal.any([signal, closing.signal])) };
    }
    return opened.draw(status);
  };
}

/** @type {View} */
function loopView({ name }, signal) {
  const versions = new Poll(() => api.versions(name, signal), signal);
  const experiment = new Poll(() => api.experiment(name, signal), signal);
  const runs = new Poll(() => api.runs(name, signal), signal);
  const reruns = new Poll(() => api.reruns(name, signal), signal);
  const orders = new Orders(() => {
    // It may have much feedback to read, so it is not waited for.
    experiment.refresh();
    return Promise.all([versions, runs, reruns].map((it) => it.refresh()));
  });
  const [feedback, tuning] = [feedbackCard(name, signal), new Runs()];
  return (/** @type {Status} */ status) => {
    const pipeline = named(status.pipelines, name);
    const way = h("a.button", { href: href("pipelines", name) }, "The pipeline");
    return [
      heading([name, pipeline && badge(pipeline.state)], LEAD, way),
      problem(versions.error || runs.error || reruns.error),
      feedback(status),
      versions.value ? versionsCard(name, versions.value, orders) : !versions.error && loading(),
      experiment.value
        ? experimentCard(experiment.value, experiment.error)
        : experiment.error && card("Experiment", null, problem(experiment.error)),
      runs.value && pipeline && tuning.draw(pipeline, runs.value.runs, orders),
      reruns.value && rerunsCard(name, reruns.value, orders),
      orders.draw(),
    ];
  };
}
