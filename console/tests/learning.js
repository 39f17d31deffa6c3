// The learning loop, from feedback on a result to a promotion and back. Each scene goes on from the one before.

import assert from "node:assert/strict";
import { knots } from "../js/learning/versions.js";
import { call, produce } from "./calls.js";
import { eventually } from "./tab.js";
import { MARKUP } from "./text.js";

/** @import { Experiment, Run } from "../js/api/learning.js" */
/** @import { Page } from "../js/api/shapes.js" */
/** @import { Tab } from "./tab.js" */

const WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
const COUNTS = "[aria-label=Feedback] dd b";
const VERSIONS = "[aria-label=Versions] tbody :is(.version, .badge, .under:not(:empty))";

/** @type {(tab: Tab, topic: string) => Promise<any[]>} */
async function values(tab, topic) {
  /** @type {Page} */
  const { records } = await call(tab.url, `topics/${topic}/records?limit=200`);
  return records.map((it) => JSON.parse(it.value?.text ?? ""));
}

/**
 * Sends so many more records, each with a key of its own, and gives their results.
 * @param {Tab} tab
 * @param {number} length
 */
async function ask(tab, length) {
  const before = (await values(tab, "triaged")).length;
  const texts = Array.from({ length }, (_, n) => `${WORDS[n % 10]} ${WORDS[Math.floor(n / 10)]}`);
  await Promise.all(texts.map((key) => produce(tab.url, "complaints", key, { key })));
  await eventually(async () => (await values(tab, "triaged")).length, before + length);
  return (await values(tab, "triaged")).slice(before);
}

/** @type {(tab: Tab, feedback: object[]) => Promise<unknown>} */
const rate = (tab, feedback) => call(tab.url, "../v1/feedback", feedback);

/** @type {(tab: Tab, button: string, verb: string, done: string) => Promise<void>} */
async function order(tab, button, verb, done) {
  await tab.click(button);
  await tab.page.getByRole("dialog").getByRole("button", { name: verb, exact: true }).click();
  await tab.shows(".done, dialog[open]", done);
}

/** @param {Tab} tab */
async function assertFitsAPhone(tab) {
  await tab.page.setViewportSize({ width: 375, height: 700 });
  await eventually(() => tab.page.evaluate(() => document.documentElement.scrollWidth), 375);
  await tab.page.setViewportSize({ width: 1360, height: 900 });
}

/** Version 5 came after a rollback to 2, and the parent of 2 is forgotten. */
export function eachVersionLeadsToItsParent() {
  const versions = [
    [5, 2],
    [4, 3],
    [3, 2],
    [2, 1],
  ].map(([variant, parent]) => ({ variant, parent }));
  assert.deepEqual(knots(versions), [
    { lane: 0, above: [], parent: 0 },
    { lane: 1, above: [0], parent: 1 },
    { lane: 1, above: [0, 1], parent: 0 },
    { lane: 0, above: [0], parent: undefined },
  ]);
}

/** @type {(tab: Tab, cue: import("./cluster.js").Cue) => Promise<void>} */
export async function feedbackIsGivenAndCounted(tab, cue) {
  const { page } = tab;
  const judged = async () =>
    (await values(tab, "triage.judged")).map((it) => [it.score, it.correction ?? null, it.comment ?? null]);
  await cue("learn");
  await tab.go("pipelines");
  await tab.shows(".aide", [
    "parked.join Joiner of parked",
    "triage.join Joiner of triage",
    "triage.shadow.twin Shadow of triage",
  ]);
  await tab.go("pipelines/triage");
  await tab.shows(COUNTS, ["0", "0", "0", "0"]);
  await page.getByRole("textbox", { name: "Value" }).fill(MARKUP.slice(0, 8));
  await tab.click("Send");
  await tab.click("Give feedback");
  await tab.click("Send feedback");
  await tab.shows(".rating .problem", "Give a score, a correction or a comment.");
  await page.getByLabel("Score", { exact: true }).fill("0.25");
  await tab.click("Send feedback");
  await tab.shows(".rating small", "The feedback is stored.");
  await tab.shows(COUNTS, ["1", "0", "0", "0"]);

  await tab.go("topics/triaged?partition=0&offset=0");
  await tab.shows(".pane .rating", "Give feedback");
  await tab.press("f", "0", "Tab");
  await page.keyboard.insertText(MARKUP);
  await tab.press("Tab");
  await page.keyboard.type("number");
  await tab.press("Control+Enter");
  await eventually(judged, [
    [0.25, null, null],
    [0, "number", MARKUP],
  ]);

  await produce(tab.url, "opinions", '{"id": "nobody", "score": 1}');
  await produce(tab.url, "opinions", '{"id": "nothing", "score": 1}');
  await produce(tab.url, "opinions", "{");
  await tab.go("pipelines/triage");
  await tab.shows(COUNTS, ["2", "2", "1", "0"]);
  await page.getByRole("link", { name: "See what was not joined" }).click();
  await page.getByRole("option", { name: /nobody/ }).click();
  await tab.shows("h1, .pane :is(.kind, .rating)", ["triage.join.dlq", "unknown_id"]);
}

