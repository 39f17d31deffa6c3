// The note on a topic whose readers wait behind an open transaction.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { repeat } from "../state/pace.js";
import { named, watch } from "../state/watch.js";
import { count, plural } from "../text/format.js";

/** @import { Partition } from "../api/shapes.js" */

const REST_MS = 2000;

/**
 * Watches the topic's partitions until `signal` aborts. The function that it returns draws the note.
 * @param {string} topic
 * @param {AbortSignal} signal
 */
export function holdup(topic, signal) {
  /** @type {Map<number, number | null>} The stable offsets that were short of their ends at the last look. */
  let short = new Map();
  /** @type {Partition[]} Those that have not moved since, so that brief transactions do not make the note flicker. */
  let held = [];
  repeat(REST_MS, signal, async () => {
    const answer = named(watch.status?.topics, topic) && (await api.topic(topic, signal).catch(() => undefined));
    const behind = answer?.partitions.filter((it) => it.stable !== it.end) ?? [];
    held = behind.filter((it) => short.get(it.index) === it.stable);
    short = new Map(behind.map((it) => [it.index, it.stable]));
  });
  return () => {
    if (held.length === 0) return null;
    const [{ index, stable }, ...others] = held;
    return h(
      "p.note.holdup",
      { role: "status" },
      h("a", { href: href("transactions") }, "An open transaction"),
      ` holds back partition ${index} from offset ${count(stable)}`,
      others.length > 0 && `, and ${plural(others.length, "other partition")}`,
      ". Records from there on show once it ends.",
    );
  };
}
