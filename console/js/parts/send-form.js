// The form for a record to send.

import { messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { problem } from "./blocks.js";
import { icon } from "./icons.js";

/** @import { Draft } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */

export class SendForm {
  #isSending = false;
  #error = "";

  /** @param {(draft: Draft) => Promise<void>} send */
  constructor(send) {
    this.send = send;
  }

  /**
   * @param {string} example It fills the value until the user types.
   * @param {Child} aside
   */
  draw(example, aside) {
    /** @param {KeyboardEvent & { currentTarget: HTMLFormElement }} event */
    const onkeydown = ({ key, ctrlKey, metaKey, currentTarget }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) currentTarget.requestSubmit();
    };
    /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
    const onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isSending) this.#submit(new FormData(event.currentTarget));
    };
    const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
    return h(
      "form.send",
      { onsubmit, onkeydown },
      h("label", "Value", h("textarea", { ...plain, name: "value", rows: 4, "aria-keyshortcuts": "s" }, example)),
      h(
        "div.extras",
        h("label", "Key", h("input", { ...plain, name: "key", placeholder: "None" })),
        h(
          "label",
          "Headers",
          h("textarea", { ...plain, name: "headers", rows: 1, placeholder: "name: value, one a line" }),
        ),
      ),
      problem(this.#error),
      h("div.actions", h("button.button.primary", { "aria-disabled": this.#isSending }, icon("send"), "Send"), aside),
    );
  }

  /** @param {FormData} form */
  async #submit(form) {
    this.#isSending = true;
    this.#error = "";
    redraw();
    try {
      const [key, value, headers] = ["key", "value", "headers"].map((name) => String(form.get(name)));
      await this.send({
        key: key || undefined,
        value,
        headers: headers
          .split("\n")
          .filter((it) => it.trim())
          .map(parseHeader),
      });
    } catch (error) {
      this.#error = messageOf(error);
    }
    this.#isSending = false;
    redraw();
  }
}

/** @param {string} line */
function parseHeader(line) {
  const colon = line.indexOf(":");
  if (colon < 1) throw new Error(`Write the header "${line}" as name: value.`);
  return { name: line.slice(0, colon).trim(), value: line.slice(colon + 1).trim() };
}
