// Other origins: a site that the user has open beside the console, and a proxy in front of the node.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { call } from "./calls.js";
import { PATIENCE_MS, Tab } from "./tab.js";

/** @import { RequestListener } from "node:http" */
/** @import { AddressInfo } from "node:net" */
/** @import { Status } from "../js/api/shapes.js" */

/**
 * Serves on a loopback port for as long as `visit` takes.
 * @param {RequestListener} listener
 * @param {(url: string) => Promise<void>} visit
 */
async function serving(listener, visit) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  try {
    await visit(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
  } finally {
    server.close().closeAllConnections();
  }
}

/**
 * Runs in the other site's page, and says which of its attempts gave it anything to read.
 * @param {string} node
 */
async function attempt(node) {
  const [records, body] = [`${node}/api/topics/odd/records`, '{"value": "planted"}'];
  const responses = await Promise.allSettled([
    fetch(`${node}/api/status`),
    fetch(records),
    fetch(records, { method: "POST", headers: { "content-type": "application/json" }, body }),
    fetch(`${node}/api/topics/odd`, { method: "DELETE" }),
    // The browser sends these two without asking first, so only the node can refuse them.
    fetch(records, { method: "POST", mode: "no-cors", body }),
    fetch(`${node}/api/pipelines/sort/pause`, { method: "POST", mode: "no-cors" }),
  ]);
  return responses.map((it) => (it.status === "fulfilled" ? it.value.type : "refused"));
}

/** @param {Tab} tab */
export function anotherSiteGetsNothing({ browser, url }) {
  const html = `<iframe src="${url}/"></iframe><form method="post" action="${url}/api/pipelines/write/pause"><button>`;
  /** @type {RequestListener} */
  const site = (_, response) => response.setHeader("content-type", "text/html").end(html);
  return serving(site, async (siteUrl) => {
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    const [framed] = await Promise.all([page.waitForResponse(`${url}/`), page.goto(siteUrl)]);
    assert.equal(framed.status(), 403);
    const outcomes = await page.evaluate(attempt, url);
    assert.deepEqual(
      outcomes.filter((it) => it !== "refused" && it !== "opaque"),
      [],
    );
    const [submitted] = await Promise.all([page.waitForResponse("**/pause"), page.click("button")]);
    assert.equal(submitted.status(), 403);
    await page.close();

    /** @type {Status} */
    const { topics, pipelines } = await call(url, "status");
    assert.equal(topics.find((it) => it.name === "odd")?.records, 6);
    assert.deepEqual(
      pipelines.filter((it) => it.state === "paused"),
      [],
    );
  });
}

/** @param {Tab} tab */
export function aProxyMayAddAPrefix({ browser, url }) {
  /** @type {RequestListener} */
  const proxy = (request, response) => {
    const { method, headers } = request;
    const onward = forward(`${url}${request.url?.replace("/tools/fatwood", "")}`, { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    request.pipe(onward).on("error", () => response.destroy());
  };
  return serving(proxy, async (proxyUrl) => {
    const tab = await Tab.open(browser, `${proxyUrl}/tools/fatwood`);
    await tab.go("pipelines/index");
    await tab.page.getByRole("textbox", { name: "Value" }).fill('{"label": "hat"}');
    await tab.click("Send");
    await tab.shows(".verdict", /^64 dimensions/);
    await tab.assertFaultless();
    await tab.page.close();
  });
}
