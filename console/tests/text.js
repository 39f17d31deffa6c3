// Whatever a record holds is shown as it is, and does nothing.

import assert from "node:assert/strict";
import { eventually } from "./tab.js";

/** @import { Tab } from "./tab.js" */

/** As in tests/it/console.rs. */
export const MARKUP = "<script>window.ran=1</script><img src=x onerror=window.ran=1>";

/** @param {Tab} tab */
export async function markupStaysText(tab) {
  const assertInert = async () => assert.equal(await tab.page.locator("main :is(script, img)").count(), 0);
  await tab.go("topics/odd?partition=0&offset=0");
  await tab.shows("[aria-selected=true] :is(.cell-key, .cell-value)", [MARKUP, MARKUP]);
  await tab.shows(".pane :is(.key, .value, .headers dt, .headers dd)", [MARKUP, MARKUP, MARKUP, MARKUP]);
  await assertInert();

  await tab.go("groups");
  const group = tab.page.locator("[aria-label=Consumers] .group");
  await tab.shows(group, `${MARKUP} 1 member Stable lag 0`);
  await group.locator("summary").click();
  await tab.shows(group.locator("tbody tr"), /^odd 0 6 6 0\nrdkafka /);
  await assertInert();

  await tab.go("dead-letters");
  await tab.page.getByRole("option").click();
  await eventually(
    async () => (await tab.texts(".cell-cause, .cause p")).filter((it) => it.includes(MARKUP)).length,
    2,
  );
  await tab.shows(".cause :is(.kind, small)", ["request", "From tickets, partition 1, offset 1"]);
  await assertInert();
  await tab.page.locator(".cause a").click();
  await tab.shows("h1, .pane [data-kind]", ["tickets", `{ "input": "hat", "${MARKUP}": 1 }`]);
  await assertInert();
}

/** @param {Tab} tab */
export async function valuesAreShownExactly(tab) {
  const value = () => tab.page.locator(".pane [data-kind]").allTextContents();
  await tab.go("topics/odd?partition=0&offset=1");
  const lines = ['"id": 12345678901234567890123,', '"price": 1.10,', '"tags": [],', '"at": [', "  1e400, -0", "],"];
  await eventually(value, [`{\n  ${lines.join("\n  ")}\n  "id": "a\\"{b"\n}`]);

  await tab.press("r", "ArrowUp");
  await tab.shows(".pane :is(.key, [data-kind])", ["fe 01", "0000 ff 00 50 4e 47 ..PNG"]);
  await tab.page.getByText("As base64").click();
  await tab.shows(".pane details .value", "/wBQTkc=");

  await tab.press("r", "ArrowUp");
  await eventually(value, ["‹U+202E›gpj.exe‹U+0000›‹U+001B›[31m"]);
  await tab.press("ArrowUp");
  await tab.shows(".pane p.absent", "None: this is a tombstone.");
  await tab.press("ArrowUp");
  await tab.shows(".pane .measure", "Text, 97.7 KiB, of which this is the start");
  const whole = await tab.page.getByRole("link", { name: "The whole record" }).getAttribute("href");
  const record = await (await fetch(`${tab.url}/${whole}`)).json();
  assert.equal(record.value.text, "x".repeat(100_000));
}
