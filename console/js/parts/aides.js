// The pipelines that Fatwood derives from another, shown as that one's.

import { h } from "../dom/sketch.js";
import { named } from "../state/watch.js";
import { aidesOf } from "../state/wiring.js";
import { count } from "../text/format.js";
import { badge, card, causeOf, link } from "./blocks.js";
import { table } from "./table.js";

/** @import { Aide, Pipeline } from "../api/shapes.js" */

const PURPOSES = { join: "Joiner of", replay: "Replay of", shadow: "Shadow of", embed: "Embedder of" };

/** @param {Aide} aide */
export const purpose = ({ of, role }) => `${PURPOSES[role]} ${of}`;

/** @param {Aide} aide */
export const linkedPurpose = ({ of, role }) =>
  h("small", `${PURPOSES[role]} `, link(role === "embed" ? "indexes" : "pipelines", of));

/**
 * Each aide right after its pipeline, if the user sees that.
 * @param {Pipeline[]} pipelines
 */
export const inFamilies = (pipelines) =>
  pipelines
    .filter(({ aide }) => !(aide && aide.role !== "embed" && named(pipelines, aide.of)))
    .flatMap((it) => [it, ...aidesOf(it.name, pipelines)]);

/** @param {Pipeline[]} aides */
export const aidesCard = (aides) =>
  aides.length > 0 &&
  card(
    "Aides",
    h("small", "Pipelines that work for this one"),
    table(aides, (it) => it.name, [
      { title: "Aide", cell: (it) => h("b.wrapping", link("pipelines", it.name)) },
      { title: "Role", minor: true, cell: (it) => it.aide && purpose(it.aide) },
      { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
      { title: "Lag", numeric: true, cell: (it) => count(it.lag) },
    ]),
  );
