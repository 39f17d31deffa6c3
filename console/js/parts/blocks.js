// The blocks that views are laid out with.

import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { sentence } from "../text/format.js";
import { icon } from "./icons.js";

/** @import { Health } from "../api/shapes.js" */
/** @import { Child, Children } from "../dom/sketch.js" */

/** @type {Record<string, string | undefined>} By the state of a node, model, pipeline, group, transaction, version or job. */
const TONES = {
  running: "good",
  up: "good",
  stable: "good",
  committed: "good",
  live: "good",
  finished: "good",
  former: "idle",
  withdrawn: "idle",
  cancelled: "idle",
  aborted: "idle",
  none: "idle",
  paused: "idle",
  empty: "idle",
  failed: "bad",
  down: "bad",
  unreachable: "bad",
};

/** @param {string} state */
export const toneOf = (state) => TONES[state.toLowerCase()] ?? "warn";

/** @type {(state: string, tone?: string) => Child} */
export const badge = (state, tone = toneOf(state)) =>
  h("span.badge", { "data-tone": tone }, h("span.dot"), sentence(state));

/** @param {Child} text */
export const tag = (text) => h("span.tag", text);

/** @type {(section: string, name: string) => Child} */
export const link = (section, name) => h("a", { href: href(section, name) }, name);

/** @type {(title: Child, lead: Child, ...actions: Children) => Child} */
export const heading = (title, lead, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.lead", lead)), h("div.actions", actions));

/** @type {(title: string, aside: Child, ...body: Children) => Child} */
export const card = (title, aside, ...body) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), h("div.actions", aside)), body);

/** @type {(label: string, value: Child, note: Child, picture?: Child) => Child} */
export const tile = (label, value, note, picture) =>
  h(
    "div.tile",
    { role: "group", "aria-label": label },
    h("span.label", label),
    h("b", value),
    h("small", note),
    picture,
  );

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => (value || value === 0) && h("div", { key: name }, h("dt", name), h("dd", value))),
  );

/** @param {number} share From 0 to 1. */
export const meter = (share) => h("span.meter", h("span", { style: { width: `${Math.min(share, 1) * 100}%` } }));

/** @param {string | undefined} message */
export const problem = (message) => message && h("p.problem", { role: "alert" }, icon("warning"), h("span", message));

/** @param {Health} health */
export const causeOf = (health) => health.error ?? health.reason;

/** @param {string} text The node's own words, with commands in backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** @type {(picture: string, title: string, advice: Child, ...commands: string[]) => Child} */
export const empty = (picture, title, advice, ...commands) =>
  h(
    "div.empty",
    icon(picture),
    h("h3", title),
    h("p", advice),
    commands.map((it) => h("code.command", it)),
  );

/** @param {string} need What the user lacks. */
export const barred = (need) => empty("lock", "Not for this user", `This takes ${need}.`);

export const loading = () => h("p.loading", "Loading…");

/** @type {(kind: string, section: string) => Child} */
export const missing = (kind, section) =>
  h("div.card", empty("warning", `There is no such ${kind}`, h("a", { href: href(section) }, `Go to the ${section}`)));

/** Where the browser reaches this node, without a final slash. */
export function nodeUrl() {
  const { origin, pathname } = new URL(".", document.baseURI);
  return origin + pathname.slice(0, -1);
}

/** A command that reaches this node, wherever it is. */
export const command = (/** @type {string} */ words) =>
  nodeUrl() === "http://127.0.0.1:8092" ? words : `${words} --url ${nodeUrl()}`;
