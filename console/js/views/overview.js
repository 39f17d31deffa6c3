// The first page: headline figures, the flow, the charts and the latest events.

import { h } from "../dom/sketch.js";
import { badge, card, heading, prose } from "../parts/blocks.js";
import { EVENTS_TOPIC, EventList } from "../parts/event-list.js";
import { flow } from "../parts/flow.js";
import { Gauges } from "../parts/gauges.js";
import { Filter } from "../parts/table.js";
import { href } from "../route.js";
import { mayRead } from "../state/watch.js";
import { namesOf } from "../state/wiring.js";
import { plural } from "../text/format.js";
import { mirrorsCard } from "./mirrors.js";
import { noPipelines } from "./pipelines.js";

/** @import { Status } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

const EVENTS = 6;
/** Fewer pipelines than this are seen at a glance. */
const FILTER_FROM = 6;

/** @type {View} */
export function overviewView(_, signal) {
  const [gauges, events, filter] = [new Gauges(), new EventList(EVENTS, signal), new Filter()];
  return (status) => {
    const { pipelines, cluster } = status;
    // Aides answer no one, and a replay would pass for a burst of slow requests.
    const { tiles, charts } = gauges.draw(pipelines.filter((it) => !it.aide));
    const canFilter = pipelines.length >= FILTER_FROM;
    const shown = pipelines.filter((it) => !canFilter || filter.admits(...namesOf(it)));
    const picture = card(
      "Flow",
      canFilter ? filter.draw("Filter the flow") : h("small", census(status)),
      flow(shown, status),
    );
    return [
      heading("Overview", prose(cluster.summary), verdict(status)),
      pipelines.length ? [tiles, picture, charts] : card("Flow", h("small", census(status)), noPipelines(status)),
      mirrorsCard(status.mirrors),
      mayRead(EVENTS_TOPIC) && card("Recent events", h("a", { href: href("events") }, "All events"), events.draw()),
    ];
  };
}

/** @param {Status} status */
function census({ topics, models, nodes }) {
  const own = topics.filter((topic) => !topic.internal);
  return [plural(own.length, "topic"), plural(models.length, "model"), plural(nodes.length, "node")].join(" · ");
}

/**
 * The worst that can be said of the cluster.
 * @param {Status} status
 */
function verdict({ cluster, pipelines, nodes, topics, mirrors }) {
  /** @param {string} state */
  const some = (state) => {
    const { length } = pipelines.filter((it) => it.state === state);
    return length > 0 && badge(`${plural(length, "pipeline")} ${state}`, state === "failed" ? "bad" : "warn");
  };
  const away = nodes.filter((node) => node.state !== "up").length;
  if (!cluster.majority) return badge("no majority", "bad");
  if (topics.some((topic) => topic.offline)) return badge("partitions offline", "bad");
  const nodesAway = away > 0 && badge(`${plural(away, "node")} not up`, "warn");
  const stuck = mirrors.filter((it) => it.state === "failed" || it.state === "waiting").length;
  const mirrorsStuck = stuck > 0 && badge(`${plural(stuck, "mirror")} not copying`, "warn");
  const troubles = [some("failed"), nodesAway, some("waiting"), mirrorsStuck, some("starting"), some("paused")];
  return troubles.find(Boolean) || badge("healthy", "good");
}
