// Tables and indexes, and what a pipeline takes from them.

import assert from "node:assert/strict";
import { produce } from "./calls.js";
import { eventually } from "./tab.js";
import { MARKUP } from "./text.js";

/** @import { Cue } from "./cluster.js" */
/** @import { Tab } from "./tab.js" */

/** A path could not hold it as it is. */
const KEY = `../${MARKUP}?`;
const ROW = `{ "id": 12345678901234567890123, "name": "${MARKUP}" }`;

/** @param {Tab} tab */
async function assertInertAndFitsAPhone({ page }) {
  assert.equal(await page.locator("main :is(script, img)").count(), 0);
  await page.setViewportSize({ width: 375, height: 700 });
  await eventually(() => page.evaluate(() => document.documentElement.scrollWidth), 375);
  await page.setViewportSize({ width: 1360, height: 900 });
}

/** @type {(tab: Tab, cue: Cue) => Promise<void>} */
export async function aKeyIsLookedUp(tab, cue) {
  await cue("context");
  await produce(tab.url, "profiles", ROW, { key: KEY });
  await tab.go("tables");
  await tab.shows("tbody tr", "riders Running profiles advise 1 0");
  await tab.page.getByRole("link", { name: "riders" }).click();
  await tab.page.getByRole("textbox", { name: "Key" }).fill(KEY);
  await tab.click("Look up");
  await tab.shows(".outcome .value", ROW);
  await assertInertAndFitsAPhone(tab);
}

/** @param {Tab} tab */
export async function aSearchShowsWhatAQueryFinds(tab) {
  for (const [key, shop, lang, body] of [
    [MARKUP, "acme", "en", "<img src=x>"],
    ["hut", "acme", "de", "der Hut"],
    ["rival", "other", "en", "the tin hat"],
  ]) {
    await produce(tab.url, "pages", JSON.stringify({ shop, lang, body }), { key });
  }
  await tab.go("indexes");
  await tab.shows("tbody tr", "manuals Running pages embedder advise 3 0");
  await tab.page.getByRole("link", { name: "manuals" }).click();
  await tab.shows("[aria-label=Generations] tbody tr", "1 serves Running embedder manuals.index-1 100% 3 0");
  await tab.page.getByLabel("Query").fill("der Hut");
  await tab.page.getByLabel("Tenant").fill("acme");
  await tab.click("Search");
  await tab.shows(".passages code", ["hut", MARKUP]);

  await tab.page.getByLabel("Where lang is").fill("en");
  await tab.page.getByLabel("Reranker").selectOption("ranker");
  await tab.click("Search");
  await tab.shows(".passages :is(code, .tag, p)", [MARKUP, "lang: en", "<img src=x>"]);
  await tab.shows(".outcome .facts", /Reranking \d/);
  await assertInertAndFitsAPhone(tab);
}

/** @param {Tab} tab */
export async function aPipelineShowsWhatItDrawsOn(tab) {
  await tab.go("pipelines/advise");
  await tab.shows("[aria-label='Look-ups and retrieval'] tbody tr", [
    "rider Table riders key Running",
    "passages Index manuals 2 passages, reranked by ranker {{ value.question }} Running",
  ]);
  await tab.page.getByLabel("Value").fill('{"question": "hat"}');
  await tab.page.getByLabel("Key", { exact: true }).fill(KEY);
  await tab.click("Send");
  await tab.shows(".used .value", ROW);
  await eventually(async () => (await tab.texts(".used .passages code")).sort(), [MARKUP, "hut"]);
  await tab.shows("[aria-label=Memory] .facts", "Keeps 5 turns of each key For 1 h Conversations 1 Turns held 1");
  await tab.shows("[aria-label='Service levels'] .facts", /Similar questions Above 0.99, by embedder Similar hits 0$/);
  await assertInertAndFitsAPhone(tab);

  await tab.go("topics/advice?partition=0&offset=0");
  await tab.shows(".pane .used .value", ROW);
  await produce(tab.url, "clicks", "{}", { key: "ann" });
  await tab.go("pipelines/tally");
  await tab.shows("[aria-label=Windows] .facts", "Size 1 h Grace 30 days Open 1 Records in them 1");
  await tab.page.locator(".doors summary").click();
  await tab.shows(".doors h4", /^A record to clicks\n/);
}
