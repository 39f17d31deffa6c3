// Running dead letters again from a pipeline's page.

import { call, produce } from "./calls.js";
import { eventually } from "./tab.js";

/** @import { Status } from "../js/api/shapes.js" */
/** @import { Tab } from "./tab.js" */

/** @param {Tab} tab */
export async function deadLettersAreRunAgain(tab) {
  const countLetters = async () => {
    /** @type {Status} */
    const { topics } = await call(tab.url, "status");
    return topics.find((it) => it.name === "sort.dlq")?.records ?? 0;
  };
  const earlier = await countLetters();
  await produce(tab.url, "tickets", "{");
  await eventually(async () => (await countLetters()) > earlier, true);

  await tab.go("pipelines/sort");
  await tab.click("Pause");
  await tab.shows("h1", "sort Paused");
  const letters = await countLetters();
  await tab.click("Redrive");
  await tab.shows(".redrive span", `Redriving: ${letters} of ${letters} left.`);
  await tab.click("Resume");
  await tab.shows(".redrive span", `Sent ${letters} to be run again.`);
  await eventually(countLetters, 2 * letters);
}
