// Checks a node with OpenAI's Node package. It takes the same arguments as driver.py.

import assert from "node:assert/strict";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";

const [url, apiKey, ...chosen] = process.argv.slice(2);
const client = new OpenAI({ baseURL: `${url}/v1`, apiKey });
const admin = client.withOptions({ baseURL: `${url}/api` });

const messages = [{ role: "user", content: "Do you sell spokes?" }];
const GENERATORS = ["chat", "tiny"];
const Ticket = z.object({ team: z.enum(["billing", "repairs"]), urgent: z.boolean() });

const records = async (topic) => (await admin.get(`/topics/${topic}/records?limit=500`)).records;

function rejects(promise, kind, code) {
  return assert.rejects(promise, (error) => error instanceof kind && error.code === code);
}

async function collect(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

const scenarios = {
  async models() {
    const ids = (await collect(client.models.list())).map((model) => model.id);
    assert.ok(ids.includes("chat") && ids.includes("tiny"));
    assert.equal((await client.models.retrieve("models/twin")).kind, "model");
  },

  async chat() {
    for (const model of GENERATORS) {
      const request = { model, messages, max_tokens: 12, temperature: 1, seed: 7, n: 2, logprobs: true };
      const whole = await client.chat.completions.create(request);
      const stream = client.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
      const joined = await stream.finalChatCompletion();
      const gist = (choice) => [choice.message.content, choice.finish_reason, choice.logprobs.content];
      assert.equal(whole.choices.length, 2);
      assert.deepEqual(joined.choices.map(gist), whole.choices.map(gist));
      assert.deepEqual(joined.usage, whole.usage);
    }
  },

  async kept() {
    const headers = { "Fatwood-Key": "bob" };
    const answer = await client.chat.completions.create({ model: "chat", messages, max_tokens: 4 }, { headers });
    const kept = (await records("answers")).findLast((record) => record.key?.text === "bob");
    assert.equal(JSON.parse(kept.value.text).id, answer.id);
    assert.deepEqual(await client.post("/feedback", { body: { id: answer.id, score: 1 } }), { accepted: 1 });
  },

  async structured() {
    for (const model of GENERATORS) {
      const request = { model, messages, response_format: zodResponseFormat(Ticket, "ticket") };
      const { parsed } = (await client.chat.completions.parse(request)).choices[0].message;
      assert.deepEqual((await client.chat.completions.stream(request).finalMessage()).parsed, Ticket.parse(parsed));
    }
  },

  async cut() {
    const request = { messages, response_format: zodResponseFormat(Ticket, "ticket"), max_tokens: 3, stream: true };
    const chunks = await collect(await client.chat.completions.create({ ...request, model: "tiny" }));
    assert.equal(chunks.at(-1).choices[0].finish_reason, "length");
    const kept = client.chat.completions.create({ ...request, model: "chat" });
    await rejects(kept.then(collect), OpenAI.APIError, "invalid");
  },

  async tools() {
    for (const [model, stream] of GENERATORS.flatMap((model) => [false, true].map((stream) => [model, stream]))) {
      const filed = [];
      const tools = [zodFunction({ name: "file", parameters: Ticket, function: (ticket) => filed.push(ticket) })];
      const request = { model, messages, tools, tool_choice: "required", parallel_tool_calls: false, stream };
      const runner = client.chat.completions.runTools(request, { maxChatCompletions: 2 });
      await runner.done();
      const roles = runner.messages.map((message) => message.role);
      assert.deepEqual(roles, ["user", "assistant", "tool", "assistant", "tool"]);
      assert.equal(z.array(Ticket).parse(filed).length, 2);
    }
  },

  async completions() {
    const request = { model: "chat", prompt: ["One", "Two"], max_tokens: 6 };
    const { choices } = await client.completions.create(request);
    const chunks = await collect(await client.completions.create({ ...request, prompt: "Two", stream: true }));
    assert.equal(chunks.map((chunk) => chunk.choices[0].text).join(""), choices[1].text);
  },

  async embeddings() {
    for (const model of ["embed", "embedder"]) {
      const request = { model, input: ["the tin hat", "a cat"] };
      const packed = await client.embeddings.create(request);
      const plain = await client.embeddings.create({ ...request, encoding_format: "float" });
      const numbers = ({ data }) => data.map((item) => item.embedding.map(Math.fround));
      assert.deepEqual(numbers(packed), numbers(plain));
      assert.notDeepEqual(...numbers(packed));
    }
  },

  async errors() {
    const create = (request, by = client) => by.chat.completions.create({ model: "chat", messages, ...request });
    await rejects(create({ model: "chta" }), OpenAI.NotFoundError, "model_not_found");
    await rejects(create({ temperature: -1 }), OpenAI.BadRequestError, "invalid");
    await rejects(create({ user: "x".repeat(20 << 20) }), OpenAI.APIError, "too_large");
    await rejects(create({}, client.withOptions({ apiKey: "fw_0_0" })), OpenAI.AuthenticationError, "invalid_api_key");

    // The client repeats a request after a 500 unless it is told not to.
    const before = (await records("orders")).length;
    const unfit = create({ model: "sloppy", response_format: { type: "json_object" } });
    await rejects(unfit, OpenAI.InternalServerError, "model");
    assert.equal((await records("orders")).length, before + 1);
  },

  async users() {
    const { id, key } = await admin.post("/users/admin/keys", { body: {} });
    const endless = { model: "tiny", messages, max_tokens: 500_000, logit_bias: { 65: 100 }, stream: true };
    const stream = await client.withOptions({ apiKey: key }).chat.completions.create(endless);
    await admin.delete(`/keys/${id}`);
    await rejects(collect(stream), OpenAI.APIError, "denied");
  },
};

for (const name of chosen) {
  await scenarios[name]();
  console.log(name);
}
