// The headline figures and the charts of one pipeline, or of several together.

import { h } from "../dom/sketch.js";
import { past, present } from "../state/history.js";
import { count, duration, plural, rate, short } from "../text/format.js";
import { card, tile } from "./blocks.js";
import { BY_TIME, Chart, sparkline } from "./chart.js";

/** @import { Pipeline } from "../api/shapes.js" */

export class Gauges {
  #throughput = new Chart(
    "Throughput over time",
    [
      { name: "Results", colour: "ember", of: (it) => it.results, filled: true },
      { name: "Dead letters", colour: "plum", of: (it) => it.dead },
    ],
    rate,
    BY_TIME,
  );
  #latency = new Chart(
    "Latency over time",
    [
      { name: "p50", colour: "pine", of: (it) => it.latency?.p50, filled: true },
      { name: "p95", colour: "resin", of: (it) => it.latency?.p95 },
      { name: "p99", colour: "plum", of: (it) => it.latency?.p99 },
    ],
    duration,
    BY_TIME,
  );

  /** @param {Pipeline[]} pipelines */
  draw(pipelines) {
    const [now, points] = [present(pipelines), past(pipelines)];
    const isMany = pipelines.length > 1;
    const slowest = isMany && pipelines.find((it) => now.latency && it.recent.latency_ms?.p95 === now.latency.p95);
    const latencyNote = slowest ? `in ${slowest.name}, the slowest` : `median ${duration(now.latency?.p50)}`;
    const tiles = h(
      "div.tiles",
      tile(
        "Results",
        rate(now.results),
        isMany ? `from ${plural(pipelines.length, "pipeline")}` : "in the last 10 s",
        sparkline(points, (it) => it.results),
      ),
      tile(
        "Tokens",
        `${short(now.tokens)}/s`,
        "read and generated",
        sparkline(points, (it) => it.tokens),
      ),
      tile(
        "Latency, p95",
        duration(now.latency?.p95),
        now.latency ? latencyNote : "no answers lately",
        sparkline(points, (it) => it.latency?.p95, "resin"),
      ),
      tile(
        "Lag",
        count(now.lag),
        now.lag === 1 ? "record waiting" : "records waiting",
        sparkline(points, (it) => it.lag, "pine"),
      ),
    );
    const charts = h(
      "div.pair",
      card("Throughput", isMany && h("small", "All pipelines"), this.#throughput.draw(points)),
      card("Latency", isMany && h("small", "The slowest pipeline at each moment"), this.#latency.draw(points)),
    );
    return { tiles, charts };
  }
}
