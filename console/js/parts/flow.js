// The live picture of topics and pipelines. Boxes are links, and edges move with the records that cross them.

import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { present } from "../state/history.js";
import { named, topicRate } from "../state/watch.js";
import { count, duration, rate, sentence, short } from "../text/format.js";
import { purpose } from "./aides.js";
import { toneOf } from "./blocks.js";
import { FlowLayout } from "./flow-layout.js";
import { icon } from "./icons.js";

/** @import { Pipeline, Status } from "../api/shapes.js" */
/** @import { Box, Edge } from "./flow-layout.js" */

/** Across, these are units that stretch with the page. Down, everything is in pixels. */
const WIDTHS = { topic: 168, pipeline: 208, gap: 54 };
const STRETCH = { min: 0.84, max: 1.35 };
/** Where dead letters leave a pipeline, below its middle. */
const DEAD_PORT = 24;

/** @param {number} column Topics are in the even ones. */
const widthOf = (column) => (column % 2 ? WIDTHS.pipeline : WIDTHS.topic);
/** @param {number} column */
const leftOf = (column) =>
  Math.ceil(column / 2) * WIDTHS.topic + Math.floor(column / 2) * WIDTHS.pipeline + column * WIDTHS.gap;

/**
 * @param {Pipeline[]} pipelines
 * @param {Status} status
 */
export function flow(pipelines, status) {
  if (pipelines.length === 0) return h("p.note", "Nothing matches.");
  const { boxes, edges, columns, height } = new FlowLayout(pipelines);
  const width = leftOf(columns) - WIDTHS.gap;
  /** @param {Box} box */
  const place = (box) => ({
    left: `${(leftOf(box.column) / width) * 100}%`,
    width: `${(widthOf(box.column) / width) * 100}%`,
    top: `${box.y - box.height / 2}px`,
    height: `${box.height}px`,
  });
  const style = { height: `${height}px`, minWidth: `${width * STRETCH.min}px`, maxWidth: `${width * STRETCH.max}px` };
  const canvas = { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true };
  const links = boxes.map((box) => {
    const pipeline = box.kind === "pipeline" && named(pipelines, box.name);
    const props = { key: box.name, style: place(box), title: box.name };
    return pipeline ? pipelineBox(pipeline, props) : topicBox(box, status, props);
  });
  return h("div.flow", h("div.canvas", { style }, h("svg.edges", canvas, edges.map(edge)), links));
}

/**
 * @param {Pipeline} pipeline
 * @param {object} props
 */
function pipelineBox(pipeline, props) {
  const { name, state, model, lag, aide } = pipeline;
  const { results, latency } = present([pipeline]);
  const pace =
    state === "running"
      ? [h("b", rate(results)), latency && h("span", { title: "Median latency" }, duration(latency.p50))]
      : h("b.state", sentence(state));
  return h(
    "a.box.pipeline",
    {
      ...props,
      href: href("pipelines", name),
      "data-tone": toneOf(state),
      "data-busy": results > 0,
      "data-aide": Boolean(aide),
    },
    h("span.title", h("span.name", name), h("span.dot", { role: "img", "aria-label": state })),
    h(
      "span.model",
      icon(aide?.role === "embed" ? "indexes" : aide ? "learning" : "models"),
      h("span.name", aide ? purpose(aide) : (model ?? "No model")),
    ),
    h("span.figures", pace, h("span.end", `lag ${short(lag)}`)),
  );
}

/**
 * @param {Box} box
 * @param {Status} status
 * @param {object} props
 */
function topicBox({ kind, name }, status, props) {
  const topic = named(status.topics, name);
  const all = { ...props, href: href("topics", name) };
  if (kind === "dead") {
    const letters = h("b", count(topic?.records));
    return h(
      "a.box.dead",
      { ...all, "data-busy": Boolean(topic?.records) },
      icon("dead-letters"),
      h("span.name", name),
      letters,
    );
  }
  const records = topic?.offline ? h("span.end.state", "Offline") : h("span.end", `${short(topic?.records)} kept`);
  const mirrored = status.mirrors.flatMap((mirror) =>
    mirror.topics.filter((it) => it.topic === name).map((it) => ({ ...it, mirror: mirror.name })),
  );
  const marks = mirrored.map(({ mirror, direction, state, lag }) => {
    const title = `${sentence(direction)}ed by the mirror ${mirror}, lag ${short(lag)}`;
    return h("span.mirrored", { title, role: "img", "aria-label": title, "data-tone": toneOf(state) }, icon(direction));
  });
  return h(
    "a.box.topic",
    { ...all, "data-tone": topic?.offline ? "bad" : undefined },
    h("span.title", icon("topics"), h("span.name", name), marks),
    h("span.figures", h("b", rate(topicRate(name))), records),
  );
}

/** @param {Edge} edge */
function edge({ role, pipeline, from, to, lane }) {
  const { results, dead } = present([pipeline]);
  // Results are not counted by route, so each output goes by its own topic.
  const share = role === "output" && pipeline.routes.length > 0 ? Math.min(results, topicRate(to.name) ?? 0) : results;
  const perSecond = { input: results + dead, output: share, tokens: results, dead_letter: dead }[role];
  const [start, end] = [leftOf(from.column) + widthOf(from.column), leftOf(to.column)];
  /** @type {(x: number, fromY: number, toY: number) => string} */
  const bend = (x, fromY, toY) =>
    `C${x + WIDTHS.gap / 2},${fromY} ${x + WIDTHS.gap / 2},${toY} ${x + WIDTHS.gap},${toY}`;
  const y = role === "dead_letter" ? from.y + DEAD_PORT : from.y;
  const last = end - WIDTHS.gap;
  const way = last > start ? `${bend(start, y, lane)}H${last}${bend(last, lane, to.y)}` : bend(start, y, to.y);
  const d = `M${start},${y}${way}`;
  // A pace for each power of ten: a speed that followed every change of the rate would make the sparks jump.
  const pace = perSecond > 0 && 1 + [1, 10, 100].filter((it) => perSecond >= it).length;
  const props = { key: `${pipeline.name} ${role} ${to.name}`, "data-role": role, "data-pace": pace };
  return h("g.edge", props, h("path.track", { d }), pace && h("path.sparks", { d }));
}
