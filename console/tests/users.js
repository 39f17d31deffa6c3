// The console of a node that has users.

import assert from "node:assert/strict";

/** @import { Tab } from "./tab.js" */

/** As in tests/it/console.rs, where Ann may read `numbers` and write `odd`. */
export const ADMIN = { username: "admin", password: "sesame" };
export const ANN = { username: "ann", password: "open" };

/** @param {Tab} tab */
export async function anAdminSeesUsersAndAcls(tab) {
  await tab.shows(".visitor", "admin admin");
  await tab.page.getByRole("link", { name: "Users" }).click();
  await tab.shows("[aria-label=Users] tbody tr", [
    "admin admin Set None No limit No limit",
    "ann Set None No limit No limit",
  ]);
  await tab.shows("[aria-label=ACLs] tbody tr", [
    "ann Allow Read Topic numbers Anywhere",
    "ann Allow Write Topic odd Anywhere",
  ]);
}

/**
 * A call that is refused would count as a fault, so this also shows that none is made.
 * @param {Tab} tab
 */
export async function fewRightsShowLess(tab) {
  await tab.shows(".visitor", "ann");
  await tab.shows(".empty h3", "No pipelines to show");
  assert(!(await tab.texts("nav a")).some((it) => ["Users", "Learning", "Mirrors"].includes(it)));
  await tab.go("topics");
  await tab.shows("tbody b", ["numbers", "odd"]);
  await tab.go("topics/numbers");
  await tab.shows("[aria-label=Browser]", /seven/);
  assert.deepEqual(await tab.texts("form.send"), []);
  await tab.go("topics/odd");
  await tab.shows("[aria-label=Browser]", /the right to read odd/);
  await tab.page.getByLabel("Value").fill("hello");
  await tab.click("Send");
  await tab.shows("form.send", /Written to partition/);
  for (const [view, text] of Object.entries({
    events: /Not for this user/,
    users: /Not for this user/,
    learning: /Not for this user/,
    "learning/sort": /Not for this user/,
    mirrors: /Not for this user/,
    tables: /No tables to show/,
    indexes: /No indexes to show/,
    schemas: /No schemas to show/,
    models: /No models to show/,
    transactions: /No transactions yet/,
    "dead-letters": /No dead letters/,
    nodes: /Nodes up/,
  })) {
    await tab.go(view);
    await tab.shows("main", text);
  }
}

/** @param {Tab} tab */
export async function aRemovedUserIsShutOut(tab) {
  const headers = { authorization: `Basic ${btoa(`${ADMIN.username}:${ADMIN.password}`)}` };
  assert.equal((await fetch(`${tab.url}/api/users/ann`, { method: "DELETE", headers })).status, 204);
  await tab.shows(".banner", "You are not signed in. Sign in");
  tab.faults = tab.faults.filter((fault) => !fault.includes("status of 401"));
}
