// The cluster's latest status, which every view draws from.

import { api, messageOf, now } from "../api/client.js";
import { note } from "./history.js";
import { repeat } from "./pace.js";

/** @import { Status } from "../api/shapes.js" */

const REST_MS = 1000;
/** The same span as that of a pipeline's recent work. */
const RATE_SPAN_MS = 10_000;

export const watch = {
  /** @type {Status | null} */
  status: null,
  /** When the status was read. */
  time: 0,
  /** Why the last attempt failed, if it did. */
  error: "",
};

/** @type {{ time: number, appended: Map<string, number> }[]} */
let readings = [];

export function startWatching() {
  repeat(REST_MS, null, async () => {
    try {
      const status = await api.status();
      Object.assign(watch, { status, time: now(), error: "" });
      note(status.pipelines, mayRead("fatwood.metrics"));
      const time = performance.now();
      readings = readings.filter(
        (reading, index) => index === readings.length - 1 || time - reading.time < RATE_SPAN_MS,
      );
      readings.push({ time, appended: new Map(status.topics.map((topic) => [topic.name, topic.appended])) });
    } catch (error) {
      watch.error = messageOf(error);
    }
  });
}

/**
 * Records a second, or `null` until the topic has been seen twice.
 * @param {string} topic
 */
export function topicRate(topic) {
  const seen = readings.filter((reading) => reading.appended.has(topic));
  if (seen.length < 2) return null;
  const [first, last] = [seen[0], seen[seen.length - 1]];
  const records = (last.appended.get(topic) ?? 0) - (first.appended.get(topic) ?? 0);
  return (Math.max(records, 0) * 1000) / (last.time - first.time);
}

/**
 * An admin may also read a topic that has yet to be made.
 * @param {string} topic
 */
export const mayRead = (topic) => Boolean(watch.status?.visitor.admin || named(watch.status?.topics, topic)?.readable);

/**
 * @template {{ name: string }} T
 * @param {T[] | undefined} items
 * @param {string} name
 */
export const named = (items, name) => items?.find((item) => item.name === name);
