// The Schema Registry: its subjects, and one subject's versions.

import { api } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { card, empty, facts, heading, link, loading, nodeUrl, problem, tag } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { json } from "../parts/value.js";
import { href } from "../route.js";
import { Poll } from "../state/poll.js";
import { named } from "../state/watch.js";
import { plural, sentence, size } from "../text/format.js";
import { parse } from "../text/json.js";

/** @import { Status, SubjectVersion } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

const KINDS = { AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" };
/** @type {Record<string, string | undefined>} By a level's first word. */
const DUTIES = {
  BACKWARD: "read the records of",
  FORWARD: "be readable by",
  FULL: "read the records of, and be readable by,",
};

/** @type {View} */
export function schemasView(_, signal) {
  const filter = new Filter();
  /** The list holds every schema's text, so it is read again only when the registry's figures change. */
  let readAt = "";
  const latest = new Poll(({ registry }) => {
    const figures = JSON.stringify(registry ?? null);
    const note = (/** @type {SubjectVersion[]} */ versions) => {
      readAt = figures;
      return versions;
    };
    return figures !== readAt && api.latestSchemas(signal).then(note);
  }, signal);
  return (status) => {
    const { registry } = status;
    const census = registry && `${plural(registry.versions, "version")} · ${size(registry.bytes)}`;
    return [
      heading("Schemas", "What serializers have registered, by subject.", filter.draw("Filter subjects")),
      problem(latest.error),
      latest.value?.length === 0 && h("div.card", noSchemas(status)),
      latest.value?.[0] && card("Subjects", h("small", census), subjects(latest.value, filter, status)),
      !latest.value && !latest.error && loading(),
    ];
  };
}

/** @param {Status} status */
const noSchemas = ({ visitor }) =>
  visitor.admin
    ? empty("schemas", "No schemas yet", ["Set a serializer's schema.registry.url to ", h("code", nodeUrl()), "."])
    : empty("lock", "No schemas to show", "A subject shows with the right to describe its topic.");

/**
 * @param {SubjectVersion[]} all
 * @param {Filter} filter
 * @param {Status} status
 */
const subjects = (all, filter, status) =>
  table(
    all.filter((it) => filter.admits(it.subject)),
    (it) => it.subject,
    [
      { title: "Subject", cell: (it) => h("b.wrapping", h("bdi", link("schemas", it.subject))) },
      { title: "Type", cell: (it) => tag(kindOf(it)) },
      { title: "Topic", minor: true, cell: (it) => topicLink(it.subject, status) },
      { title: "Latest version", numeric: true, cell: (it) => it.version },
      { title: "Id", minor: true, numeric: true, cell: (it) => it.id },
    ],
  );

/** @type {View} */
export function subjectView({ name, query }, signal) {
  const [versions, level] = [
    new Poll(() => api.subjectVersions(name, signal), signal),
    // A topic's retention shows with the same right.
    new Poll(
      (status) => (status.visitor.admin || Boolean(topicOf(name, status)?.retention)) && api.level(name, signal),
      signal,
    ),
  ];
  const chosen = new Poll(() => api.subjectVersion(name, query.get("version") ?? "latest", signal), signal);
  return (status) => {
    const [shown, topic] = [chosen.value, topicLink(name, status)];
    /** @param {number} number */
    const choice = (number) => {
      const props = { key: number, href: href("schemas", name, { version: `${number}` }) };
      return h("a.button", { ...props, "aria-current": number === shown?.version && "true" }, `v${number}`);
    };
    return [
      heading([h("bdi.wrapping", name), shown && tag(kindOf(shown))], topic ? ["A subject of ", topic] : "A subject"),
      problem(versions.error || chosen.error || level.error),
      versions.value &&
        card("Versions", level.value && compatibility(level.value), h("div.choices", versions.value.map(choice))),
      shown ? version(shown) : !chosen.error && loading(),
    ];
  };
}

/** @param {{ compatibilityLevel: string }} config */
function compatibility({ compatibilityLevel: level }) {
  const [duty, whom] = [DUTIES[level.split("_")[0]], level.endsWith("TRANSITIVE") ? "every other" : "the latest"];
  const rule = duty ? `A new one must ${duty} ${whom}.` : "A new one need only be valid.";
  return [h("small", rule), tag(sentence(level.toLowerCase()))];
}

/** @param {SubjectVersion} shown */
function version({ version, id, guid, schema, schemaType, references = [] }) {
  const text = schemaType === "PROTOBUF" || parse(schema) === undefined ? schema : json(schema);
  /** @param {(typeof references)[number]} it */
  const target = (it) =>
    h("a", { href: href("schemas", it.subject, { version: `${it.version}` }) }, `${it.subject} v${it.version}`);
  return card(
    `Version ${version}`,
    null,
    facts([
      ["Id", id],
      ["GUID", guid],
    ]),
    h("div.folded", h("pre.value", { tabindex: 0 }, text)),
    references.length > 0 &&
      table(references, (it) => it.name, [
        { title: "Refers to", cell: (it) => h("span.wrapping", h("code", it.name)) },
        { title: "Which is", cell: (it) => h("span.wrapping", target(it)) },
      ]),
  );
}

/** @param {SubjectVersion} version */
const kindOf = ({ schemaType = "AVRO" }) => KINDS[schemaType];

/** @type {(subject: string, status: Status) => Status["topics"][number] | undefined} */
const topicOf = (subject, status) => named(status.topics, subject.replace(/-(key|value)$/, ""));

/** @type {(subject: string, status: Status) => ReturnType<typeof link>} */
function topicLink(subject, status) {
  const topic = topicOf(subject, status);
  return topic && link("topics", topic.name);
}
