// The box that shows what a query finds in an index.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { card, facts } from "../parts/blocks.js";
import { duration } from "../text/format.js";
import { parse } from "../text/json.js";
import { Inquiry, PLAIN } from "./inquiry.js";
import { passageList } from "./used.js";

/** @import { Found, Index, Search } from "../api/context.js" */
/** @import { Status } from "../api/shapes.js" */

/** Comes before a metadata field's name in the form, which may be that of another of its fields. */
const FILTER = "filter.";

/**
 * The function that it returns draws the box.
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function searchCard(name, signal) {
  const inquiry = new Inquiry(async (form) => findings(await api.search(name, searchOf(form), signal)));
  /** @type {(index: Index, status: Status) => import("../dom/sketch.js").Child} */
  return (index, status) =>
    card("Search", null, inquiry.draw("Search", "The nearest passages appear here.", fields(index, status)));
}

/**
 * @param {Index} index
 * @param {Status} status
 */
function fields({ name, has_tenants, metadata }, { models, pipelines }) {
  const used = pipelines.flatMap(({ retrieve }) => (retrieve?.index === name && retrieve.rerank) || []);
  const rerankers = new Set([...used, ...models.filter((it) => it.task === "classify").map((it) => it.name)]);
  const options = [h("option", { value: "" }, "None"), [...rerankers].map((it) => h("option", { key: it }, it))];
  /** @type {(label: string, props: object) => import("../dom/sketch.js").Child} */
  const field = (label, props) => h("label", { key: label }, label, h("input", { ...PLAIN, ...props }));
  const ways = [h("option", { value: "" }, "As pipelines do"), h("option", { value: "exact" }, "Exact scan")];
  return [
    h("label", "Query", h("textarea", { name: "query", rows: 3, required: true, "aria-keyshortcuts": "s" })),
    h(
      "div.options",
      has_tenants && field("Tenant", { name: "tenant", required: true }),
      metadata.map((it) => field(`Where ${it} is`, { name: FILTER + it, placeholder: "Anything" })),
      field("Passages", { name: "top", type: "number", min: 1, max: 100, value: 3, required: true }),
      h("label", "Reranker", h("select", { name: "rerank" }, options)),
      h("label", "Method", h("select", { name: "method" }, ways)),
    ),
  ];
}

/**
 * @param {FormData} form
 * @returns {Search}
 */
function searchOf(form) {
  const given = (/** @type {string} */ name) => String(form.get(name) ?? "") || undefined;
  const wanted = [...form].filter(([name, value]) => name.startsWith(FILTER) && value !== "");
  return {
    query: String(form.get("query")),
    top: Number(form.get("top")),
    tenant: given("tenant"),
    filter: Object.fromEntries(wanted.map(([name, value]) => [name.slice(FILTER.length), readings(String(value))])),
    rerank: given("rerank"),
    exact: given("method") === "exact",
  };
}

/**
 * An index tells 7 from "7", and what was typed may be either.
 * @param {string} text
 */
function readings(text) {
  const value = parse(text);
  return Number.isSafeInteger(value) || typeof value === "boolean" ? [text, value] : text;
}

/** @param {Found} found */
const findings = ({ passages, exact, generation, timing_ms: timing }) =>
  h(
    "div.answer",
    passageList(passages),
    facts([
      ["Generation", generation],
      ["Embedding", duration(timing.query)],
      [exact ? "Exact scan" : "Graph search", duration(timing.search)],
      ["Reranking", timing.rerank > 0 && duration(timing.rerank)],
    ]),
  );
