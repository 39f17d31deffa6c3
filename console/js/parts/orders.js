// Buttons that change what answers, and so ask first.

import { messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { problem } from "./blocks.js";

/**
 * `give` says what it has done.
 * @typedef {{ question: string, effect: string, verb: string, give: () => Promise<string> }} Order
 */

export class Orders {
  /** @type {{ order: Order, isBusy: boolean, error: string } | null} The last one that was asked about. */
  #asked = null;
  #done = "";

  /** @param {() => Promise<unknown>} refresh Reads again what an order may have changed. */
  constructor(refresh) {
    this.refresh = refresh;
  }

  /**
   * @param {string} label
   * @param {Order} order
   * @param {string} [name] For a screen reader, where several buttons have the label.
   */
  button(label, order, name) {
    const onclick = () => {
      this.#asked = { order, isBusy: false, error: "" };
      redraw();
      queueMicrotask(() => dialog()?.showModal());
    };
    return h("button.button", { key: label, "aria-haspopup": "dialog", "aria-label": name, onclick }, label);
  }

  draw() {
    const { order, isBusy = false, error } = this.#asked ?? {};
    const buttons = h(
      "form.actions",
      { method: "dialog" },
      h("button.button", isBusy ? "Close" : "Not now"),
      h("button.button.primary", { type: "button", "aria-disabled": isBusy, onclick: () => this.#give() }, order?.verb),
    );
    return [
      h("p.done", { role: "status" }, this.#done),
      h(
        "dialog.confirm",
        { "aria-label": order?.question, closedby: "any" },
        order && [h("h2", order.question), h("p", order.effect), problem(error), buttons],
      ),
    ];
  }

  async #give() {
    const asked = this.#asked;
    if (!asked || asked.isBusy) return;
    Object.assign(asked, { isBusy: true, error: "" });
    this.#done = "";
    redraw();
    try {
      const done = await asked.order.give();
      await this.refresh();
      this.#done = done;
      if (asked === this.#asked) dialog()?.close();
      // The button that had the focus may be gone.
      if (!document.activeElement?.matches("main :not(dialog *)"))
        document.querySelector("main")?.focus({ preventScroll: true });
    } catch (cause) {
      asked.error = messageOf(cause);
      // The dialog may have been closed meanwhile.
      this.#asked = asked;
      dialog()?.showModal();
    }
    asked.isBusy = false;
    redraw();
  }
}

/** @returns {HTMLDialogElement | null} */
const dialog = () => document.querySelector("dialog.confirm");
