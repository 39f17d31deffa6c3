// The other ways in and out: schemas, mirrors, how to call a pipeline, and the tools that an answer calls.

import assert from "node:assert/strict";
import { exec } from "node:child_process";
import { promisify } from "node:util";
import { call, produce } from "./calls.js";
import { eventually } from "./tab.js";
import { MARKUP } from "./text.js";

/** @import { Tab } from "./tab.js" */

/** @param {Tab} tab */
async function fitsAPhone({ page }) {
  await page.setViewportSize({ width: 375, height: 700 });
  await eventually(() => page.evaluate(() => document.documentElement.scrollWidth), 375);
  await page.setViewportSize({ width: 1360, height: 900 });
}

/** @param {Tab} tab */
export async function subjectsShowTheirVersions(tab) {
  /** @type {(subject: string, body: object) => Promise<unknown>} */
  const register = (subject, body) => call(tab.url, `../subjects/${encodeURIComponent(subject)}/versions`, body);
  const ticket = (/** @type {object[]} */ ...fields) => JSON.stringify({ type: "record", name: "Ticket", fields });
  const [input, hostile] = [{ name: "input", type: "string", doc: MARKUP }, `common/${MARKUP}?%`];
  await tab.go("schemas");
  await tab.shows(".empty h3", "No schemas yet");
  await register(hostile, { schema: '{"type": "enum", "name": "Mood", "symbols": ["CALM"]}' });
  await register("tickets-value", { schema: ticket(input) });
  const references = [{ name: "Mood", subject: hostile, version: 1 }];
  await register("tickets-value", {
    schema: ticket(input, { name: "mood", type: "Mood", default: "CALM" }),
    references,
  });
  await register("feed-key", { schemaType: "PROTOBUF", schema: 'syntax = "proto3"; message Key { int64 id = 1; }' });
  await tab.shows("tbody tr", [`${hostile} Avro 1 1`, "feed-key Protobuf feed 1 4", "tickets-value Avro tickets 2 3"]);
  await fitsAPhone(tab);

  await tab.page.getByRole("link", { name: "tickets-value" }).click();
  await tab.shows("[aria-label=Versions]", "Versions A new one must read the records of the latest. Backward v1 v2");
  await tab.shows("[aria-label='Version 2'] pre", /"name": "mood"/);
  await fitsAPhone(tab);
  await tab.page.getByRole("link", { name: "v1", exact: true }).click();
  const first = tab.page.locator("[aria-label='Version 1'] pre");
  assert.deepEqual(JSON.parse(await first.innerText()).fields, [input]);
  await tab.page.goBack();
  await tab.page.getByRole("link", { name: `${hostile} v1` }).click();
  await tab.shows("h1", `${hostile} Avro`);
  await tab.shows("pre", /"CALM"/);
  await fitsAPhone(tab);
  await tab.go("schemas/feed-key");
  await tab.shows("pre", /message Key { int64 id = 1; }/);
}

/**
 * The far side is the node itself, and then a port that the test holds and nobody listens on.
 * @type {(tab: Tab, cue: import("./cluster.js").Cue) => Promise<void>}
 */
export async function mirrorsShowTheirLinksAndLag(tab, cue) {
  await tab.go("mirrors");
  await tab.shows(".empty h3", "No mirrors yet");
  await cue("mirror");
  const [home, away] = ["home", "away"].map((name) => tab.page.getByRole("region", { name, exact: true }));
  await tab.shows(home.locator(".facts"), /^Link Up Far side \S+ Filter value != 'n0' Dead letters 0 in home.dlq$/);
  await tab.shows(home.locator("tbody tr"), "numbers Push copy.numbers Running 0 2 0");
  await tab.shows(away.locator(".facts"), /^Link Down/);
  await tab.shows(away.locator(".problem"), /127\.0\.0\.1/);
  await tab.shows(away.locator("tbody tr"), /^odd Push odd Waiting 6 0 0$/m);
  await tab.shows(away.locator("tbody tr"), /^blanks Pull blanks Waiting – 0 0$/m);
  await fitsAPhone(tab);
  await tab.go("overview");
  await tab.shows("[aria-label=Mirrors] tbody tr", /^away Down \S+ 6 –\nhome Up \S+ 0$/);
  await tab.page.locator(".box[title=blanks]").getByRole("img", { name: "Pulled by the mirror away" }).waitFor();
  await tab.go("events");
  await tab.shows(".events li:has([data-tone=bad]) .what", /^Mirror link lost away$/m);
  await tab.shows(".events .what", /^Schema registered tickets-value$/m);
}

/** @param {Tab} tab */
export async function theLinesThatCallAPipelineWork(tab) {
  for (const [address, card, answer] of [
    ["pipelines/write", "Call it", /"object":"chat.completion"/],
    ["pipelines/retort", "Call it", /"object":"chat.completion"/],
    ["pipelines/sort", "Call it", /"label":"/],
    ["pipelines/index", "Call it", /"embedding":\[/],
    ["models", "sorter", /"label":"/],
  ]) {
    await tab.go(`${address}`);
    await tab.shows("h1", new RegExp(`^${`${address}`.split("/").at(-1)}`, "i"));
    const doors = tab.page.getByRole("region", { name: `${card}`, exact: true }).locator(".doors");
    await doors.locator("summary").click();
    // The page's status may be from before the node had loaded its models, and then these two lines are missing.
    await tab.shows(doors.locator("h4"), /^OpenAI's API/);
    const [openAi, grpc] = await doors.locator("pre").allInnerTexts();
    const env = { ...process.env, no_proxy: "*" };
    await eventually(async () => (await promisify(exec)(openAi, { env })).stdout, answer);
    assert.match(grpc, /--grpc/);
  }
  await fitsAPhone(tab);
}

/** @param {Tab} tab */
export async function toolCallsAreShown(tab) {
  const tool_calls = [{ id: "call_1", type: "function", function: { name: MARKUP, arguments: '{"city":"Rome"}' } }];
  const first = { text: "", finish_reason: "tool_calls", tool_calls };
  const result = { ...first, choices: [first, { text: "Sunny.", finish_reason: "stop" }], usage: { prompt_tokens: 1 } };
  const headers = [{ name: "fatwood.id", value: "made-up" }];
  await produce(tab.url, "feed", JSON.stringify(result), { headers });
  await produce(tab.url, "feed", JSON.stringify({ text: "Odd.", tool_calls: [null, { function: 7 }] }), { headers });
  await tab.go("topics/feed");
  await tab.shows(".rows .gist", ["Odd.", `${MARKUP}({"city":"Rome"})`]);

  // The models here are random, so the result that the box is shown is the one above.
  const record = { value: { text: JSON.stringify(result), bytes: 1 }, headers: [] };
  await tab.page.route("**/outcome?*", (route) => route.fulfill({ json: { outcome: "result", record, unread: [] } }));
  await tab.go("pipelines/write");
  await tab.shows("h1", "write Running");
  await tab.click("Send");
  await tab.shows(".answer .tool-call", `Calls ${MARKUP} { "city": "Rome" }`);
  await tab.shows(".answer h4, .answer blockquote", ["Choice 1", "Choice 2", "Sunny."]);
  await tab.page.unrouteAll();
}
