// The models, each with its replicas and its adapters.

import { h } from "../dom/sketch.js";
import { badge, card, causeOf, command, empty, facts, heading, link, meter, tag } from "../parts/blocks.js";
import { modelDoors } from "../parts/doors.js";
import { table } from "../parts/table.js";
import { present } from "../state/history.js";
import { count, rate } from "../text/format.js";

/** @import { Model, Pipeline, Replica, Status } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function modelsView() {
  const advice = "Name a Hugging Face model or a folder in a manifest, and apply it:";
  return (status) => {
    const { models, visitor } = status;
    return [
      heading("Models", "Each runs on every device of the nodes that need it, or on a server that they call."),
      models
        .filter((model) => !models.some((it) => isOver(model, it)))
        .map((model) =>
          modelCard(
            model,
            models.filter((it) => isOver(it, model)),
            status,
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
  };
}

/**
 * A tuned adapter keeps its weights, whatever becomes of its base's name.
 * @type {(adapter: Model, base: Model) => boolean}
 */
const isOver = (adapter, base) => adapter.base === base.name && adapter.source === base.source && !base.adapter;

/** @type {(models: Model[], pipelines: Pipeline[]) => Pipeline[]} */
const usersOf = (models, pipelines) => pipelines.filter((it) => models.some(({ name }) => name === it.model));

/** @param {Pipeline[]} pipelines */
const links = (pipelines) =>
  pipelines.length > 0 &&
  h(
    "span.route",
    pipelines.map((it) => link("pipelines", it.name)),
  );

/**
 * @param {Model} model
 * @param {Model[]} adapters They share its batches, so its figures are theirs too.
 * @param {Status} status
 */
function modelCard(model, adapters, status) {
  const { pipelines } = status;
  return card(
    model.name,
    [model.task && tag(model.task), badge(model.state)],
    facts([
      [model.replicas.some(isRemote) ? "Endpoint" : "Source", model.source],
      ["Adapter", model.adapter],
      ["Version", model.version],
      ["Tokens", rate(present(usersOf([model, ...adapters], pipelines)).tokens)],
      ["Pipelines", links(usersOf([model], pipelines))],
    ]),
    modelDoors(model, status),
    model.replicas.length ? h("div.replicas", replicaTable(model.replicas)) : h("p.note", causeOf(model)),
    adapters.length > 0 && h("div.replicas.adapters", adapterTable(adapters, pipelines)),
  );
}

/**
 * @param {Model[]} adapters
 * @param {Pipeline[]} pipelines
 */
const adapterTable = (adapters, pipelines) =>
  table(adapters, (it) => it.name, [
    { title: "Adapter", cell: (it) => [h("b.wrapping", it.name), h("small.wrapping", it.adapter)] },
    { title: "State", cell: (it) => [badge(it.state), h("small.cause-note", causeOf(it))] },
    { title: "Version", minor: true, cell: (it) => it.version },
    { title: "Pipelines", minor: true, cell: (it) => links(usersOf([it], pipelines)) },
  ]);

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
