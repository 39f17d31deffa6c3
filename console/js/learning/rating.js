// The form for feedback on one result.

import { api, messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { problem } from "../parts/blocks.js";
import { failureOf } from "../parts/cause.js";
import { icon } from "../parts/icons.js";
import { submitOnCtrlEnter } from "../parts/send-form.js";
import { named, watch } from "../state/watch.js";
import { header } from "../text/bytes.js";

/** @import { Feedback } from "../api/learning.js" */
/** @import { LogRecord, Pipeline } from "../api/shapes.js" */

/** @param {Pipeline} pipeline */
const mayRate = ({ feedback }) => Boolean(feedback && named(watch.status?.topics, feedback)?.writable);

export class Rating {
  #isOpen = false;
  #isBusy = false;
  #error = "";
  #receipt = "";

  /**
   * @param {string} id The result's.
   * @param {(pipeline: Pipeline) => boolean} mayBeFrom
   */
  constructor(id, mayBeFrom) {
    this.id = id;
    this.mayBeFrom = mayBeFrom;
  }

  /**
   * There is none for a record that is no result.
   * @param {LogRecord | null} record
   * @param {(pipeline: Pipeline) => boolean} mayBeFrom
   */
  static of(record, mayBeFrom) {
    const id = record && !failureOf(record).kind && header(record, "fatwood.id");
    return id ? new Rating(id, mayBeFrom) : null;
  }

  draw(label = "Give feedback") {
    if (!watch.status?.pipelines.some((it) => this.mayBeFrom(it) && mayRate(it))) return null;
    /** @param {{ currentTarget: Element }} event */
    const onclick = ({ currentTarget: { parentElement: box } }) => {
      this.#isOpen = !this.#isOpen;
      redraw();
      queueMicrotask(() => box?.querySelector("input")?.focus());
    };
    const toggle = h("button.button", { "aria-expanded": this.#isOpen, "aria-keyshortcuts": "f", onclick }, label);
    return h("div.rating", { key: this.id }, toggle, this.#isOpen && this.#form());
  }

  #form() {
    /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
    const onsubmit = (event) => {
      event.preventDefault();
      this.#send(new FormData(event.currentTarget));
    };
    const score = { name: "score", type: "number", min: 0, max: 1, step: "any", placeholder: "0 to 1" };
    return h(
      "form.send",
      { "aria-label": "Feedback", onsubmit, onkeydown: submitOnCtrlEnter },
      h(
        "div.extras",
        h("label", "Score", h("input", score)),
        h("label", "Comment", h("input", { name: "comment", autocomplete: "off", placeholder: "For people" })),
      ),
      h("label", "Correction", h("textarea", { name: "correction", rows: 2, placeholder: "What it should have been" })),
      problem(this.#error),
      h(
        "div.actions",
        h("button.button.primary", { "aria-disabled": this.#isBusy }, icon("send"), "Send feedback"),
        h("small", { role: "status" }, this.#receipt || "It replaces any earlier feedback on this result."),
      ),
    );
  }

  /** @param {FormData} form */
  async #send(form) {
    if (this.#isBusy) return;
    [this.#isBusy, this.#error, this.#receipt] = [true, "", ""];
    redraw();
    try {
      await api.rate(feedbackOf(this.id, form));
      this.#receipt = "The feedback is stored.";
    } catch (cause) {
      this.#error = messageOf(cause);
    }
    this.#isBusy = false;
    redraw();
  }
}

/**
 * @param {string} id
 * @param {FormData} form
 * @returns {Feedback}
 */
function feedbackOf(id, form) {
  const given = (/** @type {string} */ name) => (String(form.get(name)).trim() ? String(form.get(name)) : undefined);
  const [score, correction, comment] = ["score", "correction", "comment"].map(given);
  if (!(score || correction || comment)) throw new Error("Give a score, a correction or a comment.");
  return { id, score: score ? Number(score) : undefined, correction, comment };
}
