// The calls to the node's JSON API. URLs are relative, so that the console works under a proxy's prefix.

/** @import { Acl, Draft, Group, Outcome, Page, Partition, Receipt, Status, SubjectVersion, Transaction, User } from "./shapes.js" */
/** @import { Found, Search } from "./context.js" */
/** @import * as Learning from "./learning.js" */
/** @typedef {Record<string, string | number | null | undefined>} Query */

/** How long the node may hold a call that waits for records. */
export const WAIT_MS = 10_000;
/** Longer than the node tries to reach a majority, so that its own explanation arrives. */
const PATIENCE_MS = 40_000;
/** For the calls that load a model, or read a whole topic. */
const LONG_PATIENCE_MS = 600_000;
/** The status needs no majority, and waits 3 s at most for other nodes. */
const STATUS_PATIENCE_MS = 8000;
/** The `Date` header is in whole seconds, so a smaller difference says nothing. */
const SKEW_MS_MIN = 3000;

let skewMs = 0;
/** Once it is, nothing more is asked: the browser would ask for a password each time. */
let isShutOut = false;

export const needsSignIn = () => isShutOut;

/** The time by the node's clock, which stamps the records that the console compares it with. */
export const now = () => Date.now() + skewMs;

/** The node has answered, and the same call would get the same answer. */
export class Refusal extends Error {}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * What a page lacks, in words. It is empty if the page is whole.
 * @param {Pick<Page, "unread">} page
 */
export function gapsOf({ unread }) {
  const more = unread.length > 1 ? ` (and ${unread.length - 1} more)` : "";
  return unread.length
    ? `Records of partition ${unread[0].partition} are missing here${more}: ${unread[0].reason}`
    : "";
}

/** @type {(topic: string, partition: number, offset: number) => string} */
export const wholeRecordUrl = (topic, partition, offset) =>
  `api/topics/${topic}/partitions/${partition}/records/${offset}`;

/**
 * @param {string[]} path
 * @param {{ root?: string, query?: Query, body?: object, signal?: AbortSignal, patienceMs?: number, asText?: boolean }} options
 */
async function call(path, { root = "api", query = {}, body, signal, patienceMs = PATIENCE_MS, asText } = {}) {
  if (isShutOut) throw new Refusal("You are not signed in.");
  const url = new URL([root, ...path].map(encodeURIComponent).join("/"), document.baseURI);
  // The page's address may have them, and `fetch` refuses that.
  Object.assign(url, { username: "", password: "" });
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined) url.searchParams.set(name, String(value));
  }
  const response = await fetch(url, {
    cache: "no-store",
    signal: AbortSignal.any([AbortSignal.timeout(patienceMs), ...(signal ? [signal] : [])]),
    ...(body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) }),
  }).catch(() => Promise.reject(new Error("The node does not answer.")));

  const ahead = Date.parse(response.headers.get("date") ?? "") - Date.now();
  skewMs = Math.abs(ahead) > SKEW_MS_MIN ? ahead : 0;
  if (response.ok) return asText ? response.text() : response.json();
  isShutOut ||= response.status === 401;
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? refusal?.message ?? `The answer was HTTP ${response.status}.`;
  throw response.status === 429 || response.status >= 500 ? new Error(message) : new Refusal(message);
}

