// The dead letters of all pipelines.

import { h } from "../dom/sketch.js";
import { heading } from "../parts/blocks.js";
import { DeadLetterList, LETTERS_MAX } from "../parts/dead-letter-list.js";
import { href } from "../route.js";
import { count } from "../text/format.js";

/** @import { View } from "../route.js" */

/** @type {View} */
export function deadLettersView(_, signal) {
  const letters = new DeadLetterList((status) => status.pipelines, signal);
  return ({ topics, pipelines }) => {
    const holders = topics.filter(
      ({ name, records }) => records > 0 && pipelines.some((it) => it.dead_letter === name),
    );
    const links = holders.map(({ name, records }) =>
      h("a.button", { key: name, href: href("topics", name) }, name, h("span.kind", count(records))),
    );
    return [
      heading(
        "Dead letters",
        `Records that could not be answered. Up to ${LETTERS_MAX} of the newest are here; their topics have them all.`,
      ),
      links.length > 0 && h("div.actions", links),
      h("div.card", letters.draw()),
    ];
  };
}
