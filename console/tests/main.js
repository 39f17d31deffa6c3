// The browser's part of tests/it/console.rs: `main.js BARE_CLUSTER_URL FURNISHED_NODE_URL SECURED_NODE_URL`.
// It prints cues for that test as JSON lines, and waits for a line in answer to each.

import { createInterface } from "node:readline";
import { launch } from "./browser.js";
import * as cluster from "./cluster.js";
import * as context from "./context.js";
import * as keyboard from "./keyboard.js";
import * as layout from "./layout.js";
import * as learning from "./learning.js";
import * as origins from "./origins.js";
import * as pipelines from "./pipelines.js";
import * as records from "./records.js";
import * as redrive from "./redrive.js";
import * as service from "./service.js";
import { Tab } from "./tab.js";
import * as text from "./text.js";
import * as transactions from "./transactions.js";
import * as users from "./users.js";
import * as ways from "./ways.js";

const [bareUrl, furnishedUrl, securedUrl] = process.argv.slice(2);
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** @type {cluster.Cue} */
async function cue(name) {
  console.log(JSON.stringify(name));
  await answers.next();
}

/**
 * @param {string} url
 * @param {((tab: Tab, cue: cluster.Cue) => Promise<void>)[]} scenes Each starts where the one before left the node.
 * @param {{ username: string, password: string }} [credentials]
 */
async function play(url, scenes, credentials) {
  const tab = await Tab.open(browser, url, credentials);
  for (const scene of scenes) {
    const started = Date.now();
    try {
      await scene(tab, cue);
      await tab.assertFaultless();
    } catch (error) {
      console.error(`${scene.name} failed at ${tab.page.url()}`, tab.faults, await tab.texts("main"));
      throw error;
    }
    console.error(`${scene.name}: ${Date.now() - started} ms`);
    await cue("proceed");
  }
  await tab.page.close();
}

layout.boxesNeverOverlap();
learning.eachVersionLeadsToItsParent();
const browser = await launch();
try {
  await play(securedUrl, [users.anAdminSeesUsersAndAcls], users.ADMIN);
  await play(securedUrl, [users.fewRightsShowLess, users.aRemovedUserIsShutOut], users.ANN);
  await play(bareUrl, [cluster.emptyViewsSayWhatToType, cluster.aLostMajorityIsAnnounced]);
  await play(furnishedUrl, [
    pipelines.theOverviewDrawsTheFlow,
    cluster.tablesShowTheStatus,
    text.markupStaysText,
    text.valuesAreShownExactly,
    pipelines.aRecordIsSentAndAnswered,
    pipelines.aPausedPipelineKeepsItsRecords,
    records.pagesTurn,
    records.theTailIsLiveAndBounded,
    transactions.anOpenTransactionIsListed,
    transactions.aTailWaitsForTheCommit,
    keyboard.everythingIsInReach,
    keyboard.themesFollowTheSystemUntilChosen,
    layout.everyViewFitsAPhone,
    origins.anotherSiteGetsNothing,
    origins.aProxyMayAddAPrefix,
    pipelines.chartsStartFromHistory,
    redrive.deadLettersAreRunAgain,
    pipelines.aPipelineWithoutAModelShowsItsSteps,
    service.tenantsShowWhatTheyWaitFor,
    service.aCacheShowsItsHitRate,
    service.anOutputSchemaIsShownAsText,
    ways.subjectsShowTheirVersions,
    learning.feedbackIsGivenAndCounted,
    learning.aRunShowsItsCurve,
    learning.reportsCompareTheAnswers,
    learning.anExperimentEndsInAPromotionAndARollback,
    ways.mirrorsShowTheirLinksAndLag,
    cluster.aHiddenTabAsksNothing,
    cluster.theNodeGoesAndComesBack,
    ways.theLinesThatCallAPipelineWork,
    ways.toolCallsAreShown,
    context.aKeyIsLookedUp,
    context.aSearchShowsWhatAQueryFinds,
    context.aPipelineShowsWhatItDrawsOn,
  ]);
} finally {
  await browser.close();
}
await cue("end");