export const api = {
  /** @type {() => Promise<Status>} */
  status: () => call(["status"], { patienceMs: STATUS_PATIENCE_MS }),
  /** @type {(signal: AbortSignal) => Promise<{ groups: Group[], omitted: number, unread: string | null }>} */
  groups: (signal) => call(["groups"], { signal }),
  /** @type {(signal: AbortSignal) => Promise<{ transactions: Transaction[], omitted: number }>} */
  transactions: (signal) => call(["transactions"], { signal }),
  /** @type {(signal: AbortSignal) => Promise<{ users: User[] }>} */
  users: (signal) => call(["users"], { signal }),
  /** @type {(signal: AbortSignal) => Promise<{ acls: Acl[] }>} */
  acls: (signal) => call(["acls"], { signal }),
  /** @type {(topic: string, signal: AbortSignal) => Promise<{ partitions: Partition[] }>} */
  topic: (topic, signal) => call(["topics", topic], { signal }),
  /** @type {(topic: string, query: Query, signal?: AbortSignal) => Promise<Page>} */
  records: (topic, query, signal) => call(["topics", topic, "records"], { query, signal }),
  /** @type {(topic: string, draft: Draft) => Promise<Omit<Receipt, "ticket">>} */
  produce: (topic, draft) => call(["topics", topic, "records"], { body: draft }),
  /** @type {(pipeline: string, draft: Draft) => Promise<Receipt>} */
  ask: (pipeline, draft) => call(["pipelines", pipeline, "records"], { body: draft }),
  /** @type {(pipeline: string, ticket: string, signal: AbortSignal) => Promise<Outcome>} */
  outcome: (pipeline, ticket, signal) =>
    call(["pipelines", pipeline, "outcome"], { query: { ticket, wait_ms: WAIT_MS }, signal }),
  /** @type {(pipeline: string, order: "pause" | "resume") => Promise<unknown>} */
  order: (pipeline, order) => call(["pipelines", pipeline, order], { body: {} }),
  /** @type {(pipeline: string) => Promise<{ records: number }>} */
  redrive: (pipeline) => call(["pipelines", pipeline, "redrive"], { body: {} }),

  /** @type {(table: string, key: string, signal: AbortSignal) => Promise<string>} */
  row: (table, key, signal) => call(["tables", table, "rows"], { query: { key }, signal, asText: true }),
  /** @type {(index: string, search: Search, signal: AbortSignal) => Promise<Found>} */
  search: (index, search, signal) => call(["indexes", index, "search"], { body: search, signal }),

  /** @type {(signal: AbortSignal) => Promise<SubjectVersion[]>} */
  latestSchemas: (signal) => call([], { root: "schemas", query: { latestOnly: "true" }, signal }),
  /** @type {(subject: string, signal: AbortSignal) => Promise<number[]>} */
  subjectVersions: (subject, signal) => call([subject, "versions"], { root: "subjects", signal }),
  /** @type {(subject: string, version: string, signal: AbortSignal) => Promise<SubjectVersion>} */
  subjectVersion: (subject, version, signal) => call([subject, "versions", version], { root: "subjects", signal }),
  /** @type {(subject: string, signal: AbortSignal) => Promise<{ compatibilityLevel: string }>} */
  level: (subject, signal) => call([subject], { root: "config", query: { defaultToGlobal: "true" }, signal }),

  /** @type {(feedback: Learning.Feedback) => Promise<unknown>} */
  rate: (feedback) => call(["feedback"], { root: "v1", body: feedback }),
  /** @type {(pipeline: string, signal: AbortSignal) => Promise<Learning.FeedbackCounts>} */
  feedback: (pipeline, signal) => call(["pipelines", pipeline, "feedback"], { signal }),
  /** @type {(pipeline: string, signal?: AbortSignal) => Promise<Learning.Lineage>} */
  versions: (pipeline, signal) => call(["pipelines", pipeline, "versions"], { signal }),
  /** @type {(pipeline: string, signal: AbortSignal) => Promise<Learning.Experiment>} */
  experiment: (pipeline, signal) => call(["pipelines", pipeline, "experiment"], { signal }),
  /** @type {(pipeline: string, variant: number) => Promise<Learning.Steered>} */
  promote: (pipeline, variant) =>
    call(["pipelines", pipeline, "promote"], { query: { variant }, body: {}, patienceMs: LONG_PATIENCE_MS }),
  /** @type {(pipeline: string) => Promise<Learning.Steered>} */
  rollBack: (pipeline) => call(["pipelines", pipeline, "rollback"], { body: {}, patienceMs: LONG_PATIENCE_MS }),
  /** @type {(pipeline: string, signal: AbortSignal) => Promise<{ runs: Learning.Run[] }>} */
  runs: (pipeline, signal) => call(["pipelines", pipeline, "runs"], { signal }),
  /** @type {(pipeline: string) => Promise<{ run: number }>} */
  tune: (pipeline) => call(["pipelines", pipeline, "runs"], { body: {} }),
  /** @type {(pipeline: string) => Promise<{ run: number }>} */
  cancelRun: (pipeline) => call(["pipelines", pipeline, "runs", "cancel"], { body: {} }),
  /** @type {(pipeline: string, signal: AbortSignal) => Promise<Learning.Reruns>} */
  reruns: (pipeline, signal) => call(["pipelines", pipeline, "replays"], { signal }),
  /** @type {(pipeline: string, id: number) => Promise<Learning.Replay>} */
  cancelReplay: (pipeline, id) => call(["pipelines", pipeline, "replays", `${id}`, "cancel"], { body: {} }),
  /** @type {(pipeline: string, id: number, signal: AbortSignal) => Promise<Learning.Report>} */
  replayReport: (pipeline, id, signal) =>
    call(["pipelines", pipeline, "replays", `${id}`, "report"], { signal, patienceMs: LONG_PATIENCE_MS }),
  /** @type {(pipeline: string, model: string, signal: AbortSignal) => Promise<Learning.Report>} */
  shadowReport: (pipeline, model, signal) =>
    call(["pipelines", pipeline, "shadows", model, "report"], { signal, patienceMs: LONG_PATIENCE_MS }),
};
