// A window on one topic: a page that can be turned, or its live tail.

import { api, gapsOf, messageOf, Refusal, WAIT_MS } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { repeat, rest } from "./pace.js";

/** @import { Query } from "../api/client.js" */
/** @import { Page } from "../api/shapes.js" */
/** @import { Entry } from "./latest.js" */

const PAGE_RECORDS = 50;
/** What a tail keeps. When this many are new at once, it has fallen behind. */
const TAIL_RECORDS = 200;
const TAIL_REST_MS = 400;
const RETRY_MS = 1000;

export class Feed {
  /** @type {Entry[] | null} Newest first, once they have been read. */
  entries = null;
  isLive = false;
  /** Whether this tail has left out records to keep up. */
  hasSkipped = false;
  /** Whether the last turn found nothing newer. */
  isAtEnd = false;
  error = "";
  /** @type {Page[]} Oldest first. A tail drops whole pages, so that the first one's cursor still leads back. */
  #pages = [];
  #work = new AbortController();

  /**
   * @param {string} topic
   * @param {string | null} partition
   * @param {AbortSignal} signal
   */
  constructor(topic, partition, signal) {
    this.topic = topic;
    this.partition = partition;
    signal.addEventListener("abort", () => this.pause());
  }

  get hasOlder() {
    return Boolean(this.#pages[0]?.older);
  }

  /** @param {string} offset */
  seek(offset) {
    return this.#turn({ offset });
  }

  older() {
    if (this.hasOlder) this.#turn({ before: this.#pages[0].older });
  }

  newer() {
    if (this.#pages.length) this.#turn({ after: this.#pages.at(-1)?.newer });
  }

  /** Ends whatever is being read. */
  pause() {
    this.#work.abort();
    this.#work = new AbortController();
    this.isLive = false;
    redraw();
  }

  tail() {
    this.pause();
    Object.assign(this, { isLive: true, hasSkipped: false, isAtEnd: false });
    const { signal } = this.#work;
    /** @type {string | null} Without it, the tail starts from the end. */
    let after = null;
    repeat(TAIL_REST_MS, signal, async () => {
      const page = await this.#read(after ? { after, wait_ms: WAIT_MS, limit: TAIL_RECORDS } : {}, signal);
      if (page instanceof Error) {
        // As when the topic was deleted and made again.
        if (page instanceof Refusal) after = null;
      } else if (after && page.records.length + page.behind >= TAIL_RECORDS) {
        this.hasSkipped = true;
        after = null;
      } else {
        this.#show(after ? this.#extended(page) : [page]);
        after = page.newer;
      }
    });
  }

  /** @param {Query} query */
  async #turn(query) {
    this.pause();
    const { signal } = this.#work;
    while (!signal.aborted) {
      const page = await this.#read(query, signal);
      if (!(page instanceof Error)) {
        this.isAtEnd = "after" in query && page.records.length === 0 && page.unread.length === 0;
        if (!this.isAtEnd) this.#show([page]);
        return redraw();
      }
      redraw();
      if (page instanceof Refusal) return;
      await rest(RETRY_MS);
    }
  }

  /**
   * @param {Query} query
   * @param {AbortSignal} signal
   */
  async #read(query, signal) {
    try {
      const page = await api.records(this.topic, { partition: this.partition, limit: PAGE_RECORDS, ...query }, signal);
      signal.throwIfAborted();
      this.error = gapsOf(page);
      return page;
    } catch (error) {
      if (!signal.aborted) this.error = messageOf(error);
      return error instanceof Error ? error : new Error(messageOf(error));
    }
  }

  /** @param {Page} page */
  #extended(page) {
    const pages = page.records.length ? [...this.#pages, page] : this.#pages;
    while (pages.flatMap((it) => it.records).length > TAIL_RECORDS) pages.shift();
    return pages;
  }

  /** @param {Page[]} pages */
  #show(pages) {
    this.#pages = pages;
    this.entries = pages
      .flatMap((page) => page.records.map((it) => Object.assign(it, { topic: this.topic })))
      .reverse();
  }
}
