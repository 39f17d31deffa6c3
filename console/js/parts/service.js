// A pipeline's service levels, and who waits under them.

import { h } from "../dom/sketch.js";
import { count, period, span } from "../text/format.js";
import { badge, card, facts } from "./blocks.js";
import { table } from "./table.js";

/** @import { Headcount, Limit, Pipeline, Service, Tenant, Work } from "../api/shapes.js" */

const DEFAULT = "default";
const NOBODY = { running: 0, waiting_for_turn: 0, waiting_for_limit: 0 };

/** @param {Headcount} records */
export const waiting = (records) => records.waiting_for_turn + records.waiting_for_limit;

/** @param {Pipeline} pipeline */
export function serviceLevels({ model, service, cache, recent, aide }) {
  const { priority, deadline, tenant, limits, queue } = service;
  const hasTenants = tenant !== null || Object.keys(limits).length > 0;
  if (!(model || deadline || hasTenants || waiting(queue) > 0)) return null;
  const figures = facts([
    ["Priority", aide && priority < 0 ? "Lowest" : priority],
    ["Deadline", deadline && period(deadline)],
    ["Tenant", tenant && h("code", tenant)],
    ["Running", count(queue.running)],
    ["Waiting for a turn", count(queue.waiting_for_turn)],
    ["Waiting for a limit", count(queue.waiting_for_limit)],
    ["Cached for", cache && period(cache.ttl)],
    ["Cache hits", cache && hitRate(recent)],
    ["Similar questions", cache?.similar && `Above ${cache.similar.above}, by ${cache.similar.model}`],
    ["Similar hits", cache?.similar && count(recent.cache_similar_hits)],
  ]);
  return card("Service levels", null, figures, hasTenants && tenants(service));
}

/** @param {Work} recent */
function hitRate({ cache_hits: hits, cache_misses: misses }) {
  return hits + misses > 0 ? `${Math.floor((100 * hits) / (hits + misses))}% of ${count(hits + misses)}` : "None asked";
}

/**
 * Those that have records here, and then the other entries of the limits.
 * @param {Service} service
 */
function tenants({ limits, more_limits, queue }) {
  // An object would also have an entry for a tenant called "constructor".
  /** @type {Map<string | null, Limit>} */
  const entries = new Map(Object.entries(limits));
  /** @type {(tenant: Tenant, key: keyof Limit) => number | null | undefined} */
  const limitOf = ({ name }, key) => entries.get(name)?.[key] ?? entries.get(DEFAULT)?.[key];
  const idle = [...entries.keys()].filter((name) => queue.tenants.every((it) => it.name !== name));
  const rows = [...queue.tenants, ...idle.map((name) => ({ name, held_by: null, ...NOBODY }))];
  if (rows.length === 0) return h("p.note", "No tenant has records here now.");
  return [
    table(rows, (it) => JSON.stringify(it.name), [
      { title: "Tenant", cell: (it) => (it.name === null ? h("i.absent", "None") : h("span.wrapping", it.name)) },
      { title: "Weight", minor: true, numeric: true, cell: (it) => count(limitOf(it, "weight") ?? 1) },
      { title: "Requests/min", minor: true, numeric: true, cell: (it) => count(limitOf(it, "requests_per_minute")) },
      { title: "Tokens/min", minor: true, numeric: true, cell: (it) => count(limitOf(it, "tokens_per_minute")) },
      { title: "Running", minor: true, numeric: true, cell: (it) => count(it.running) },
      { title: "Waiting", numeric: true, cell: (it) => count(waiting(it)) },
      { title: "For", cell: reason },
    ]),
    (queue.more_tenants || more_limits) &&
      h("p.note", "There are more tenants. Those with the most records are first."),
  ];
}

/** @param {Tenant} tenant */
function reason({ held_by, waiting_for_turn }) {
  if (!held_by) return waiting_for_turn > 0 && "A turn";
  return h("span.route", badge(held_by.limit, "warn"), `next in ${span(held_by.wait_ms + 999)}`);
}