/** @param {Tab} tab */
export async function aRunShowsItsCurve(tab) {
  await rate(
    tab,
    (await ask(tab, 19)).map(({ id }) => ({ id, correction: "number" })),
  );
  await tab.go("learning");
  await tab.shows("tbody tr", /^triage Running sorter opinions 1 0$/m);
  await tab.page.getByRole("link", { name: "triage", exact: true }).click();
  await tab.shows(COUNTS, ["21", "2", "1", "0"]);
  await order(tab, "Tune", "Start a run", "Run 1 is queued.");
  await tab.shows(".run .facts", /^Run 1 Better triage.v2 Method head Begins with v1 /);

  /** @type {{ runs: Required<Run>[] }} */
  const {
    runs: [{ report }],
  } = await call(tab.url, "pipelines/triage/runs");
  const digits = (/** @type {number} */ loss) => Number(loss.toPrecision(3));
  await tab.shows(".run tbody tr", [
    `Live then ${digits(report.live.loss)} 0%`,
    `Tuned ${digits(report.tuned.loss)} 100%`,
  ]);
  const chart = tab.page.getByRole("img", { name: "Training loss by step" });
  for (const { step, loss } of report.curve.slice(-2).reverse()) {
    await chart.press("ArrowLeft");
    await tab.shows(".readout", `Step ${step.toLocaleString("en")} Training loss ${digits(loss)}`);
  }
  await tab.shows(VERSIONS, ["v2 triage.v2", "Tuned from v1 by run 1", "Candidate", "v1 sorter", "Live"]);
  await tab.go("models");
  await tab.shows("[aria-label=sorter] .adapters tbody tr", /^triage.v2 \(tuned\) Running /);

  await tab.go("learning/parked");
  await order(tab, "Tune", "Start a run", "Run 1 is queued.");
  await order(tab, "Cancel run 1", "Cancel the run", "Run 1 is cancelled.");
  await tab.shows(".run", "Run 1 Cancelled");
  await tab.click("Tune");
  await call(tab.url, "pipelines/parked/runs", {});
  await tab.click("Start a run");
  await tab.shows("dialog[open] .problem", /^run 2 of pipeline "parked" has not ended/);
  await tab.click("Not now");
  tab.faults = tab.faults.filter((fault) => !fault.includes("status of 409"));
}

/** @param {Tab} tab */
export async function reportsCompareTheAnswers(tab) {
  const figures = ".tile b";
  await call(tab.url, "pipelines/triage/replays", { model: "triage.v2" });
  await tab.go("learning/triage");
  await tab.page.getByRole("link", { name: "Replay 1" }).click();
  await tab.shows("h1", "Replay 1 Finished");
  await tab.shows(figures, /^20\n0%\n0\.\d{3}\n0$/);
  await tab.shows(".sides tbody tr", /^Match the correction 0 of 20 \(0%\) 20 of 20 \(100%\)$/m);
  await tab.shows(
    ".examples li:first-child dl + dl",
    /^Original (repairs|sales|other) Replayed number Correction number$/,
  );
  await assertFitsAPhone(tab);

  await tab.go("learning/triage?shadow=twin");
  await tab.shows("h1", "Shadow twin Running");
  await eventually(() => tab.click("Refresh").then(() => tab.texts(figures)), ["20", "100%", "1.000", "0"]);
}

/** @param {Tab} tab */
export async function anExperimentEndsInAPromotionAndARollback(tab) {
  const results = await ask(tab, 40);
  await rate(
    tab,
    results.map(({ id, label }) => ({ id, score: label === "number" })),
  );
  await tab.go("learning/triage");
  await tab.shows(COUNTS, ["61", "2", "1", "0"]);
  /** @type {Experiment} */
  const { arms } = await call(tab.url, "pipelines/triage/experiment");
  const [live, tuned] = ["sorter", "triage.v2"].map((model) => results.filter((it) => it.model === model).length);
  const [high, low] = [arms[0].interval?.high, arms[1].interval?.low].map(Number);
  await tab.shows("[aria-label='Mean score'] li", [
    `v1 sorter 0.00 (0.00 to ${high.toFixed(2)}) ${live} samples`,
    `v2 triage.v2 1.00 (${low.toFixed(2)} to 1.00) ${tuned} samples`,
  ]);
  const start = await tab.page
    .locator("[aria-label='Mean score'] .bar")
    .last()
    .evaluate((it) => it.style.left);
  assert(Math.abs(Number.parseFloat(start) - 100 * low) < 0.01, `the bar starts at ${start}, not at ${low}`);
  await tab.shows(
    "[aria-label='Gain over v1'] li",
    /^v2 triage.v2 \+1.00 \(\S+ to \+1.00\) (Better|Evidence .* of 20)$/,
  );
  await assertFitsAPhone(tab);

  const tunedRow = ["v2 triage.v2", "Tuned from v1 by run 1"];
  await order(tab, "Promote v2", "Promote", "v2 (triage.v2) is live. v1 no longer answers.");
  await tab.shows(VERSIONS, [...tunedRow, "Live", "v1 sorter", "Former"]);
  await order(tab, "Roll back", "Roll back", "v1 (sorter) is live. v2 no longer answers.");
  await tab.shows(VERSIONS, [...tunedRow, "Withdrawn", "v1 sorter", "Live"]);

  await tab.go("events");
  await tab.page.getByLabel("Filter events").fill("triage");
  await eventually(
    async () => [...new Set(await tab.texts(".what:has(a.tag)"))],
    [
      "Rolled back triage triage.v2",
      "Promoted triage triage.v2",
      "Replay finished triage replay 1",
      "Replay started triage replay 1",
      "Candidate added triage triage.v2",
      "Tuning done triage run 1",
      "Tuning started triage run 1",
      "Tuning queued triage run 1",
    ],
  );
}
