// Things keep to their places: boxes in a large flow, and views on a small screen.

import assert from "node:assert/strict";
import { FlowLayout } from "../js/parts/flow-layout.js";
import { productsOf } from "../js/state/wiring.js";

/** @import { Pipeline } from "../js/api/shapes.js" */
/** @import { Tab } from "./tab.js" */

/** Fifty pipelines at a time, which share topics and read each other's results and dead letters. */
export function boxesNeverOverlap() {
  let seed = 1;
  const below = (/** @type {number} */ limit) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % limit;
  };
  for (let round = 0; round < 100; round++) {
    const pipelines = Array.from({ length: 50 }, (_, index) => {
      const from = below(40);
      const later = () => `t${from + 1 + below(30)}`;
      const dead_letter = [later(), "shared.dlq", `p${index}.dlq`][Math.min(below(8), 2)];
      const routes = Array.from({ length: round % 2 && below(3) }, () => ({ when: null, output: later() }));
      const token_output = round % 2 && below(4) === 0 ? `p${index}.tokens` : null;
      const topics = { input: `t${from}`, output: later(), dead_letter, token_output };
      return /** @type {Pipeline} */ ({ name: `p${index}`, routes, ...topics });
    });
    const { boxes, edges, height } = new FlowLayout(pipelines);
    const topics = new Set(pipelines.flatMap((it) => [it.input, ...productsOf(it), it.dead_letter]));
    assert.deepEqual([boxes.length, edges.length], [50 + topics.size, 100 + pipelines.flatMap(productsOf).length]);
    for (const box of boxes) {
      const neighbours = boxes.filter((other) => other !== box && other.column === box.column);
      assert(
        neighbours.every((other) => Math.abs(other.y - box.y) >= (other.height + box.height) / 2),
        `${box.name} overlaps`,
      );
      assert(box.y >= box.height / 2 && box.y + box.height / 2 <= height, `${box.name} is outside`);
      const passing = edges.filter(({ from, to }) => from.column < box.column && box.column < to.column);
      assert(
        passing.every(({ lane }) => Math.abs(lane - box.y) > box.height / 2),
        `${box.name} hides an edge`,
      );
    }
    assert(edges.every(({ from, to }) => from.column < to.column));
  }
}

/** @param {Tab} tab */
export async function everyViewFitsAPhone(tab) {
  await tab.page.setViewportSize({ width: 375, height: 700 });
  for (const [address, landmark] of [
    ["overview", ".events"],
    ["pipelines", "td .badge"],
    ["pipelines/sort", ".rows"],
    ["topics", ".topics"],
    ["topics/odd?partition=0&offset=0", ".pane"],
    ["groups", ".group"],
    ["transactions", "td .badge"],
    ["dead-letters", ".rows"],
    ["models", ".replicas"],
    ["nodes", ".sheet"],
    ["events", ".events"],
  ]) {
    await tab.go(address);
    await tab.page.locator(landmark).first().waitFor();
    assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 375, address);
  }
  await tab.page.setViewportSize({ width: 1360, height: 900 });
}
