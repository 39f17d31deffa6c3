// All topics, with Fatwood's own set apart.

import { h } from "../dom/sketch.js";
import { badge, card, command, empty, heading, link } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { topicRate } from "../state/watch.js";
import { count, period, rate, size } from "../text/format.js";

/** @import { Topic } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function topicsView() {
  const filter = new Filter();
  return ({ topics, visitor }) => {
    const shown = topics.filter((it) => filter.admits(it.name));
    const advice = "Any Kafka producer can make one, and so can this:";
    const own = topics.some((it) => !it.internal)
      ? topicTable(shown.filter((it) => !it.internal))
      : !visitor.admin
        ? empty(
            "lock",
            "No topics to show",
            "An admin can grant rights like this:",
            `fatwood acl grant ${visitor.user} read --topic NAME`,
          )
        : empty("topics", "No topics yet", advice, command("echo hello | fatwood produce greetings"));
    return [
      heading("Topics", "The logs that Kafka clients and pipelines read and write.", filter.draw("Filter topics")),
      h("section.card", { "aria-label": "Topics" }, own),
      topics.some((it) => it.internal) &&
        card("Internal topics", h("small", "Written by Fatwood itself"), topicTable(shown.filter((it) => it.internal))),
    ];
  };
}

/** @param {Topic} topic */
export const ailments = ({ offline, under_replicated: behind, damaged }) => [
  offline > 0 && badge(`${offline} offline`, "bad"),
  behind > 0 && badge(`${behind} under-replicated`, "warn"),
  damaged.length > 0 && badge(`${new Set(damaged.map((it) => it.partition)).size} damaged`, "bad"),
];

/** @param {Topic} topic */
function retentionOf({ cleanup, retention }) {
  if (cleanup === "compact") return "compacted";
  return cleanup === "compact_and_delete" ? `compacted, ${period(retention)}` : period(retention);
}

/** @param {Topic[]} topics */
const topicTable = (topics) =>
  h(
    "div.topics",
    table(topics, (it) => it.name, [
      { title: "Topic", cell: (it) => h("span.route", h("b", link("topics", it.name)), ailments(it)) },
      { title: "Rate", numeric: true, cell: (it) => rate(topicRate(it.name)) },
      { title: "Records", numeric: true, cell: (it) => count(it.records) },
      { title: "Size", minor: true, numeric: true, cell: (it) => size(it.bytes) },
      { title: "Partitions", minor: true, numeric: true, cell: (it) => count(it.partitions) },
      { title: "Retention", minor: true, numeric: true, cell: retentionOf },
    ]),
  );
