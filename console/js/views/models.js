// The models, each with its replicas.

import { h } from "../dom/sketch.js";
import { badge, card, causeOf, command, empty, facts, heading, link, meter, tag } from "../parts/blocks.js";
import { table } from "../parts/table.js";
import { present } from "../state/history.js";
import { count, rate } from "../text/format.js";

/** @import { Model, Pipeline, Replica } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function modelsView() {
  const advice = "Name a Hugging Face model or a folder in a manifest, and apply it:";
  return ({ models, pipelines, visitor }) => [
    heading("Models", "Each runs on every device of the nodes that need it, or on a server that they call."),
    models.map((model) =>
      modelCard(
        model,
        pipelines.filter((it) => it.model === model.name),
      ),
    ),
    models.length === 0 &&
      h(
        "div.card",
        visitor.admin
          ? empty("models", "No models yet", advice, command("fatwood apply manifest.toml"))
          : empty("lock", "No models to show", "A model shows with the pipelines that use it."),
      ),
  ];
}

/**
 * @param {Model} model
 * @param {Pipeline[]} users
 */
const modelCard = (model, users) =>
  card(
    model.name,
    [model.task && tag(model.task), badge(model.state)],
    facts([
      [model.replicas.some(isRemote) ? "Endpoint" : "Source", model.source],
      ["Version", model.version],
      ["Tokens", rate(present(users).tokens)],
      [
        "Pipelines",
        users.length > 0 &&
          h(
            "span.route",
            users.map((it) => link("pipelines", it.name)),
          ),
      ],
    ]),
    model.replicas.length ? h("div.replicas", replicaTable(model.replicas)) : h("p.note", causeOf(model)),
  );

/** @param {Replica} replica */
const isRemote = (replica) => replica.device === "remote";

/** @param {Replica[]} replicas */
const replicaTable = (replicas) =>
  table(replicas, (it) => `${it.node} ${it.device}`, [
    { title: "Replica", cell: (it) => `Node ${it.node}, ${it.device}` },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    ...(replicas.some(isRemote) ? [] : [{ title: "KV cache", cell: cache }]),
    { title: replicas.some(isRemote) ? "Under way" : "In the batch", numeric: true, cell: (it) => count(it.running) },
  ]);

/** @param {Replica} replica */
const cache = ({ kv_cache_tokens: all, kv_cache_tokens_used: used }) =>
  all ? h("span.route", meter(used / all), `${count(used)} of ${count(all)} tokens`) : h("span.absent", "None");
