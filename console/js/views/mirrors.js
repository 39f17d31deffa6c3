// Mirrors: each one's link, and how far behind its topics are.

import { h } from "../dom/sketch.js";
import { badge, barred, card, causeOf, command, empty, facts, heading, link, problem } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { table } from "../parts/table.js";
import { href } from "../route.js";
import { count, sentence, sum } from "../text/format.js";

/** @import { Mirror } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function mirrorsView() {
  const advice = "Name another Kafka cluster under mirrors in a manifest, with topics to push or pull, and apply it:";
  return ({ mirrors, visitor }) => [
    heading("Mirrors", "Each copies topics to and from another Kafka cluster, and catches up after an outage."),
    mirrors.map(mirrorCard),
    mirrors.length === 0 &&
      h(
        "div.card",
        visitor.admin
          ? empty("mirrors", "No mirrors yet", advice, command("fatwood apply manifest.toml"))
          : barred("the role of an admin"),
      ),
  ];
}

/**
 * A line for each, as the overview shows them.
 * @param {Mirror[]} mirrors
 */
export const mirrorsCard = (mirrors) =>
  mirrors.length > 0 &&
  card(
    "Mirrors",
    h("a", { href: href("mirrors") }, "Each topic"),
    table(mirrors, (it) => it.name, [
      { title: "Mirror", cell: (it) => h("b.wrapping", it.name) },
      { title: "Link", cell: (it) => badge(it.link) },
      { title: "Far side", minor: true, cell: (it) => h("span.wrapping", it.bootstrap) },
      { title: "To push", numeric: true, cell: (it) => lagOf(it, "push") },
      { title: "To pull", numeric: true, cell: (it) => lagOf(it, "pull") },
    ]),
  );

/** @type {(mirror: Mirror, direction: "push" | "pull") => string} */
function lagOf({ topics }, direction) {
  const lags = topics.filter((it) => it.direction === direction).map((it) => it.lag);
  if (lags.length === 0) return "";
  return count(lags.includes(null) ? null : sum(lags.map(Number)));
}

/** @param {Mirror} mirror */
function mirrorCard(mirror) {
  const { name, bootstrap, filter, dead_letter, dead_letters, topics } = mirror;
  // With the link down, every topic has the same cause.
  const shared = mirror.link === "down" ? causeOf(mirror) : undefined;
  return card(
    name,
    badge(mirror.state),
    facts([
      ["Link", badge(mirror.link)],
      ["Far side", bootstrap],
      ["Filter", filter && h("code", filter)],
      ["Dead letters", [`${count(dead_letters)} in `, link("topics", dead_letter)]],
    ]),
    shared && h("div.folded", problem(shared)),
    table(topics, (it) => `${it.direction} ${it.topic}`, [
      { title: "Topic", cell: (it) => h("b.wrapping", link("topics", it.topic)) },
      { title: "Way", cell: (it) => h("span.route", icon(it.direction), sentence(it.direction)) },
      { title: "There", minor: true, cell: (it) => h("span.wrapping", it.far_topic) },
      { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it) !== shared && causeOf(it))] },
      { title: "Lag", numeric: true, cell: (it) => count(it.lag) },
      { title: "Dropped", minor: true, numeric: true, cell: (it) => count(it.dropped) },
      { title: "Lost", minor: true, numeric: true, cell: (it) => count(it.lost) },
    ]),
  );
}
