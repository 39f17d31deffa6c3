// The box that sends a record through a pipeline and watches for its outcome.

import { api, gapsOf, messageOf, Refusal } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { Rating } from "../learning/rating.js";
import { href } from "../route.js";
import { rest } from "../state/pace.js";
import { mayRead } from "../state/watch.js";
import { plural } from "../text/format.js";
import { answer } from "./answer.js";
import { badge, card, problem } from "./blocks.js";
import { SendForm } from "./send-form.js";

/** @import { Pipeline, Receipt, Task } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */

const REST_MS = 250;
export const EXAMPLES = {
  generate: "What is the capital of France?",
  classify: "It arrived early and works perfectly.",
  embed: "Resin-rich pine lights in any weather.",
};

/**
 * @param {Pipeline} pipeline
 * @param {Task | null | undefined} task
 */
export function example({ format, prompt, model, filter, value, lookup, retrieve }, task) {
  if (model && !task) return "";
  const text = EXAMPLES[task ?? "classify"];
  if (format === "text") return text;
  if (prompt || !model) {
    const source = [filter, prompt, value, JSON.stringify([lookup, retrieve])].join(" ");
    const fields = new Set(Array.from(source.matchAll(/\bvalue\.(\w+)/g), ([, field]) => `"${field}": "${text}"`));
    return `{${[...fields].join(", ")}}`;
  }
  return task === "generate" ? `{"messages": [{"role": "user", "content": "${text}"}]}` : `{"input": "${text}"}`;
}

/** @param {string} topic */
async function latestValue(topic) {
  const value = (await api.records(topic, { limit: 1 })).records[0]?.value;
  if (value?.text === undefined || value.truncated) throw new Error(`There is no text to use at the end of ${topic}.`);
  return value.text;
}

export class Trial {
  /** @type {{ receipt: Receipt, answer: Child, rating: Rating | null, error: string } | null} The last record that was sent. */
  #sent = null;
  #form;

  /**
   * @param {string} pipeline
   * @param {AbortSignal} signal
   */
  constructor(pipeline, signal) {
    this.#form = new SendForm(async (draft) => {
      this.#sent = null;
      this.#await(pipeline, await api.ask(pipeline, draft), signal);
    });
  }

  /**
   * @param {string} pipeline
   * @param {Receipt} receipt
   * @param {AbortSignal} signal
   */
  async #await(pipeline, receipt, signal) {
    const sent = {
      receipt,
      answer: /** @type {Child} */ (null),
      rating: /** @type {Rating | null} */ (null),
      error: "",
    };
    this.#sent = sent;
    let { ticket } = receipt;
    if (!ticket) sent.answer = h("p.absent", "The record is stored. This user may not read its outcome.");
    while (ticket && this.#sent === sent && !sent.answer && !signal.aborted) {
      try {
        const outcome = await api.outcome(pipeline, ticket, signal);
        ticket = outcome.ticket;
        sent.answer = outcome.outcome !== "pending" && answer(outcome);
        sent.rating = Rating.of(outcome.record, (it) => it.name === pipeline);
        sent.error = gapsOf(outcome);
      } catch (error) {
        sent.error = messageOf(error);
        if (error instanceof Refusal) return redraw();
      }
      redraw();
      await rest(REST_MS);
    }
  }

  /**
   * @param {Pipeline} pipeline
   * @param {Task | null | undefined} task It is unknown until the model has loaded.
   */
  draw(pipeline, task) {
    const kind = pipeline.format === "text" ? "Plain text" : "JSON";
    const hint = pipeline.prompt ? [`${kind}, for the prompt `, h("code", pipeline.prompt)] : kind;
    const onclick = () => this.#form.fill(() => latestValue(pipeline.input));
    const copy = mayRead(pipeline.input) && h("button.button", { type: "button", onclick }, "Use the latest input");
    const form = this.#form.draw(example(pipeline, task), [copy, h("small", hint)]);
    const outcome = h("div.outcome", { role: "status", "aria-label": "Answer" }, this.#outcome(pipeline));
    return card("Send a record", null, h("div.trial", form, outcome));
  }

  /** @param {Pipeline} pipeline */
  #outcome({ input, state, lag }) {
    if (!this.#sent)
      return h("p.absent", "The record goes through the log like any other, and its answer appears here.");
    const { receipt, answer, rating, error } = this.#sent;
    const [partition, offset] = [receipt.partition, receipt.offset].map(String);
    const why =
      state === "running"
        ? `The pipeline's lag is ${plural(lag, "record")}.`
        : `The pipeline is ${state}. The record is kept for it.`;
    const place = h(
      "a",
      { href: href("topics", input, { partition, offset }) },
      `${input}, partition ${partition}, offset ${offset}`,
    );
    return [
      answer || h("div.answer", badge("waiting"), problem(error) || h("p", why)),
      rating?.draw(),
      h("small.receipt", "Sent to ", place),
    ];
  }
}
