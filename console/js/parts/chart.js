// Line charts over time. Lines are stretched SVG and labels are HTML, so a chart fits any width unmeasured.

import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { GAP_MS } from "../state/history.js";
import { clock, instant } from "../text/format.js";

/** @import { Child } from "../dom/sketch.js" */
/** @import { Point } from "../state/history.js" */
/** @typedef {(point: Point) => number | undefined} Measure */
/** @typedef {{ name: string, colour: string, of: Measure, filled?: boolean }} Series */
/** @typedef {ReturnType<typeof scaleOf>} Scale */

const MINUTE_MS = 60_000;
const TICKS_MS = [0.25, 0.5, 1, 2].map((minutes) => minutes * MINUTE_MS);
const CANVAS = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

/**
 * Maps times and values to percentages of the plot, and picks round ticks.
 * @param {Point[]} points
 * @param {Measure[]} measures
 */
function scaleOf(points, measures) {
  const end = points.at(-1)?.time ?? 0;
  // A young node's few minutes fill the chart.
  const span = Math.max(end - (points[0]?.time ?? end), MINUTE_MS);
  const highest = Math.max(0, ...points.flatMap((point) => measures.map((of) => of(point) ?? 0))) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(highest / 4));
  const step = magnitude * ([1, 2, 5].find((it) => 4 * it * magnitude >= highest) ?? 10);
  const steps = Math.ceil(highest / step);
  const tickMs = TICKS_MS.find((it) => span <= 4.5 * it) ?? 3 * MINUTE_MS;
  const ticks = Math.floor(end / tickMs) - Math.floor((end - span) / tickMs);
  return {
    x: (/** @type {number} */ time) => 100 - ((end - time) / span) * 100,
    y: (/** @type {number} */ value) => 100 - (value / (steps * step)) * 100,
    values: Array.from({ length: steps + 1 }, (_, index) => index * step),
    times: Array.from({ length: ticks }, (_, index) => (Math.floor(end / tickMs) - index) * tickMs),
    tickMs,
  };
}

/**
 * A line breaks where nothing is known.
 * @param {Point[]} points
 * @param {Omit<Series, "name">} series
 * @param {Scale} scale
 */
function trace(points, { of, colour, filled }, { x, y }) {
  /** @type {string[][][]} */
  const runs = [];
  let previous = -Infinity;
  for (const point of points) {
    const value = of(point);
    if (value === undefined) continue;
    if (point.time - previous > GAP_MS) runs.push([]);
    runs.at(-1)?.push([x(point.time).toFixed(2), y(value).toFixed(2)]);
    previous = point.time;
  }
  const line = runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
  const area = runs.map((run) => `M${run[0][0]},100L${run.join(" ")}V100Z`).join("");
  return h("g", { "data-colour": colour }, filled && h("path.area", { d: area }), h("path.line", { d: line }));
}

/** @type {(points: Point[], of: Measure, colour?: string) => Child} */
export const sparkline = (points, of, colour = "ember") =>
  h("svg.sparkline", CANVAS, trace(points, { of, colour, filled: true }, scaleOf(points, [of])));

export class Chart {
  /** @type {number | null} The time that is being read off. */
  #cursor = null;

  /**
   * @param {string} label
   * @param {Series[]} series
   * @param {(value: number | undefined) => string} format
   */
  constructor(label, series, format) {
    this.label = label;
    this.series = series;
    this.format = format;
  }

  /** @param {Point[]} points */
  draw(points) {
    const { series, format } = this;
    const scale = scaleOf(
      points,
      series.map(({ of }) => of),
    );
    const cursor = this.#cursor;
    const chosen = cursor === null ? undefined : nearest(points, (point) => point.time - cursor);
    const isBlank = points.every((point) => series.every(({ of }) => of(point) === undefined));
    const plot = h(
      "div.plot",
      { tabindex: 0, role: "img", "aria-label": this.label, ...this.#listeners(points, scale, chosen) },
      scale.values.map((value) =>
        h("div.rule", { style: { top: `${scale.y(value)}%` } }, !isBlank && h("span", format(value))),
      ),
      scale.times.map((time) => h("span.tick", { style: { left: `${scale.x(time)}%` } }, tickLabel(time, scale))),
      h(
        "svg",
        CANVAS,
        series.map((it) => trace(points, it, scale)),
      ),
      isBlank && h("p.blank", "No answers lately"),
      chosen && this.#readout(chosen, scale),
    );
    return h("div.chart", h("div.legend", this.#values(points.at(-1))), plot);
  }

  /** @param {Point | undefined} point */
  #values(point) {
    return this.series.map(({ name, colour, of }) =>
      h("span.series", { "data-colour": colour }, `${name} `, h("b", this.format(point && of(point)))),
    );
  }

  /**
   * @param {Point} point
   * @param {Scale} scale
   */
  #readout(point, { x, y }) {
    const marks = this.series.map(({ colour, of }) => {
      const value = of(point);
      return value !== undefined && h("i", { "data-colour": colour, style: { top: `${y(value)}%` } });
    });
    const readout = h(
      "div.readout",
      { role: "status" },
      h("time", { datetime: instant(point.time) }, clock(point.time)),
      this.#values(point),
    );
    return h(
      "div.cursor",
      { style: { left: `${x(point.time)}%` }, "data-flipped": x(point.time) > 55 },
      marks,
      readout,
    );
  }

  /**
   * @param {Point[]} points
   * @param {Scale} scale
   * @param {Point | undefined} chosen
   */
  #listeners(points, scale, chosen) {
    /** @param {Point | undefined} point */
    const choose = (point) => {
      this.#cursor = point?.time ?? null;
      redraw();
    };
    return {
      /** @param {PointerEvent & { currentTarget: Element }} event */
      onpointermove: ({ clientX, currentTarget }) => {
        const { left, width } = currentTarget.getBoundingClientRect();
        choose(nearest(points, (point) => scale.x(point.time) - ((clientX - left) / width) * 100));
      },
      /** @param {KeyboardEvent} event */
      onkeydown: ({ key }) => {
        const index = chosen ? points.indexOf(chosen) : points.length;
        if (key === "ArrowLeft") choose(points[index - 1] ?? chosen);
        if (key === "ArrowRight") choose(points[index + 1] ?? points.at(-1));
        if (key === "Escape") choose(undefined);
      },
      onpointerleave: () => choose(undefined),
      onblur: () => choose(undefined),
    };
  }
}

/** @type {(time: number, scale: Scale) => string} */
const tickLabel = (time, { tickMs }) => (tickMs < MINUTE_MS ? clock(time) : clock(time).replace(/(:\d\d):00$/, "$1"));

/** @type {(points: Point[], distance: (point: Point) => number) => Point | undefined} */
const nearest = (points, distance) => points.toSorted((a, b) => Math.abs(distance(a)) - Math.abs(distance(b)))[0];
