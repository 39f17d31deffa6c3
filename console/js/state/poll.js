// The latest answer to a call that is made over and over.

import { messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { repeat } from "./pace.js";
import { watch } from "./watch.js";

/** @import { Status } from "../api/shapes.js" */

const REST_MS = 2000;

/** @template T */
export class Poll {
  /** @type {T | undefined} It outlasts a call that fails. */
  value;
  error = "";
  #ask;
  #calls = { made: 0, shown: 0 };

  /**
   * @param {(status: Status) => Promise<T> | false | null | undefined} ask It makes no call that would be refused.
   * @param {AbortSignal} signal
   */
  constructor(ask, signal) {
    this.#ask = ask;
    repeat(REST_MS, signal, () => this.refresh());
  }

  /** Asks out of turn, as after a change. An earlier answer that arrives later is dropped. */
  async refresh() {
    const answer = watch.status && !watch.error && this.#ask(watch.status);
    if (!answer) return;
    const call = ++this.#calls.made;
    const outcome = await answer.then(
      (value) => ({ value, error: "" }),
      (cause) => ({ error: messageOf(cause) }),
    );
    if (call < this.#calls.shown) return;
    this.#calls.shown = call;
    Object.assign(this, outcome);
    redraw();
  }
}
