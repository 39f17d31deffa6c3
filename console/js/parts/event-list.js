// The newest records of `fatwood.events`, as a timeline.

import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { Latest } from "../state/latest.js";
import { mayRead, watch } from "../state/watch.js";
import { clock, instant, sentence } from "../text/format.js";
import { parse } from "../text/json.js";
import { barred, command, empty, link, loading, problem, tag } from "./blocks.js";

/** @import { Happening } from "../api/shapes.js" */
/** @import { Filter } from "./table.js" */

export const EVENTS_TOPIC = "fatwood.events";

/** @param {string} type */
function toneOf(type) {
  if (/_(failed|found|down|full|refused|stuck|lost)$/.test(type)) return "bad";
  if (/(_(paused|stopping|deleted|removed|cancelled|reset)|^rolled_back|^anomaly)$/.test(type)) return "warn";
  return /_(created|changed|queued)$/.test(type) ? "idle" : "good";
}

/** @param {Happening} event */
function subjectOf({ pipeline, model, topic, mirror, table, index, subject, member, user, acl, principal }) {
  if (mirror) return [h("a", { href: href("mirrors") }, mirror), topic && [" ", tag(topic)]];
  if (table) return link("tables", table);
  if (index) return link("indexes", index);
  if (subject) return h("bdi", link("schemas", subject));
  if (pipeline) return link("pipelines", pipeline);
  if (topic) return link("topics", topic);
  return model ?? user ?? acl ?? principal ?? (member !== undefined && `node ${member}`);
}

/**
 * Which of a pipeline's runs, replays or versions it is about.
 * @param {Happening} event
 */
function detailOf({ pipeline, model, run, replay, signal, serial }) {
  if (!pipeline) return null;
  if (signal) return [" ", tag(`${model}: ${signal.replaceAll("_", " ")}`)];
  const words = run ? `run ${run}` : replay ? `replay ${replay}` : model;
  const address = href("learning", pipeline, replay ? { replay: String(replay) } : {});
  return serial && words
    ? [" ", watch.status?.visitor.admin ? h("a.tag", { href: address }, words) : tag(words)]
    : null;
}

export class EventList {
  #latest;

  /**
   * @param {number} limit
   * @param {AbortSignal} signal
   */
  constructor(limit, signal) {
    this.#latest = new Latest(() => [EVENTS_TOPIC], limit, signal);
  }

  /** @param {Filter} [filter] */
  draw(filter) {
    if (!mayRead(EVENTS_TOPIC)) return barred(`the right to read ${EVENTS_TOPIC}`);
    const { entries, error } = this.#latest;
    if (!entries?.length) {
      const none = empty(
        "events",
        "No events yet",
        "Programs can follow them too:",
        command(`fatwood consume ${EVENTS_TOPIC}`),
      );
      return problem(error) || (entries ? none : loading());
    }
    const items = entries.flatMap(({ offset, timestamp, value }) => {
      /** @type {Happening | undefined} */
      const event = parse(value?.text);
      if (typeof event?.type !== "string" || filter?.admits(sentence(event.type), value?.text ?? "") === false)
        return [];
      return h(
        "li",
        { key: offset },
        h("time", { title: instant(timestamp) }, clock(timestamp)),
        h("span.dot", { "data-tone": toneOf(event.type) }),
        h("span.what", h("b", sentence(event.type)), " ", subjectOf(event), detailOf(event)),
        h("span.why", event.reason),
        h("small", `Node ${event.node}`),
      );
    });
    return [problem(error), items.length ? h("ol.events", items) : h("p.note", "Nothing matches.")];
  }
}
