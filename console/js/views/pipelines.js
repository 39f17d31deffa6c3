// All pipelines, in a table.

import { h } from "../dom/sketch.js";
import { inFamilies, purpose } from "../parts/aides.js";
import { badge, causeOf, command, empty, heading, link } from "../parts/blocks.js";
import { sparkline } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import { waiting } from "../parts/service.js";
import { Filter, table } from "../parts/table.js";
import { past, present } from "../state/history.js";
import { named } from "../state/watch.js";
import { namesOf, outputsOf } from "../state/wiring.js";
import { count, duration, rate } from "../text/format.js";

/** @import { Pipeline, Status } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @param {Status} status */
export const noPipelines = ({ visitor }) =>
  !visitor.admin
    ? empty(
        "lock",
        "No pipelines to show",
        "A pipeline shows to users who may see its input, its output and its dead letters.",
      )
    : empty(
        "pipelines",
        "No pipelines yet",
        [
          "A pipeline answers each record of a topic with a model. Declare one in a manifest and apply it, or start a node with ",
          h("code", "fatwood demo"),
          " to see two at work.",
        ],
        command("fatwood apply manifest.toml"),
      );

/** @type {View} */
export function pipelinesView() {
  const filter = new Filter();
  return (status) => {
    const { pipelines } = status;
    const shown = inFamilies(pipelines).filter((it) => filter.admits(...namesOf(it)));
    return [
      heading(
        "Pipelines",
        "Each gives every record of its input exactly one outcome.",
        filter.draw("Filter pipelines"),
      ),
      h("div.card", pipelines.length ? pipelineTable(shown, status) : noPipelines(status)),
    ];
  };
}

/** @param {Pipeline} pipeline */
const nameOf = ({ name, aide }) =>
  aide ? h("div.aide", link("pipelines", name), h("small.under", purpose(aide))) : h("b", link("pipelines", name));

/**
 * @param {Pipeline[]} pipelines
 * @param {Status} status
 */
const pipelineTable = (pipelines, status) =>
  table(pipelines, (it) => it.name, [
    { title: "Pipeline", cell: nameOf },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    {
      title: "Topics",
      minor: true,
      cell: (it) =>
        h(
          "span.route",
          link("topics", it.input),
          icon("arrow"),
          outputsOf(it).map((name) => link("topics", name)),
        ),
    },
    { title: "Model", minor: true, cell: (it) => it.model ?? "None" },
    { title: "Trend", minor: true, cell: (it) => sparkline(past([it]), (point) => point.results) },
    { title: "Results", numeric: true, cell: (it) => rate(present([it]).results) },
    { title: "p95", minor: true, numeric: true, cell: (it) => duration(it.recent.latency_ms?.p95) },
    { title: "Waiting", minor: true, numeric: true, cell: (it) => count(waiting(it.service.queue)) },
    { title: "Lag", numeric: true, cell: (it) => count(it.lag) },
    {
      title: "Dead letters",
      minor: true,
      numeric: true,
      cell: (it) => count(named(status.topics, it.dead_letter)?.records),
    },
  ]);
