// The newest dead letters of some pipelines, with their causes.

import { api, messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { Latest } from "../state/latest.js";
import { mayRead, watch } from "../state/watch.js";
import { preview } from "../text/bytes.js";
import { clock, count } from "../text/format.js";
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

/** The button that runs one pipeline's dead letters again, and how far that has come. */
export class Redrive {
  #error = "";
  #note = "";

  /**
   * @param {Pipeline} pipeline
   * @param {boolean} mayStart
   */
  draw({ name, redrive }, mayStart) {
    const note = redrive ? `Redriving: ${count(redrive.left)} of ${count(redrive.total)} left.` : this.#note;
    const button = mayStart && h("button.button", { onclick: () => this.#start(name) }, "Redrive");
    return [
      problem(this.#error),
      (button || note) && h("div.actions.redrive", button, h("span", { role: "status" }, note)),
    ];
  }

  /** @param {string} name */
  async #start(name) {
    try {
      const { records } = await api.redrive(name);
      [this.#error, this.#note] = ["", records ? `Sent ${count(records)} to be run again.` : "No new dead letters."];
    } catch (error) {
      [this.#error, this.#note] = [messageOf(error), ""];
    }
    redraw();
  }
}

/** @param {ReturnType<typeof failureOf>} failure */
const origin = ({ topic, partition, offset }) => topic && [h("bdi", topic), h("span.place", ` ${partition}:${offset}`)];
