// Calls to a node's API from outside the browser.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

const TRY_AGAIN = [429, 503];
const TRIES_MAX = 900;

/**
 * @param {string} url The node's.
 * @param {string} path
 * @param {object} [body] It makes the call a POST.
 */
export async function call(url, path, body) {
  // A connection that is kept could be one that the node has closed since.
  const headers = { "content-type": "application/json", connection: "close" };
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  let response = await fetch(`${url}/api/${path}`, request);
  for (let tries = 1; TRY_AGAIN.includes(response.status) && tries < TRIES_MAX; tries++) {
    await sleep(100);
    response = await fetch(`${url}/api/${path}`, request);
  }
  const text = await response.text();
  assert(response.ok, `${path} gave ${response.status}: ${text}`);
  return JSON.parse(text);
}

/** @type {(url: string, topic: string, value: string, more?: object) => Promise<{ offset: number }>} */
export const produce = (url, topic, value, more) => call(url, `topics/${topic}/records`, { value, ...more });
