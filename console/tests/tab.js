// A tab with the console in it, which notes every error and every request that leaves the node.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect, isDeepStrictEqual } from "node:util";

/** @import { Browser, Locator, Page } from "playwright-core" */

/** Only a failing test reaches it. */
export const PATIENCE_MS = 90_000;
/** The browser logs these itself, when a node asks to be tried again. */
const PASSING_FAULT = /^Failed to load resource: .* status of (429|503)/;

/**
 * Waits until `probe` gives what is expected: an equal value, or a text that matches.
 * @param {() => unknown} probe
 * @param {unknown} expected
 */
export async function eventually(probe, expected) {
  const [deadline, failure] = [Date.now() + PATIENCE_MS, new Error()];
  for (;;) {
    const found = await probe();
    if (expected instanceof RegExp ? expected.test(String(found)) : isDeepStrictEqual(found, expected)) return;
    if (Date.now() > deadline) {
      throw new Error(`waited for ${inspect(expected)}, but found ${inspect(found)}`, { cause: failure });
    }
    await sleep(50);
  }
}

export class Tab {
  /** @type {string[]} */
  faults = [];

  /**
   * @param {Browser} browser
   * @param {Page} page
   * @param {string} url
   */
  constructor(browser, page, url) {
    this.browser = browser;
    this.page = page;
    this.url = url;
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.faults.push(String(error.stack)));
    page.on("request", (request) => request.url().startsWith(`${url}/`) || this.faults.push(`asked ${request.url()}`));
    page.on("console", (it) => it.type() !== "error" || PASSING_FAULT.test(it.text()) || this.faults.push(it.text()));
  }

  /**
   * @param {Browser} browser
   * @param {string} url
   * @param {{ username: string, password: string }} [httpCredentials] Typed in when the browser asks.
   */
  static async open(browser, url, httpCredentials) {
    // Without a GPU, animation would take a core from the other tests.
    const page = await browser.newPage({
      viewport: { width: 1360, height: 900 },
      reducedMotion: "reduce",
      httpCredentials,
    });
    const tab = new Tab(browser, page, url);
    await page.goto(`${url}/`);
    return tab;
  }

  /** @param {string} address What follows `#/`. */
  async go(address) {
    await this.page.goto(`${this.url}/#/${address}`);
  }

  /**
   * The text of each match, with its white space as single blanks.
   * @param {string | Locator} target
   */
  async texts(target) {
    const texts = await (typeof target === "string" ? this.page.locator(target) : target).allInnerTexts();
    return texts.map((text) => text.replace(/\s+/g, " ").trim());
  }

  /**
   * Waits for these texts, or for texts that match when joined by line feeds.
   * @param {string | Locator} target
   * @param {RegExp | string | string[]} expected
   */
  shows(target, expected) {
    if (expected instanceof RegExp) return eventually(async () => (await this.texts(target)).join("\n"), expected);
    return eventually(() => this.texts(target), [expected].flat());
  }

  /** @param {string} name */
  click(name) {
    return this.page.getByRole("button", { name, exact: true }).click();
  }

  /** @param {string[]} keys */
  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async assertFaultless() {
    assert.deepEqual(this.faults, []);
    assert.equal(await this.page.evaluate("window.ran"), undefined);
  }
}
