// The views of the cluster, with nothing in it and with something, and what they do when nodes go away.

import assert from "node:assert/strict";
import { call, produce } from "./calls.js";
import { eventually, Tab } from "./tab.js";

/** @typedef {(name: "proceed" | "lose_majority" | "commit" | "shape" | "learn" | "mirror" | "context" | "stop" | "start" | "end") => Promise<void>} Cue */

/** @param {Tab} tab */
export async function emptyViewsSayWhatToType(tab) {
  const apply = `fatwood apply manifest.toml --url ${tab.url}`;
  const { nodes } = await call(tab.url, "status");
  for (const [address, title, ...commands] of [
    ["overview", "No pipelines yet", apply],
    ["topics", "No topics yet", `echo hello | fatwood produce greetings --url ${tab.url}`],
    ["pipelines", "No pipelines yet", apply],
    ["tables", "No tables yet", apply],
    ["indexes", "No indexes yet", apply],
    ["dead-letters", "No dead letters"],
    ["models", "No models yet", apply],
    ["groups", "No consumer groups yet", `kcat -b ${nodes[0].kafka} -G my-group TOPIC`],
    ["transactions", "No transactions yet"],
    ["pipelines/absent", "There is no such pipeline"],
    ["absent", "There is no such page"],
  ]) {
    await tab.go(address);
    await tab.shows(".empty h3, .command", [title, ...commands]);
  }
}

/** @type {(tab: Tab, cue: Cue) => Promise<void>} */
export async function aLostMajorityIsAnnounced(tab, cue) {
  await tab.go("nodes");
  await tab.shows(".lead", "The cluster survives the loss of any one node.");
  await tab.shows(".card > header", ["Node 1 this node Up", "Node 2 Up", "Node 3 Up"]);
  await tab.shows(".banner", []);
  await cue("lose_majority");
  await tab.shows(".banner", /^This node has no majority. There is no majority without nodes 2 and 3/);
  await tab.shows(".card > header .badge", ["Up", "Down", "Down"]);
  await tab.shows(".tile b", /^1 of 3\n0 nodes/);
}

/** @param {Tab} tab */
export async function tablesShowTheStatus(tab) {
  await tab.go("pipelines");
  await tab.shows("td:first-child", ["gpu", "index", "sort", "write"]);
  await tab.shows("tbody tr", /^gpu Waiting no node has the label "gpu".* prompts vectors embedder /);
  await tab.shows("tbody tr", /^sort Running tickets sorted sorter .* 0 1$/m);

  await tab.go("topics");
  await tab.shows("[aria-label='Internal topics'] td:first-child", /^fatwood.events\nfatwood.metrics$/m);
  await tab.page.getByLabel("Filter topics").fill("NUMB");
  await tab.shows("tbody tr", /^numbers 0\/s 125 [\d.]+ [KM]iB 2 7 days$/);

  await tab.go("models");
  await tab.shows(".card > header", ["embedder embed Running", "sorter classify Running", "writer generate Running"]);
  const { models } = await call(tab.url, "status");
  const tokens = models[2].replicas[0].kv_cache_tokens.toLocaleString("en");
  await tab.shows("[aria-label=writer] tbody tr", `Node 1, cpu Running 0 of ${tokens} tokens 0`);

  await tab.go("events");
  await tab.page.getByLabel("Filter events").fill("model loaded");
  const loaded = ["embedder", "sorter", "writer"].map((model) => `Model loaded ${model}`);
  await eventually(async () => [...new Set(await tab.texts(".what"))].sort(), loaded);
}

/** @param {Tab} tab */
export async function aHiddenTabAsksNothing(tab) {
  const hide = (/** @type {boolean} */ value) =>
    tab.page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await tab.go("nodes");
  await hide(true);
  let asked = 0;
  tab.page.on("request", (request) => request.url().endsWith("/api/status") && asked++);
  // A visible tab is the clock.
  const other = await Tab.open(tab.browser, tab.url);
  for (let polls = 0; polls < 2; polls++) await other.page.waitForResponse("**/api/status");
  await other.page.close();
  assert(asked <= 1, `a hidden tab asked ${asked} times`);
  await Promise.all([tab.page.waitForResponse("**/api/status"), hide(false)]);
}

/** @type {(tab: Tab, cue: Cue) => Promise<void>} */
export async function theNodeGoesAndComesBack(tab, cue) {
  await tab.go("topics/texts");
  await tab.shows(".rows .cell-place", "0:0");
  await cue("stop");
  await tab.shows(".banner", /^The node does not answer. This is how things stood at /);
  await tab.shows(".rows .cell-place", "0:0");
  await cue("start");
  await tab.shows(".banner", []);
  await produce(tab.url, "texts", "back again");
  await tab.shows(".rows .cell-value", /^back again\n/);
  // The browser logs each call that went unanswered.
  tab.faults = tab.faults.filter((fault) => !fault.startsWith("Failed to load resource"));
}
