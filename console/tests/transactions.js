// Transactions, and the records of a topic that has them. tests/it/console.rs has left one open in `ledger`.

import assert from "node:assert/strict";
import { MARKUP } from "./text.js";

/** @import { Cue } from "./cluster.js" */
/** @import { Tab } from "./tab.js" */

/** @param {Tab} tab */
export async function anOpenTransactionIsListed(tab) {
  await tab.go("nodes");
  await tab.shows("h1", "Nodes");
  await tab.press("g", "x");
  await tab.shows("[aria-label=Active] td:not(:nth-child(4), :last-child)", [MARKUP, "Open", "ledger 0", "1 h"]);
  await tab.shows("[aria-label=Active] td:nth-child(4)", /^\d+ (s|min)/);
  await tab.shows("[aria-label=Idle] td:nth-child(-n + 2)", ["billing", "Aborted"]);
  assert.equal(await tab.page.locator("main :is(script, img)").count(), 0);
  await tab.page.getByLabel("Filter ids or topics").fill("LEDG");
  await tab.shows("tbody b", MARKUP);
}

/** @type {(tab: Tab, cue: Cue) => Promise<void>} */
export async function aTailWaitsForTheCommit(tab, cue) {
  await tab.go("topics/ledger");
  await tab.shows(".holdup", /^An open transaction holds back partition 0 from offset 4\./);
  await tab.shows(".rows .cell-value", "paid");
  await cue("commit");
  await tab.shows(".rows .cell-value", ["plain", "due", "paid"]);
  await tab.shows(".holdup", []);
  await tab.go("transactions");
  await tab.shows("[aria-label=Active] .note", "None is open.");
  await tab.shows("[aria-label=Idle] .badge", /Committed/);
}
