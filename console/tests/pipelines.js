// The flow, the charts, and sending records through pipelines.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { call, produce } from "./calls.js";
import { eventually } from "./tab.js";

/** @import { Page } from "../js/api/shapes.js" */
/** @import { Tab } from "./tab.js" */

/** @param {string} model */
const references = (model) =>
  JSON.parse(readFileSync(new URL(`../../tests/references/tiny/${model}.json`, import.meta.url), "utf8"));

/** @type {(tab: Tab, value: string) => Promise<void>} */
async function send(tab, value) {
  await tab.page.getByRole("textbox", { name: "Value" }).fill(value);
  await tab.click("Send");
}

/** @param {Tab} tab */
export async function theOverviewDrawsTheFlow(tab) {
  const box = (/** @type {string} */ name) => tab.page.locator(`.box[title="${name}"]`);
  await tab.shows(".heading .badge", "1 pipeline waiting");
  await tab.shows(box("sort"), /^sort sorter .* lag 0$/);
  await tab.shows(box("gpu"), "gpu embedder Waiting lag 0");
  await tab.shows(box("tickets"), "tickets 0/s 2 kept");
  await tab.shows(box("sort.dlq"), "sort.dlq 1");
  await tab.shows(box("vectors"), /^vectors .* 1 kept$/);
  assert.equal(await tab.page.locator(".edge").count(), 12);

  const chain = await Promise.all(["tickets", "sort", "sorted", "index", "vectors"].map((it) => box(it).boundingBox()));
  assert(chain.every((it, index) => index === 0 || Number(it?.x) > Number(chain[index - 1]?.x)));
  await box("gpu").click();
  await tab.shows("h1", "gpu Waiting");
  await tab.shows(".problem", /^no node has the label "gpu"/);
}

/** @param {Tab} tab */
export async function aRecordIsSentAndAnswered(tab) {
  const value = tab.page.getByRole("textbox", { name: "Value" });
  await tab.go("pipelines/sort");
  await eventually(() => value.inputValue(), '{"input": "It arrived early and works perfectly."}');
  await tab.shows("[aria-label=Runners] tbody tr", "Node 1 0, 1");
  const { text, prompt_tokens } = references("bert-classifier")[1];
  await send(tab, JSON.stringify({ input: text }));
  await tab.shows(".verdict", "repairs");
  await tab.shows(".scores li", ["repairs 55.9%", "other 29.5%", "sales 14.6%"]);
  await tab.shows(".answer .facts", new RegExp(`^Time .*s Tokens in ${prompt_tokens.length}$`));
  await tab.page.getByText("Raw JSON").click();
  await tab.shows(".answer [data-kind=JSON]", /"label": "repairs"/);

  await send(tab, "{");
  await tab.shows(".answer .badge, .answer .kind", ["Dead letter", "decode"]);
  await tab.shows(".rows .cell-kind", ["decode", "request"]);

  await tab.go("topics/sorted");
  await tab.shows(".rows .gist", /^repairs ?Rain, in the north!\nrepairs ?The tin hat.$/);

  await tab.go("pipelines/write");
  await eventually(() => value.inputValue(), "What is the capital of France?");
  await send(tab, "the tin hat");
  await tab.shows(".answer .facts", /Tokens in 26 Tokens out 8 Finish length$/);
  await tab.shows("blockquote", references("qwen2")[0].text.slice(0, 8));

  await tab.go("pipelines/index");
  await tab.shows("h1", "index Running");
  await eventually(() => value.inputValue(), /^{"label": "Resin/);
  await tab.click("Use the latest input");
  await eventually(() => value.inputValue(), /^{"id":.*"label":"repairs"/);
  await tab.click("Send");
  await tab.shows(".verdict", /^64 dimensions norm \d/);
}

/** @param {Tab} tab */
export async function aPausedPipelineKeepsItsRecords(tab) {
  await tab.go("pipelines/sort");
  await tab.shows("h1, [aria-label=Lag] b", ["sort Running", "0"]);
  await tab.click("Pause");
  await tab.shows("h1", "sort Paused");
  await tab.shows("[aria-label=Runners] .note", "No node is working on it.");
  const { offset } = await produce(tab.url, "tickets", '{"input": "a"}', { partition: 1 });

  await tab.go("groups");
  const group = tab.page.locator(".group", { hasText: "fatwood.sort" });
  await group.locator("summary").click();
  await tab.shows(group.locator("tbody tr"), new RegExp(`^tickets 1 ${offset} ${offset + 1} 1$`, "m"));

  await tab.go("pipelines/sort");
  await send(tab, '{"input": "The tin hat."}');
  await tab.shows(".answer", "Waiting The pipeline is paused. The record is kept for it.");
  await tab.shows("[aria-label=Lag] b", "2");
  await tab.click("Resume");
  await tab.shows(".scores li", ["repairs 39.2%", "sales 34.2%", "other 26.7%"]);
  await tab.shows("h1, [aria-label=Lag] b", ["sort Running", "0"]);
}

/** @param {Tab} tab */
export async function chartsStartFromHistory(tab) {
  /** @param {() => Promise<unknown>} probe */
  const keepBusyUntil = (probe) =>
    eventually(() => produce(tab.url, "sorted", '{"label": "hat"}').then(probe).then(Boolean), true);
  const findFigures = async () => {
    /** @type {Page} */
    const { records } = await call(tab.url, "topics/fatwood.metrics/records?limit=500");
    const all = records.map(({ timestamp, value }) => ({ ...JSON.parse(value?.text ?? ""), timestamp }));
    return all.find((it) => it.pipeline === "index" && it.results > 0);
  };
  await keepBusyUntil(findFigures);
  const { timestamp, results } = await findFigures();

  await tab.go("pipelines/index");
  await tab.page.reload();
  const chart = tab.page.getByRole("img", { name: "Throughput over time" });
  const stepBack = async () => {
    await chart.press("ArrowLeft");
    return chart.locator("time").getAttribute("datetime");
  };
  await eventually(stepBack, new Date(timestamp).toJSON());
  await tab.shows(".readout .series", [`Results ${results / 10}/s`, "Dead letters 0/s"]);

  await tab.go("overview");
  await keepBusyUntil(() => tab.page.locator(".edge[data-role=output] .sparks").count());
  await tab.page.getByRole("img", { name: "Latency over time" }).hover();
  await tab.shows(".readout .series", /^p50 .*\np95 .*\np99 /);
}

/** @type {(tab: Tab, cue: import("./cluster.js").Cue) => Promise<void>} */
export async function aPipelineWithoutAModelShowsItsSteps(tab, cue) {
  await cue("shape");
  await tab.go("overview");
  await tab.shows(tab.page.locator('.box[title="sieve"]'), /^sieve No model /);
  await tab.shows(tab.page.locator('.box[title="loud"]'), /^loud .* 0 kept$/);
  await eventually(() => tab.page.locator(".edge[data-role=tokens]").count(), 1);

  await tab.go("pipelines/sieve");
  await tab.shows("[aria-label=Steps] tbody tr", [
    "Keep value.text Others are dropped",
    "Make {'said': value.text}",
    "Route result.said is upper loud",
  ]);
  await eventually(
    () => tab.page.getByRole("textbox", { name: "Value" }).inputValue(),
    '{"text": "It arrived early and works perfectly."}',
  );
  await send(tab, '{"text": "HAT"}');
  await tab.shows(".answer", /^Result .*"said": ?"HAT"/);
  await send(tab, '{"text": ""}');
  await tab.shows(".answer .badge", "Dropped");
}
