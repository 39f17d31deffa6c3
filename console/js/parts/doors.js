// How to call a pipeline or a model from outside, in lines that work as they are shown.

import { h } from "../dom/sketch.js";
import { nodeUrl } from "./blocks.js";
import { EXAMPLES, example } from "./trial.js";

/** @import { Model, Pipeline, Status, Task } from "../api/shapes.js" */
/** @typedef {[title: string, text: string]} Door */

const ROUTES = { generate: "chat/completions", classify: "classify", embed: "embeddings" };
const OUTPUTS = { generate: "text_output", classify: "label", embed: "embedding" };

/**
 * @param {Pipeline} pipeline
 * @param {Task | null | undefined} task
 * @param {Status} status
 */
export function pipelineDoors(pipeline, task, status) {
  const { name, format, prompt, model, input, output, windows } = pipeline;
  const isWritten = ["json", "text"].includes(format) && (!model || Boolean(task));
  const takesCalls = isWritten && !windows;
  const value = example(pipeline, task);
  const hasOwnFields = format === "json" && Boolean(prompt || !model);
  const fields = hasOwnFields && isWritten ? JSON.parse(value) : undefined;
  const record = isWritten ? { value: format === "json" ? JSON.parse(value) : value } : { value_base64: "…" };
  /** @type {(Door | false | null | undefined)[]} */
  const doors = [
    takesCalls && task && openAi(name, task, status, fields),
    takesCalls && task && grpc(name, task, status, hasOwnFields ? value : undefined),
    [`A record to ${input}`, curl(`api/topics/${input}/records`, status, record)],
    ["Its results as they come, as server-sent events", curl(`api/topics/${output}/follow`, status)],
  ];
  return folded(windows ? "With plain HTTP" : "With OpenAI's API, gRPC or plain HTTP", doors);
}

/**
 * @param {Model} model
 * @param {Status} status
 */
export function modelDoors({ name, task }, status) {
  const target = status.pipelines.some((it) => it.name === name) ? `models/${name}` : name;
  return task && folded("Call it directly", [openAi(target, task, status), grpc(target, task, status)]);
}

/** @type {(summary: string, doors: (Door | false | null | undefined)[]) => ReturnType<typeof h>} */
const folded = (summary, doors) =>
  h(
    "details.folded.doors",
    h("summary", summary),
    doors.map((door) => door && [h("h4", door[0]), h("pre.value", { tabindex: 0 }, door[1])]),
  );

/** @type {(path: string, status: Status, body?: object) => string} */
function curl(path, { visitor }, body) {
  const lines = [
    `curl ${body ? "" : "-N "}${nodeUrl()}/${path}`,
    visitor.user && '-H "Authorization: Bearer $FATWOOD_API_KEY"',
    body && `--json '${JSON.stringify(body)}'`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

/** @type {(model: string, task: Task, status: Status, fields?: object) => Door} */
function openAi(model, task, status, fields) {
  const messages = fields ? [] : [{ role: "user", content: EXAMPLES[task] }];
  const usual = task === "generate" ? { messages } : { input: fields ? "" : EXAMPLES[task] };
  const title = `OpenAI's API, at the base URL ${nodeUrl()}/v1`;
  return [title, curl(`v1/${ROUTES[task]}`, status, { model, ...usual, ...fields })];
}

/** @type {(model: string, task: Task, status: Status, value?: string) => Door} */
function grpc(model, task, { nodes: [node], tls, visitor }, value) {
  const title = "gRPC, with Triton's client";
  if (!node.grpc) return [title, "# This node serves no gRPC. Start it with --grpc 127.0.0.1:8001."];
  const headers = visitor.user ? ', headers={"authorization": "Bearer " + os.environ["FATWOOD_API_KEY"]}' : "";
  const lines = [
    `import ${visitor.user ? "os, " : ""}numpy as np, tritonclient.grpc as triton`,
    `client = triton.InferenceServerClient("${node.grpc}"${tls ? ", ssl=True" : ""})`,
    `tensor = triton.InferInput("${value ? "value" : "text_input"}", [1], "BYTES")`,
    `tensor.set_data_from_numpy(np.array([b'${value ?? EXAMPLES[task]}'], dtype=object))`,
    `print(client.infer("${model}", [tensor]${headers}).as_numpy("${OUTPUTS[task]}"))`,
  ];
  return [title, lines.join("\n")];
}
