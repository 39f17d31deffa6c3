// Which topics and models a pipeline has to do with.

/** @import { Pipeline } from "../api/shapes.js" */

/** Where its results go, each once: the output, and then the routes'. */
export const outputsOf = (/** @type {Pipeline} */ { output, routes }) => [
  ...new Set([output, ...routes.map((it) => it.output)]),
];

/** All that it writes but its dead letters. */
export const productsOf = (/** @type {Pipeline} */ pipeline) => outputsOf(pipeline).concat(pipeline.token_output ?? []);

/** @type {(pipeline: Pipeline, topic: string) => boolean} */
export const writes = (pipeline, topic) => pipeline.dead_letter === topic || productsOf(pipeline).includes(topic);

/** Its own, and its guards'. */
export const modelsOf = (/** @type {Pipeline} */ { model, guards }) => guards.map((it) => it.model).concat(model ?? []);

/**
 * An index may have the same name, and has aides of its own.
 * @type {(pipeline: string, pipelines: Pipeline[]) => Pipeline[]}
 */
export const aidesOf = (pipeline, pipelines) =>
  pipelines.filter(({ aide }) => aide?.of === pipeline && aide.role !== "embed");

/** Whether it has versions of its own. */
export const mayLearn = (/** @type {Pipeline} */ { model, aide }) => model !== null && !aide;

/** What a search may find it by. */
export const namesOf = (/** @type {Pipeline} */ it) => [it.name, it.input, ...productsOf(it), ...modelsOf(it)];
