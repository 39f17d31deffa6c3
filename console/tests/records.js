// The record browser: paging, seeking, sending and the live tail.

import assert from "node:assert/strict";
import { produce } from "./calls.js";
import { eventually } from "./tab.js";

/** @import { Tab } from "./tab.js" */

const VALUES = ".rows .cell-value";
const TAIL_RECORDS = 200;
const AT_ONCE = 20;

/** @type {(from: number, to: number) => string[]} The values of the topic "numbers", newest first. */
const numbers = (from, to) => Array.from({ length: from - to + 1 }, (_, index) => `n${from - index}`);

/** @param {Tab} tab */
export async function pagesTurn(tab) {
  await tab.go("topics/numbers");
  await tab.page.getByLabel("Partition").selectOption("Partition 1");
  await tab.shows(VALUES, numbers(4, 0));
  await tab.page.getByLabel("Partition").selectOption("Partition 0");
  await tab.shows(VALUES, numbers(119, 70));
  await tab.click("Older");
  await tab.shows(VALUES, numbers(69, 20));
  await tab.click("Older");
  await tab.shows(VALUES, numbers(19, 0));
  await tab.shows(".toolbar [aria-disabled=true]", "Older");
  await tab.click("Newer");
  await tab.shows(VALUES, numbers(69, 20));

  await tab.page.getByLabel("Offset").fill("100");
  await tab.press("Enter");
  await tab.shows(VALUES, numbers(119, 100));
  await tab.shows(".pane h3, .pane .value", ["Partition 0, offset 100", "n100"]);
  assert.equal(tab.page.url(), `${tab.url}/#/topics/numbers?partition=0&offset=100`);
  await tab.click("Newer");
  await tab.shows(".toolbar [role=status]", "Nothing newer yet");
}

/** @type {(tab: Tab, count: number) => Promise<void>} */
async function fill(tab, count) {
  for (let left = count; left > 0; left -= AT_ONCE) {
    await Promise.all(Array.from({ length: Math.min(left, AT_ONCE) }, () => produce(tab.url, "feed", "filler")));
  }
}

/** @param {Tab} tab */
export async function theTailIsLiveAndBounded(tab) {
  await tab.go("topics/feed");
  await tab.shows(".empty h3", "No records yet");
  const form = tab.page.locator("form.send");
  await form.getByLabel("Value").fill("first");
  await form.getByLabel("Key").fill("k");
  await form.getByLabel("Headers").fill("no colon");
  await tab.click("Send");
  await tab.shows(".problem", 'Write the header "no colon" as name: value.');
  await form.getByLabel("Headers").fill("lang: en:GB");
  await tab.click("Send");
  await tab.shows(VALUES, "first");

  // Choosing a record pauses the tail.
  await tab.page.getByRole("listbox").getByRole("option").click();
  await tab.shows(".key, .headers div", ["k", "lang en:GB"]);
  await produce(tab.url, "feed", "second");
  await tab.shows(".lead", /^2 records/);
  await tab.shows(VALUES, "first");
  await tab.click("Live tail");
  await tab.shows(VALUES, ["second", "first"]);

  for (const newest of [121, 241]) {
    await fill(tab, 120);
    await tab.shows(".rows .row:first-child .cell-place", `0:${newest}`);
  }
  assert((await tab.texts(VALUES)).length <= TAIL_RECORDS);

  // Held up while a burst arrives, the tail finds itself behind.
  /** @type {(() => void)[]} */
  const held = [];
  let isHolding = true;
  await tab.page.route(/after=/, (route) => {
    // The page gives up on one that is held for long, and asks again.
    const release = () => route.continue().catch(() => {});
    return isHolding ? held.push(release) : release();
  });
  await eventually(() => fill(tab, 1).then(() => held.length > 0), true);
  await fill(tab, TAIL_RECORDS + 10);
  const { offset } = await produce(tab.url, "feed", "last");
  isHolding = false;
  for (const release of held) release();
  await tab.shows(".toolbar [role=status]", "Skipped ahead to keep up");
  await tab.shows(".rows .row:first-child .cell-place", `0:${offset}`);
  assert((await tab.texts(VALUES)).length <= 50);
  await tab.shows(".pane h3", "Partition 0, offset 0");
}
