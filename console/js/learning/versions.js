// A pipeline's versions, with the line from each to the one that was live when it came.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { badge, card, facts, tag, toneOf } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { clock, percent } from "../text/format.js";

/** @import { Lineage, Steered, Version } from "../api/learning.js" */
/** @import { Orders } from "../parts/orders.js" */
/**
 * A row of the graph, in lanes: its version's, those that come into it from above, and its parent's.
 * @typedef {{ lane: number, above: number[], parent: number | undefined }} Knot
 */

const LANE_PX = 14;
const REVISION_CHARACTERS = 8;

/** @param {Pick<Version, "variant" | "model">} version */
export const versionName = ({ variant, model }) => h("span.version", tag(`v${variant}`), h("b", model));

/**
 * A lane leads down to one version, so the children of a version share theirs.
 * @param {Pick<Version, "variant" | "parent">[]} versions Newest first.
 * @returns {Knot[]}
 */
export function knots(versions) {
  /** @type {Map<number | null, number>} */
  const lanes = new Map();
  return versions.map(({ variant, parent }) => {
    const above = [...lanes.values()];
    const lane = lanes.get(variant) ?? [...above, 0].findIndex((_, it) => !above.includes(it));
    lanes.delete(variant);
    if (!lanes.has(parent) && versions.some((it) => it.variant === parent)) lanes.set(parent, lane);
    return { lane, above, parent: lanes.get(parent) };
  });
}

/**
 * @param {Knot} knot
 * @param {number} lanes
 * @param {string} tone
 */
function graph({ lane, above, parent }, lanes, tone) {
  const down = above.map((it) => `M${it},0V${it === lane ? 1 : 2}`).join("");
  const d = parent === undefined ? down : `${down}M${lane},1C${lane},1.6 ${parent},1.4 ${parent},2`;
  const canvas = { viewBox: `-0.5 0 ${lanes} 2`, preserveAspectRatio: "none", "aria-hidden": true };
  const style = { width: `${lanes * LANE_PX}px` };
  return h(
    "div.graph",
    { style },
    h("svg", { ...canvas, style }, h("path.line", { d })),
    h("span.dot", { "data-tone": tone, style: { marginLeft: `${(lane + 0.5) * LANE_PX}px` } }),
  );
}

/**
 * @param {string} pipeline
 * @param {Lineage} lineage
 * @param {Orders} orders
 */
export function versionsCard(pipeline, lineage, orders) {
  const versions = lineage.versions.toReversed();
  const rows = knots(versions).map((knot, index) => ({ ...versions[index], knot }));
  const lanes = 1 + Math.max(...rows.map((it) => it.knot.lane));
  /** @param {Version} it */
  const promote = (it) =>
    it.standing !== "live" && orders.button("Promote", promotion(pipeline, it), `Promote v${it.variant}`);
  const undo = rollback(pipeline, lineage);
  const list = table(rows, (it) => it.variant, [
    { title: "", cell: (it) => graph(it.knot, lanes, toneOf(it.standing)) },
    { title: "Version", cell: (it) => [versionName(it), h("small.under", origin(it))] },
    { title: "Standing", cell: (it) => badge(it.standing) },
    { title: "Share", minor: true, numeric: true, cell: (it) => (it.share > 0 ? percent(it.share) : "–") },
    { title: "Since", minor: true, cell: (it) => h("time", { title: it.since }, clock(Date.parse(it.since))) },
    { title: "Why", minor: true, cell: (it) => h("span.wrapping", it.reason) },
    { title: "Revision", minor: true, cell: revision },
    { title: "", numeric: true, cell: promote },
  ]);
  const tenants = Object.entries(lineage.tenant_models);
  return card(
    "Versions",
    undo && orders.button("Roll back", undo),
    h("div.versions", list),
    tenants.length > 0 && h("div.foot", facts(tenants.map(([tenant, model]) => [`Tenant ${tenant}`, model]))),
  );
}

/** @param {Version} version */
const revision = ({ source, revision }) => h("code", { title: source }, revision.slice(0, REVISION_CHARACTERS));

/** @param {Version} version */
function origin({ parent, run }) {
  if (run !== null) return `Tuned from v${parent} by run ${run}`;
  return parent !== null && `After v${parent}`;
}

/** @param {Steered} steered */
const told = ({ live, retired }) =>
  [`v${live.variant} (${live.model}) is live.`, ...retired.map((it) => `v${it.variant} no longer answers.`)].join(" ");

/** @type {(pipeline: string, version: Version) => import("../parts/orders.js").Order} */
const promotion = (pipeline, { variant, model }) => ({
  question: `Promote v${variant} of ${pipeline}?`,
  effect: `${model} becomes the live version, and any other candidate is withdrawn.`,
  verb: "Promote",
  give: () => api.promote(pipeline, variant).then(told),
});

/**
 * @param {string} pipeline
 * @param {Lineage} lineage
 */
function rollback(pipeline, { versions }) {
  const standings = (/** @type {Version[]} */ some) => some.map((it) => `${it.variant} ${it.standing}`).join();
  const candidates = versions.filter((it) => it.standing === "candidate");
  const restores = versions.some((it) => it.standing === "former") && candidates.every((it) => it.share === 0);
  if (!restores && candidates.length === 0) return null;
  return {
    question: `Roll ${pipeline} back?`,
    effect: restores
      ? "The live version is withdrawn, and the one before it answers again."
      : `This withdraws ${candidates.map((it) => it.model).join(", ")}. The live version stays.`,
    verb: "Roll back",
    give: async () => {
      // It undoes the latest change, which a rule or another admin may have made since the question was asked.
      const isSame = standings((await api.versions(pipeline)).versions) === standings(versions);
      if (!isSame) throw new Error("The versions have changed meanwhile. Close this, and look again.");
      return told(await api.rollBack(pipeline));
    },
  };
}
