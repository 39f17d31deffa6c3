// The newest dead letters of some pipelines, with their causes.

import { h } from "../dom/sketch.js";
import { Latest } from "../state/latest.js";
import { mayRead, watch } from "../state/watch.js";
import { preview } from "../text/bytes.js";
import { clock } from "../text/format.js";
import { barred, empty, loading, problem } from "./blocks.js";
import { failureOf } from "./cause.js";
import { RecordList } from "./record-list.js";

/** @import { Pipeline, Status } from "../api/shapes.js" */

export const LETTERS_MAX = 100;

export class DeadLetterList {
  #list = new RecordList([
    { name: "time", title: "Time", cell: (it) => clock(it.timestamp) },
    { name: "kind", title: "Kind", cell: (it) => h("span.kind", failureOf(it).kind ?? "unknown") },
    { name: "cause", title: "Cause", cell: (it) => failureOf(it).message },
    { name: "origin", title: "From", cell: (it) => origin(failureOf(it)) },
    { name: "input", title: "Value", cell: (it) => preview(it.value) },
  ]);
  #latest;
  #topics;

  /**
   * @param {(status: Status) => Pipeline[]} choose
   * @param {AbortSignal} signal
   */
  constructor(choose, signal) {
    this.#topics = (/** @type {Status} */ status) => choose(status).map((it) => it.dead_letter);
    this.#latest = new Latest(this.#topics, LETTERS_MAX, signal);
  }

  draw() {
    const { entries, error } = this.#latest;
    if (entries?.length) return [problem(error), this.#list.draw(entries)];
    const closed = watch.status && this.#topics(watch.status).find((topic) => !mayRead(topic));
    if (closed) return barred(`the right to read ${closed}`);
    const advice = "A record that cannot be answered is kept here, unchanged, with the cause.";
    return problem(error) || (entries ? empty("dead-letters", "No dead letters", advice) : loading());
  }
}

/** @param {ReturnType<typeof failureOf>} failure */
const origin = ({ topic, partition, offset }) => topic && [h("bdi", topic), h("span.place", ` ${partition}:${offset}`)];
