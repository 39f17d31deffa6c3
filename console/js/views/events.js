// What the cluster has decided or finished lately.

import { h } from "../dom/sketch.js";
import { heading, link } from "../parts/blocks.js";
import { EVENTS_TOPIC, EventList } from "../parts/event-list.js";
import { Filter } from "../parts/table.js";

/** @import { View } from "../route.js" */

const EVENTS = 200;

/** @type {View} */
export function eventsView(_, signal) {
  const [events, filter] = [new EventList(EVENTS, signal), new Filter()];
  const lead = [
    `What the cluster decided or finished: the newest ${EVENTS} records of `,
    link("topics", EVENTS_TOPIC),
    ".",
  ];
  return () => [heading("Events", lead, filter.draw("Filter events")), h("div.card", events.draw(filter))];
}
