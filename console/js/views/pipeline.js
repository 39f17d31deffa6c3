// One pipeline: how it is doing, a box to try it, and its dead letters.

import { api, messageOf } from "../api/client.js";
import { contextCards } from "../context/sources.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { feedbackCard } from "../learning/feedback.js";
import { aidesCard, linkedPurpose } from "../parts/aides.js";
import { badge, card, causeOf, facts, heading, link, missing, problem, tag } from "../parts/blocks.js";
import { DeadLetterList, Redrive } from "../parts/dead-letter-list.js";
import { pipelineDoors } from "../parts/doors.js";
import { Gauges } from "../parts/gauges.js";
import { icon } from "../parts/icons.js";
import { serviceLevels } from "../parts/service.js";
import { table } from "../parts/table.js";
import { Trial } from "../parts/trial.js";
import { href } from "../route.js";
import { named } from "../state/watch.js";
import { aidesOf, mayLearn, outputsOf } from "../state/wiring.js";
import { count } from "../text/format.js";

/** @import { Model, Pipeline } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function pipelineView({ name }, signal) {
  const [gauges, trial] = [new Gauges(), new Trial(name, signal)];
  const letters = new DeadLetterList((status) => status.pipelines.filter((it) => it.name === name), signal);
  const [redrive, feedback] = [new Redrive(), feedbackCard(name, signal)];
  let error = "";
  /** @param {"pause" | "resume"} order */
  const give = async (order) => {
    error = await api.order(name, order).then(() => "", messageOf);
    redraw();
  };
  return (status) => {
    const pipeline = named(status.pipelines, name);
    if (!pipeline) return missing("pipeline", "pipelines");
    const { state, input, dead_letter, aide } = pipeline;
    const model = pipeline.model ? named(status.models, pipeline.model) : undefined;
    const { tiles, charts } = gauges.draw([pipeline]);
    const route = h(
      "span.route",
      link("topics", input),
      icon("arrow"),
      pipeline.model && [tag(pipeline.model), icon("arrow")],
      outputsOf(pipeline).map((output) => link("topics", output)),
    );
    const isPaused = state === "paused";
    const onclick = () => give(isPaused ? "resume" : "pause");
    const toggle = h("button.button", { onclick }, isPaused ? [icon("play"), "Resume"] : [icon("pause"), "Pause"]);
    const learning =
      mayLearn(pipeline) && h("a.button", { href: href("learning", name) }, icon("learning"), "Learning");
    const maySend = !aide && (status.visitor.admin || named(status.topics, input)?.writable);
    return [
      heading([name, badge(state)], route, aide && linkedPurpose(aide), status.visitor.admin && [learning, toggle]),
      problem(error || causeOf(pipeline)),
      tiles,
      maySend && trial.draw(pipeline, model?.task),
      maySend && card("Call it", null, pipelineDoors(pipeline, model?.task, status)),
      feedback(status),
      charts,
      contextCards(pipeline, status),
      serviceLevels(pipeline),
      aidesCard(aidesOf(name, status.pipelines)),
      !aide && steps(pipeline),
      schema(pipeline),
      card(
        "Dead letters",
        h("a", { href: href("topics", dead_letter) }, `Browse ${dead_letter}`),
        redrive.draw(pipeline, status.visitor.admin && aide?.role !== "embed"),
        letters.draw(),
      ),
      h("div.pair", card("Runners", null, runners(pipeline)), card("Definition", null, definition(pipeline, model))),
    ];
  };
}

/**
 * What it does to a record besides asking its model, in that order.
 * @param {Pipeline} pipeline
 */
function steps({ filter, guards, value, reject, routes }) {
  /** @type {(step: string, rule: string | null, fate: Child) => { step: string, rule: string, fate: Child }[]} */
  const row = (step, rule, fate) => (rule ? [{ step, rule, fate }] : []);
  /** @param {string} side */
  const guarding = (side) =>
    guards
      .filter((it) => it.check.includes(side))
      .flatMap((it) => row(`Guard the ${side}`, `${it.model}: ${it.label} > ${it.above}`, "Dead letters"));
  const rows = [
    ...row("Keep", filter, "Others are dropped"),
    ...guarding("input"),
    ...row("Make", value, null),
    ...guarding("output"),
    ...row("Reject", reject, "Dead letters"),
    ...routes.flatMap((it) => row("Route", it.when ?? "…", link("topics", it.output))),
  ];
  /** @type {import("../parts/table.js").Column<(typeof rows)[number]>[]} */
  const columns = [
    { title: "Step", cell: (it) => it.step },
    { title: "Rule", cell: (it) => h("span.wrapping", h("code", it.rule)) },
    { title: "Then", cell: (it) => it.fate },
  ];
  return (
    rows.length > 0 &&
    card(
      "Steps",
      null,
      table(rows, (it) => rows.indexOf(it), columns),
    )
  );
}

/** @param {Pipeline} pipeline */
function schema({ output_schema }) {
  const text = h("pre.value", { tabindex: 0 }, JSON.stringify(output_schema, null, 2));
  const folded = h("details.folded", h("summary", "Every result's JSON fits this"), text);
  return output_schema && card("Output schema", null, folded);
}

/** @param {Pipeline} pipeline */
function runners({ runners }) {
  if (runners.length === 0) return h("p.note", "No node is working on it.");
  return table(runners, (it) => it.node, [
    { title: "Node", cell: (it) => `Node ${it.node}` },
    { title: "Input partitions", cell: (it) => h("span.wrapping", it.partitions.join(", ")) },
  ]);
}

/**
 * @param {Pipeline} pipeline
 * @param {Model | undefined} model
 */
const definition = ({ name, format, dropped, token_output }, model) =>
  facts([
    ["Format", format],
    ["Task", model?.task],
    ["Group", `fatwood.${name}`],
    ["Dropped", count(dropped)],
    ["Tokens go to", token_output && link("topics", token_output)],
    ["Model", model?.source],
  ]);
