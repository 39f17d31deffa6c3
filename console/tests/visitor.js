// The browser's part of tests/it/ways/browsers/chromium.rs: `visitor.js NODE_URL SITE_PORT API_KEY ADMIN_PASSWORD`.
// It prints cues for that test as JSON lines, and waits for a line in answer to each but the last.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { launch } from "./browser.js";
import { eventually, PATIENCE_MS } from "./tab.js";

/** @import { Page } from "playwright-core" */
/** @typedef {Record<string, string[]>} Heard By the name of each follower, in order. */

const [node, port, key, password] = process.argv.slice(2);
const lines = createInterface({ input: process.stdin });
const answers = lines[Symbol.asyncIterator]();
const chat = `${node}/api/topics/chat`;

/** @param {string} name */
async function cue(name) {
  console.log(JSON.stringify(name));
  await answers.next();
}

/**
 * A `fetch` by the page. It gives the status and the body, or "blocked".
 * @param {Page} page
 * @param {string} url
 * @param {{ bearer?: string, body?: unknown, credentials?: RequestCredentials }} options
 */
const request = (page, url, options) =>
  page.evaluate(
    async ({ url, bearer, body, credentials }) => {
      const headers = new Headers(bearer ? { authorization: `Bearer ${bearer}` } : {});
      if (body) headers.set("content-type", "application/json");
      const init = { method: body ? "POST" : "GET", headers, credentials, body: JSON.stringify(body) };
      const response = await fetch(url, init).catch(() => null);
      return { status: response?.status ?? "blocked", body: await response?.json() };
    },
    { url, ...options },
  );

/**
 * Runs in the page. The EventSource comes back by itself, and the socket as docs/browsers.md shows.
 * @param {{ name: string, url: string }} follower
 */
function follow({ name, url }) {
  /** @type {{ heard?: Heard, window: unknown }} */
  const scope = window;
  /** @type {string[]} */
  const heard = [];
  scope.heard = { ...scope.heard, [name]: heard };
  /** @param {MessageEvent} event */
  const note = ({ data }) => {
    const { type, value, reason } = JSON.parse(data);
    if (type === "record") heard.push(value.text ?? value.base64);
    // A node that is starting may be too busy, and the follower then tries again.
    else if (type === "ready" || (type === "end" && reason !== "busy")) heard.push(reason ?? type);
  };
  if (name.startsWith("events")) {
    const source = new EventSource(url, { withCredentials: name.endsWith("remembered") });
    for (const type of ["message", "ready", "end"]) source.addEventListener(type, note);
    source.onerror = () => source.readyState === EventSource.CLOSED && heard.push("closed");
    return;
  }
  let cursor = "";
  const connect = () => {
    const socket = new WebSocket(url.replace("http", "ws") + (cursor && `&after=${cursor}`));
    socket.onmessage = (event) => {
      cursor = JSON.parse(event.data).cursor ?? cursor;
      note(event);
    };
    socket.onclose = ({ code }) => (cursor && code !== 1008 ? setTimeout(connect, 200) : heard.push("closed"));
  };
  connect();
}

/** @type {(page: Page, name: string, expected: string[]) => Promise<void>} */
const hears = (page, name, expected) => eventually(() => page.evaluate(`heard["${name}"]`), expected);

/** @param {Page} page */
async function sendsAndFollows(page) {
  const mint = async (/** @type {object} */ body) =>
    (await request(page, `${chat}/tokens`, { bearer: key, body })).body.token;
  const [token, writer] = [await mint({ key: "ann" }), await mint({ operation: "write" })];
  const names = ["events", "socket"];
  /** @type {string[]} */
  const story = [];
  const allHear = async (/** @type {string[]} */ ...more) => {
    story.push(...more);
    for (const name of names) await hears(page, name, story);
  };
  const send = async (/** @type {object[]} */ ...body) =>
    assert.equal((await request(page, `${chat}/records`, { bearer: writer, body })).status, 200);

  for (const name of names) await page.evaluate(follow, { name, url: `${chat}/follow?token=${token}` });
  await allHear("ready");
  await send({ key: "ann", value: { n: 1 } }, { key: "bob", value: "no" }, { key: "ann", value_base64: "/w==" });
  await allHear('{"n":1}', "/w==");
  const wrong = await request(page, `${chat}/records`, { bearer: writer, body: { valeu: 1 } });
  assert.deepEqual([wrong.status, wrong.body.error.type], [400, "invalid"]);
  assert.equal((await request(page, `${node}/v1/feedback`, { bearer: "fw_0_0", body: {} })).status, 401);

  await cue("restart");
  await send({ key: "ann", value: "한\n글" });
  await allHear("stopping", "ready", "한\n글");
  await cue("revoke");
  await allHear("denied", "closed");
}

/**
 * The browser has the admin's password, since the console was open in it.
 * @param {Page} page
 */
async function ridesOnNoPassword(page) {
  for (const name of ["events", "events remembered", "socket"]) {
    await page.evaluate(follow, { name, url: `${chat}/follow?from=earliest` });
    await hears(page, name, ["closed"]);
  }
  for (const url of [`${chat}/records`, `${node}/api/users`]) {
    assert.equal((await request(page, url, { credentials: "include" })).status, "blocked");
  }
}

const site = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>Shop"));
await once(site.listen(Number(port), "127.0.0.1"), "listening");
const browser = await launch();
try {
  const context = await browser.newContext({
    ignoreHTTPSErrors: true,
    httpCredentials: { username: "admin", password },
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  await eventually(async () => (await page.goto(`${node}/api/users`))?.status(), 200);

  // The same server by another name, which is not allowed.
  await page.goto(`http://localhost:${port}/`);
  assert.equal((await request(page, `${chat}/records`, { bearer: key })).status, "blocked");
  await ridesOnNoPassword(page);

  await page.goto(`http://127.0.0.1:${port}/`);
  await ridesOnNoPassword(page);
  await sendsAndFollows(page);
} finally {
  await browser.close();
  site.close().closeAllConnections();
  lines.close();
}
console.log(JSON.stringify("end"));
