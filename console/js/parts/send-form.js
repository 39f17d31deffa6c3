// The form for a record to send.

import { messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { problem } from "./blocks.js";
import { icon } from "./icons.js";

/** @import { Draft } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */

/** @param {KeyboardEvent & { currentTarget: HTMLFormElement }} event */
export function submitOnCtrlEnter({ key, ctrlKey, metaKey, currentTarget }) {
  if (key === "Enter" && (ctrlKey || metaKey)) currentTarget.requestSubmit();
}

export class SendForm {
  #isBusy = false;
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
    /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
    const onsubmit = (event) => {
      event.preventDefault();
      const form = new FormData(event.currentTarget);
      this.#attempt(async () => this.send(draftOf(form)));
    };
    const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
    return h(
      "form.send",
      { onsubmit, onkeydown: submitOnCtrlEnter },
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
      h("div.actions", h("button.button.primary", { "aria-disabled": this.#isBusy }, icon("send"), "Send"), aside),
    );
  }

  /** @param {() => Promise<string>} fetchValue */
  fill(fetchValue) {
    const field = document.querySelector("textarea[name=value]");
    this.#attempt(async () => {
      if (field instanceof HTMLTextAreaElement) field.value = await fetchValue();
    });
  }

  /** @param {() => Promise<void>} work */
  async #attempt(work) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#error = "";
    redraw();
    this.#error = await work().then(() => "", messageOf);
    this.#isBusy = false;
    redraw();
  }
}

/**
 * @param {FormData} form
 * @returns {Draft}
 */
function draftOf(form) {
  const [key, value, headers] = ["key", "value", "headers"].map((name) => String(form.get(name)));
  const lines = headers.split("\n").filter((line) => line.trim());
  return { key: key || undefined, value, headers: lines.map(parseHeader) };
}

/** @param {string} line */
function parseHeader(line) {
  const colon = line.indexOf(":");
  if (colon < 1) throw new Error(`Write the header "${line}" as name: value.`);
  return { name: line.slice(0, colon).trim(), value: line.slice(colon + 1).trim() };
}
