// Each pipeline's figures over the last quarter of an hour: read back from `fatwood.metrics`, then noted live.

import { api, now } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { sum } from "../text/format.js";
import { parse } from "../text/json.js";

/** @import { Figures, Page, Percentiles, Pipeline, Work } from "../api/shapes.js" */
/** @typedef {{ results: number, dead: number, tokens: number, lag: number, latency: Percentiles | null }} Reading */
/** @typedef {Reading & { time: number }} Point */

export const SPAN_MS = 15 * 60_000;
/** The node writes figures every ten seconds, so readings further apart than this have a gap between them. */
export const GAP_MS = 25_000;
const STEP_MS = 5000;
const PAGE_RECORDS = 500;
const PAGES_MAX = 12;

/** @type {Map<number, Map<string, Reading>>} By time, then by pipeline. */
const moments = new Map();
let latest = 0;
let needsRecall = true;

/**
 * @param {Work} work
 * @param {number} lag
 * @returns {Reading}
 */
function reading(work, lag) {
  const seconds = work.seconds || 1;
  const [results, dead] = [work.results / seconds, work.dead_letters / seconds];
  return {
    results,
    dead,
    tokens: (work.prompt_tokens + work.completion_tokens) / seconds,
    lag,
    latency: work.latency_ms,
  };
}

/**
 * Rates and lags add up. Percentiles do not, so each is the highest of any pipeline.
 * @param {Reading[]} readings
 * @returns {Reading}
 */
function combine(readings) {
  /** @param {"results" | "dead" | "tokens" | "lag"} name */
  const total = (name) => sum(readings.map((it) => it[name]));
  const latencies = readings.flatMap((it) => it.latency ?? []);
  /** @param {keyof Percentiles} name */
  const highest = (name) => Math.max(...latencies.map((it) => it[name]));
  const latency = latencies.length ? { p50: highest("p50"), p95: highest("p95"), p99: highest("p99") } : null;
  return { results: total("results"), dead: total("dead"), tokens: total("tokens"), lag: total("lag"), latency };
}

/** @param {Pipeline[]} pipelines */
export const present = (pipelines) => combine(pipelines.map((it) => reading(it.recent, it.lag)));

/**
 * Oldest first.
 * @param {Pipeline[]} pipelines
 * @returns {Point[]}
 */
export function past(pipelines) {
  const points = [...moments].flatMap(([time, moment]) => {
    const readings = pipelines.flatMap(({ name }) => moment.get(name) ?? []);
    return readings.length ? [{ time, ...combine(readings) }] : [];
  });
  return points.sort((a, b) => a.time - b.time);
}

/**
 * @param {Pipeline[]} pipelines As they are now.
 * @param {boolean} mayRecall Without that, the charts start when the page does.
 */
export function note(pipelines, mayRecall) {
  const time = now();
  needsRecall ||= time - latest > GAP_MS;
  // One moment is kept of each step, and the newest follows the present.
  if (Math.floor(latest / STEP_MS) === Math.floor(time / STEP_MS)) moments.delete(latest);
  moments.set(time, new Map(pipelines.map((it) => [it.name, reading(it.recent, it.lag)])));
  latest = time;
  for (const old of moments.keys()) if (old < time - SPAN_MS) moments.delete(old);

  if (needsRecall && mayRecall && pipelines.length) {
    needsRecall = false;
    recall().then(redraw, () => {
      needsRecall = true;
    });
  }
}

async function recall() {
  /** @type {typeof moments} */
  const found = new Map();
  let before = null;
  for (let pages = 0; pages < PAGES_MAX; pages++) {
    /** @type {Page} */
    const { records, older, unread } = await api.records("fatwood.metrics", { limit: PAGE_RECORDS, before });
    needsRecall ||= unread.some((it) => !it.offsets);
    for (const { timestamp, value } of records) {
      /** @type {Figures | undefined} */
      const figures = parse(value?.text);
      if (!figures?.pipeline || timestamp < now() - SPAN_MS) continue;
      found.set(timestamp, (found.get(timestamp) ?? new Map()).set(figures.pipeline, reading(figures, figures.lag)));
    }
    before = older;
    if (!before || records[0]?.timestamp < now() - SPAN_MS) break;
    // The oldest moment may go on in a page that will not be read.
    if (pages === PAGES_MAX - 1) found.delete(records[0]?.timestamp);
  }
  for (const [time, moment] of found) moments.set(time, moment);
}
