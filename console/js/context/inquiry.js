// A form that asks the node something, with the latest answer beside it.

import { messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { problem } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { submitOnCtrlEnter } from "../parts/send-form.js";

/** @import { Child } from "../dom/sketch.js" */

/** The props of a field whose text the browser must leave alone. */
export const PLAIN = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };

export class Inquiry {
  /** @type {Child} */
  #answer = null;
  #isBusy = false;

  /** @param {(form: FormData) => Promise<Child>} ask */
  constructor(ask) {
    this.ask = ask;
  }

  /**
   * @param {string} verb
   * @param {string} promise What the answer's place says until there is one.
   * @param {Child} fields
   */
  draw(verb, promise, fields) {
    /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit(new FormData(event.currentTarget));
    };
    const button = h("button.button.primary", { "aria-disabled": this.#isBusy }, icon("search"), verb);
    return h(
      "div.trial",
      h("form.send", { onsubmit, onkeydown: submitOnCtrlEnter }, fields, h("div.actions", button)),
      h("div.outcome", { role: "status", "aria-label": "Answer" }, this.#answer ?? h("p.absent", promise)),
    );
  }

  /** @param {FormData} form */
  async #submit(form) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    redraw();
    this.#answer = await this.ask(form).catch((error) => problem(messageOf(error)));
    this.#isBusy = false;
    redraw();
  }
}
