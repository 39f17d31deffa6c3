// The newest records of some topics. A topic is read again only when the status shows that it has grown.

import { api, gapsOf, messageOf } from "../api/client.js";
import { repeat } from "./pace.js";
import { watch } from "./watch.js";

/** @import { LogRecord, Status } from "../api/shapes.js" */
/** @typedef {LogRecord & { topic: string }} Entry */

const REST_MS = 1000;

export class Latest {
  /** @type {Entry[] | null} Newest first, once they have been read. */
  entries = null;
  error = "";
  /** @type {Map<string, { version: string, entries: Entry[] }>} */
  #read = new Map();

  /**
   * @param {(status: Status) => string[]} choose The topics.
   * @param {number} limit For all of them together.
   * @param {AbortSignal} signal
   */
  constructor(choose, limit, signal) {
    repeat(REST_MS, signal, async () => {
      if (!watch.status || watch.error) return;
      const names = choose(watch.status);
      const topics = watch.status.topics.filter(
        (topic) => topic.readable && topic.records > 0 && names.includes(topic.name),
      );
      let error = "";
      for (const { name, appended, records } of topics) {
        await this.#refresh(name, `${appended} ${records}`, limit, signal).catch((cause) => {
          error = messageOf(cause);
        });
      }
      const entries = topics.flatMap(({ name }) => this.#read.get(name)?.entries ?? []);
      this.entries = entries.sort((a, b) => b.timestamp - a.timestamp).slice(0, limit);
      this.error = error;
    });
  }

  /**
   * @param {string} topic
   * @param {string} version
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  async #refresh(topic, version, limit, signal) {
    if (this.#read.get(topic)?.version === version) return;
    const page = await api.records(topic, { limit }, signal);
    const [entries, gaps] = [page.records.map((record) => ({ ...record, topic })).reverse(), gapsOf(page)];
    this.#read.set(topic, { version: gaps ? "" : version, entries });
    if (gaps) throw new Error(gaps);
  }
}
