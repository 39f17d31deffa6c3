// One topic: a browser for its records, and a box to send one.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { gist } from "../parts/answer.js";
import { barred, card, command, empty, heading, link, loading, missing, problem, tag } from "../parts/blocks.js";
import { holdup } from "../parts/holdup.js";
import { icon } from "../parts/icons.js";
import { RecordList } from "../parts/record-list.js";
import { SendForm } from "../parts/send-form.js";
import { href } from "../route.js";
import { Feed } from "../state/feed.js";
import { mayRead, named, topicRate } from "../state/watch.js";
import { writes } from "../state/wiring.js";
import { preview } from "../text/bytes.js";
import { clock, period, plural, rate, size } from "../text/format.js";
import { ailments } from "./topics.js";

/** @import { Status, Topic } from "../api/shapes.js" */
/** @import { Child } from "../dom/sketch.js" */
/** @import { Field } from "../parts/record-list.js" */
/** @import { View } from "../route.js" */

/** @type {Field[]} */
const FIELDS = [
  { name: "time", title: "Time", cell: (it) => clock(it.timestamp) },
  { name: "place", title: "Offset", cell: (it) => [h("span.place", `${it.partition}:`), it.offset] },
  { name: "key", title: "Key", cell: (it) => (it.key ? preview(it.key) : h("span.absent", "–")) },
  {
    name: "value",
    title: "Value",
    cell: (it) => (it.value ? gist(it) || preview(it.value) : h("span.absent", "tombstone")),
  },
];

/** @type {View} */
export function topicView({ name, query }, signal) {
  const [partition, offset] = [query.get("partition"), query.get("offset")];
  const feed = new Feed(name, partition, signal);
  const holdupNote = holdup(name, signal);
  // Rows must not move away from under a reader.
  const list = new RecordList(FIELDS, () => feed.isLive && feed.pause());
  const chooseSought = () => {
    const sought = feed.entries?.find((it) => String(it.offset) === offset);
    if (sought) list.choose(sought);
  };
  let hasBegun = false;
  const begin = () => {
    hasBegun = true;
    if (offset) feed.seek(offset).then(chooseSought);
    else feed.tail();
  };

  let receipt = "";
  const form = new SendForm(async (draft) => {
    receipt = "";
    const place = await api.produce(name, { ...draft, partition: partition ? Number(partition) : undefined });
    receipt = `Written to partition ${place.partition}, offset ${place.offset}.`;
  });
  return (status) => {
    if (!hasBegun && mayRead(name)) begin();
    const topic = named(status.topics, name);
    if (!topic) return missing("topic", "topics");
    const toolbar = h("header.toolbar", seeker(topic, partition, offset), pager(feed));
    const records = feed.entries?.length
      ? list.draw(feed.entries)
      : feed.entries
        ? nothing(topic)
        : !feed.error && loading();
    return [
      heading([name, topic.internal && tag("internal"), ailments(topic)], summary(topic), neighbours(name, status)),
      h(
        "section.card",
        { "aria-label": "Browser" },
        topic.readable ? [toolbar, problem(feed.error), holdupNote(), records] : barred(`the right to read ${name}`),
      ),
      topic.writable && card("Send a record", null, form.draw("", h("small", { role: "status" }, receipt))),
    ];
  };
}

/** @param {Topic} topic */
function summary({ name, records, bytes, partitions, retention, cleanup }) {
  const isCompacted = cleanup?.startsWith("compact");
  const kept = retention === "forever" ? "kept forever" : retention && `kept for ${period(retention)}`;
  return [
    `${isCompacted ? "up to " : ""}${plural(records, "record")}`,
    bytes !== null && size(bytes),
    plural(partitions, "partition"),
    isCompacted && "compacted",
    cleanup !== "compact" && kept,
    rate(topicRate(name)),
  ]
    .filter(Boolean)
    .join(" · ");
}

/**
 * @param {string} topic
 * @param {Status} status
 */
function neighbours(topic, { pipelines }) {
  /** @type {(verb: string, some: typeof pipelines) => Child} */
  const line = (verb, some) =>
    some.length > 0 &&
    h(
      "small.route",
      verb,
      some.map((it) => link("pipelines", it.name)),
    );
  return [
    line(
      "Written by",
      pipelines.filter((it) => writes(it, topic)),
    ),
    line(
      "Read by",
      pipelines.filter((it) => it.input === topic),
    ),
  ];
}

/** @param {Topic} topic */
function nothing({ name, records, writable }) {
  if (records > 0 || !writable) return empty("topics", "No records here", "New ones appear while the tail is live.");
  return empty(
    "topics",
    "No records yet",
    "Send one below, or from a shell:",
    command(`echo hello | fatwood produce ${name}`),
  );
}

/**
 * Chooses a partition and an offset, by going to their address.
 * @param {Topic} topic
 * @param {string | null} partition
 * @param {string | null} offset
 */
function seeker({ name, partitions }, partition, offset) {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) =>
    location.assign(href("topics", name, target.value ? { partition: target.value } : {}));
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const offset = String(new FormData(event.target).get("offset"));
    location.assign(href("topics", name, { partition: partition ?? "0", ...(offset && { offset }) }));
  };
  // An option that is made anew as selected overrides what the user last picked, as going back must.
  /** @type {(value: string, text: string) => Child} */
  const option = (value, text) => {
    const selected = value === (partition ?? "");
    return h("option", { key: `${value} ${selected}`, value, selected }, text);
  };
  const options = Array.from({ length: partitions }, (_, index) => option(String(index), `Partition ${index}`));
  const field = { name: "offset", type: "number", min: 0, placeholder: "Go to offset", "aria-label": "Offset" };
  return h(
    "form.actions",
    { onsubmit },
    h("select", { "aria-label": "Partition", onchange }, option("", "All partitions"), options),
    (partition !== null || partitions === 1) && h("input.offset", { ...field, value: offset ?? undefined }),
  );
}

/** @param {Feed} feed */
function pager(feed) {
  const { isLive, hasSkipped, isAtEnd, hasOlder } = feed;
  const toggle = {
    "aria-pressed": isLive,
    "aria-keyshortcuts": "l",
    onclick: () => (isLive ? feed.entries && feed.pause() : feed.tail()),
  };
  const newer = { "aria-disabled": isLive, "aria-keyshortcuts": "]", onclick: () => isLive || feed.newer() };
  return h(
    "div.actions",
    h("small", { role: "status" }, isLive && hasSkipped && "Skipped ahead to keep up", isAtEnd && "Nothing newer yet"),
    h("button.button", { "aria-disabled": !hasOlder, "aria-keyshortcuts": "[", onclick: () => feed.older() }, "Older"),
    h("button.button", newer, "Newer"),
    h("button.button.live", toggle, isLive ? h("span.dot") : icon("play"), "Live tail"),
  );
}
