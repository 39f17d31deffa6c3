// Service levels, with tenants whose names are anyone's text.

import assert from "node:assert/strict";
import { produce } from "./calls.js";
import { eventually } from "./tab.js";
import { MARKUP } from "./text.js";

/** @import { Tab } from "./tab.js" */

/** @param {Tab} tab */
export async function tenantsShowWhatTheyWaitFor(tab) {
  const hostile = `${MARKUP}\u202e${"w".repeat(150)}`;
  for (const key of [hostile, hostile, hostile, "constructor", "constructor"]) {
    await produce(tab.url, "calls", "the tin hat", { key });
  }
  await tab.go("pipelines/metered");
  const card = tab.page.getByRole("region", { name: "Service levels" });
  await tab.shows(
    card.locator(".facts"),
    "Priority 7 Deadline 1 h Tenant key Running 0 Waiting for a turn 0 Waiting for a limit 3",
  );
  const rows = async () =>
    (await tab.texts(card.locator("tbody tr"))).map((it) => it.replace(/ \d+ min.*/, " minutes"));
  await eventually(rows, [
    `${hostile.replace("\u202e", "‹U+202E›")} 1 – 1 0 2 Tokens per minute next in minutes`,
    "constructor 1 – 1 0 1 Tokens per minute next in minutes",
    "default 1 – 1 0 0",
    "gold 4 1,200 1 0 0",
  ]);
  assert.equal(await card.locator("script, img").count(), 0);
  await tab.page.setViewportSize({ width: 375, height: 700 });
  await eventually(() => tab.page.evaluate(() => document.documentElement.scrollWidth), 375);
  await tab.page.setViewportSize({ width: 1360, height: 900 });

  await tab.go("pipelines");
  await tab.shows("tbody tr", /^metered Running .* 3 \d 0$/m);
}

/** @param {Tab} tab */
export async function aCacheShowsItsHitRate(tab) {
  await tab.go("pipelines/retort");
  const askAgain = async () => {
    await produce(tab.url, "loud", '{"said": "the tin hat"}');
    return tab.texts("[aria-label='Service levels'] .facts");
  };
  await eventually(askAgain, /Cached for 5 m Cache hits [1-9]\d+% of [1-9]\d*$/);
}

/** @param {Tab} tab */
export async function anOutputSchemaIsShownAsText(tab) {
  await tab.go("pipelines/form");
  const card = tab.page.getByRole("region", { name: "Output schema" });
  await card.locator("summary").click();
  const shown = JSON.parse(await card.locator("pre").innerText());
  assert.deepEqual(shown, { type: "boolean", description: "<img src=x onerror=window.ran=1>" });
}
