// The console without a mouse, and its two themes.

import assert from "node:assert/strict";
import { eventually } from "./tab.js";

/** @import { Tab } from "./tab.js" */

/** @param {Tab} tab */
export async function everythingIsInReach(tab) {
  const { page } = tab;
  await tab.go("overview");
  await page.reload();
  await tab.shows("h1", "Overview");
  await tab.press("Tab");
  await tab.shows(":focus", "Skip to content");
  await tab.press("Enter", "Tab");
  await tab.shows(":focus .title", "prompts");
  await tab.press("Tab", "Enter");
  await tab.shows("h1", "gpu Waiting");

  await tab.press("?");
  await tab.shows("dialog[open] h2", "Keyboard shortcuts");
  await tab.press("Escape");
  await tab.shows("dialog[open]", []);

  await tab.press("g", "t");
  await tab.shows("h1", "Topics");
  await tab.press("/");
  await page.keyboard.type("feed");
  await tab.press("Tab", "Enter");
  await tab.shows(".rows .row:first-child .cell-value", "last");
  await tab.press("r", "ArrowDown", "ArrowDown");
  await tab.shows(".row:nth-child(2)[aria-selected=true] .cell-value, .pane .value", ["filler", "filler"]);

  await page.locator(".pane .value").selectText();
  await tab.press("r");
  const state = () => page.evaluate(() => [document.activeElement?.id, String(getSelection())]);
  for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/api/status");
  assert.deepEqual(await state(), ["records", "filler"]);
  await tab.press("Escape");
  await tab.shows(".pane", []);

  await tab.press("l", "s");
  await page.keyboard.type("typed, not taken for shortcuts?");
  await tab.press("Control+Enter");
  await tab.shows(".rows .row:first-child .cell-value", "typed, not taken for shortcuts?");
}

/** @param {Tab} tab */
export async function themesFollowTheSystemUntilChosen(tab) {
  const { page } = tab;
  const [light, dark] = ["rgb(248, 246, 242)", "rgb(19, 17, 16)"];
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await eventually(background, light);
  await page.emulateMedia({ colorScheme: "dark" });
  await eventually(background, dark);
  await tab.click("Use the light theme");
  await page.reload();
  await eventually(background, light);
  await tab.press("t");
  await eventually(background, dark);
  await page.emulateMedia({ colorScheme: "light" });
  await eventually(background, light);
}
