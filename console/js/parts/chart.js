// Line charts, over time or steps. Lines are stretched SVG and labels are HTML, so a chart fits any width unmeasured.

import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { GAP_MS } from "../state/history.js";
import { clock, instant } from "../text/format.js";

/** @import { Child } from "../dom/sketch.js" */
/** @import { Point } from "../state/history.js" */
/**
 * @template P
 * @typedef {(point: P) => number | undefined} Measure
 */
/**
 * @template P
 * @typedef {{ name: string, colour: string, of: Measure<P>, filled?: boolean }} Series
 */
/**
 * What runs across a chart. Points that are `gap` apart are not joined, and `blank` is said if there are none.
 * @template P
 * @typedef {object} Axis
 * @property {(point: P) => number} of
 * @property {number} gap
 * @property {string} blank
 * @property {(point: P) => Child} title
 * @property {(points: P[]) => { start: number, end: number, ticks: number[], label: (tick: number) => string }} frame
 */
/** @typedef {ReturnType<typeof scaleOf>} Scale */

const MINUTE_MS = 60_000;
const TICKS_MS = [0.25, 0.5, 1, 2].map((minutes) => minutes * MINUTE_MS);
const CANVAS = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

/** @type {Axis<Point>} */
export const BY_TIME = {
  of: (point) => point.time,
  gap: GAP_MS,
  blank: "No answers lately",
  title: ({ time }) => h("time", { datetime: instant(time) }, clock(time)),
  frame(points) {
    const end = points.at(-1)?.time ?? 0;
    // A young node's few minutes fill the chart.
    const span = Math.max(end - (points[0]?.time ?? end), MINUTE_MS);
    const tickMs = TICKS_MS.find((it) => span <= 4.5 * it) ?? 3 * MINUTE_MS;
    const length = Math.floor(end / tickMs) - Math.floor((end - span) / tickMs);
    return {
      start: end - span,
      end,
      ticks: Array.from({ length }, (_, index) => (Math.floor(end / tickMs) - index) * tickMs),
      label: (time) => (tickMs < MINUTE_MS ? clock(time) : clock(time).replace(/(:\d\d):00$/, "$1")),
    };
  },
};

/**
 * A round number, four of which reach `highest`.
 * @param {number} highest
 */
export function roundStep(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(highest / 4));
  return magnitude * ([1, 2, 5].find((it) => 4 * it * magnitude >= highest) ?? 10);
}

/**
 * Maps places on the axis and values to percentages of the plot, and picks round ticks.
 * @template P
 * @param {P[]} points
 * @param {Measure<P>[]} measures
 * @param {Axis<P>} axis
 */
function scaleOf(points, measures, axis) {
  const { start, end, ticks, label } = axis.frame(points);
  const highest = Math.max(0, ...points.flatMap((point) => measures.map((of) => of(point) ?? 0))) || 1;
  const step = roundStep(highest);
  const steps = Math.ceil(highest / step);
  return {
    x: (/** @type {number} */ place) => ((place - start) / (end - start)) * 100,
    y: (/** @type {number} */ value) => 100 - (value / (steps * step)) * 100,
    values: Array.from({ length: steps + 1 }, (_, index) => index * step),
    ticks,
    label,
  };
}

/**
 * A line breaks where nothing is known.
 * @template P
 * @param {P[]} points
 * @param {Omit<Series<P>, "name">} series
 * @param {Scale} scale
 * @param {Axis<P>} axis
 */
function trace(points, { of, colour, filled }, { x, y }, axis) {
  /** @type {string[][][]} */
  const runs = [];
  let previous = -Infinity;
  for (const point of points) {
    const value = of(point);
    if (value === undefined) continue;
    const place = axis.of(point);
    if (place - previous >= axis.gap) runs.push([]);
    runs.at(-1)?.push([x(place).toFixed(2), y(value).toFixed(2)]);
    previous = place;
  }
  const line = runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
  const area = runs.map((run) => `M${run[0][0]},100L${run.join(" ")}V100Z`).join("");
  return h("g", { "data-colour": colour }, filled && h("path.area", { d: area }), h("path.line", { d: line }));
}

/** @type {(points: Point[], of: Measure<Point>, colour?: string) => Child} */
export const sparkline = (points, of, colour = "ember") =>
  h("svg.sparkline", CANVAS, trace(points, { of, colour, filled: true }, scaleOf(points, [of], BY_TIME), BY_TIME));

/** @template P */
export class Chart {
  /** @type {number | null} The place that is being read off. */
  #cursor = null;

  /**
   * @param {string} label
   * @param {Series<P>[]} series
   * @param {(value: number | undefined) => string} format
   * @param {Axis<P>} axis
   */
  constructor(label, series, format, axis) {
    this.label = label;
    this.series = series;
    this.format = format;
    this.axis = axis;
  }

  /** @param {P[]} points */
  draw(points) {
    const { series, format, axis } = this;
    const scale = scaleOf(
      points,
      series.map(({ of }) => of),
      axis,
    );
    const cursor = this.#cursor;
    const chosen = cursor === null ? undefined : nearest(points, (point) => axis.of(point) - cursor);
    const isBlank = points.every((point) => series.every(({ of }) => of(point) === undefined));
    const plot = h(
      "div.plot",
      { tabindex: 0, role: "img", "aria-label": this.label, ...this.#listeners(points, scale, chosen) },
      scale.values.map((value) =>
        h("div.rule", { style: { top: `${scale.y(value)}%` } }, !isBlank && h("span", format(value))),
      ),
      scale.ticks.map((tick) => h("span.tick", { style: { left: `${scale.x(tick)}%` } }, scale.label(tick))),
      h(
        "svg",
        CANVAS,
        series.map((it) => trace(points, it, scale, axis)),
      ),
      isBlank && h("p.blank", axis.blank),
      chosen && this.#readout(chosen, scale),
    );
    return h("div.chart", h("div.legend", this.#values(points.at(-1))), plot);
  }

  /** @param {P | undefined} point */
  #values(point) {
    return this.series.map(({ name, colour, of }) =>
      h("span.series", { "data-colour": colour }, `${name} `, h("b", this.format(point && of(point)))),
    );
  }

  /**
   * @param {P} point
   * @param {Scale} scale
   */
  #readout(point, { x, y }) {
    const marks = this.series.map(({ colour, of }) => {
      const value = of(point);
      return value !== undefined && h("i", { "data-colour": colour, style: { top: `${y(value)}%` } });
    });
    const readout = h("div.readout", { role: "status" }, this.axis.title(point), this.#values(point));
    const left = x(this.axis.of(point));
    return h("div.cursor", { style: { left: `${left}%` }, "data-flipped": left > 55 }, marks, readout);
  }

  /**
   * @param {P[]} points
   * @param {Scale} scale
   * @param {P | undefined} chosen
   */
  #listeners(points, scale, chosen) {
    /** @param {P | undefined} point */
    const choose = (point) => {
      this.#cursor = point ? this.axis.of(point) : null;
      redraw();
    };
    return {
      /** @param {PointerEvent & { currentTarget: Element }} event */
      onpointermove: ({ clientX, currentTarget }) => {
        const { left, width } = currentTarget.getBoundingClientRect();
        choose(nearest(points, (point) => scale.x(this.axis.of(point)) - ((clientX - left) / width) * 100));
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

/** @type {<P>(points: P[], distance: (point: P) => number) => P | undefined} */
const nearest = (points, distance) => points.toSorted((a, b) => Math.abs(distance(a)) - Math.abs(distance(b)))[0];
