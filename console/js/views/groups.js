// Consumer groups with their members and lag. Pipelines' groups are set apart.

import { api, messageOf } from "../api/client.js";
import { redraw } from "../dom/render.js";
import { h } from "../dom/sketch.js";
import { badge, card, empty, heading, link, loading, meter, problem } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { repeat } from "../state/pace.js";
import { count, plural } from "../text/format.js";

/** @import { Group } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

const REST_MS = 2000;
const GROUPS_MAX = 200;

/** @type {View} */
export function groupsView(_, signal) {
  /** @type {Group[] | undefined} */
  let groups;
  let error = "";
  repeat(REST_MS, signal, async () => {
    try {
      const { groups: listed, omitted, unread } = await api.groups(signal);
      groups = listed;
      error = unread ?? (omitted ? `The node left out ${plural(omitted, "group")}, since there are so many.` : "");
    } catch (cause) {
      error = messageOf(cause);
    }
  });
  const filter = new Filter();
  /** @type {Set<string>} */
  const opened = new Set();
  /** @param {Group[]} some */
  const list = (some) => {
    const shown = some.filter((it) => filter.admits(it.id));
    const more = shown.length > GROUPS_MAX && h("p.note", `These are the first ${GROUPS_MAX} of ${shown.length}.`);
    return shown.length
      ? [shown.slice(0, GROUPS_MAX).map((it) => entry(it, opened)), more]
      : h("p.note", "Nothing matches.");
  };
  return ({ nodes }) => {
    const [clients, own] = [groups?.filter((it) => !it.pipeline), groups?.filter((it) => it.pipeline)];
    const advice = "A Kafka consumer appears here once it joins a group:";
    const none = empty("groups", "No consumer groups yet", advice, `kcat -b ${nodes[0].kafka} -G my-group TOPIC`);
    return [
      heading("Groups", "Who reads which topic, and how far behind they are.", filter.draw("Filter groups")),
      problem(error),
      clients ? card("Consumers", null, clients.length ? list(clients) : !error && none) : !error && loading(),
      own?.length ? card("Pipelines", h("small", "Their progress, as Kafka's tools see it"), list(own)) : null,
    ];
  };
}

/**
 * @param {Group} group
 * @param {Set<string>} opened Only these groups have their tables drawn.
 */
function entry(group, opened) {
  const { id, state, pipeline, members, lag } = group;
  /** @param {{ target: HTMLDetailsElement }} event */
  const ontoggle = ({ target }) => {
    if (target.open) opened.add(id);
    else opened.delete(id);
    redraw();
  };
  const standing = !pipeline && [h("small", plural(members.length, "member")), badge(state)];
  return h(
    "details.group",
    { key: id, ontoggle, open: opened.has(id) },
    h("summary", h("b", h("bdi", id)), standing, h("span.lag", h("small", "lag "), count(lag))),
    opened.has(id) && [offsetTable(group), members.length > 0 && memberTable(group), protocolNote(group)],
  );
}

/** @param {Group} group */
function offsetTable({ offsets }) {
  if (offsets.length === 0) return h("p.note", "It has committed no offsets.");
  const worst = offsets.reduce((most, it) => Math.max(most, it.lag ?? 0), 1);
  return table(offsets, (it) => `${it.topic} ${it.partition}`, [
    { title: "Topic", cell: (it) => link("topics", it.topic) },
    { title: "Partition", numeric: true, cell: (it) => it.partition },
    { title: "Committed", numeric: true, cell: (it) => count(it.committed) },
    { title: "End", minor: true, numeric: true, cell: (it) => count(it.end) },
    { title: "Lag", numeric: true, cell: (it) => [count(it.lag), meter((it.lag ?? 0) / worst)] },
  ]);
}

/** @param {Group} group */
const memberTable = ({ members }) =>
  table(members, (it) => it.id, [
    { title: "Client", cell: (it) => h("bdi.wrapping", it.client_id) },
    { title: "Member", cell: (it) => h("bdi.wrapping", it.instance_id ? `${it.instance_id} (static)` : it.id) },
    { title: "Partitions", cell: (it) => it.assignment && h("span.wrapping", partitionsText(it.assignment)) },
  ]);

/** @param {Record<string, number[]>} assignment */
function partitionsText(assignment) {
  const topics = Object.entries(assignment).map(([topic, indexes]) => `${topic} ${indexes.join(", ")}`);
  return topics.join("; ") || "None";
}

/** @param {Group} group */
const protocolNote = ({ protocol, assignor }) =>
  protocol && h("p.note", `Protocol: ${protocol}.`, assignor && [" Assignor: ", h("bdi", assignor), "."]);
