#!/usr/bin/env node
// The commands of ../driver.py on KafkaJS, which has no codec but gzip.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";
import kafkajs from "kafkajs";

const { CompressionTypes, ConfigResourceTypes, ConfigSource, Kafka, Partitioners } = kafkajs;
const TIMEOUT_MS = 120_000;

const [bootstrap, command, ...operands] = process.argv.slice(2);
const { CA_FILE, ISOLATION_LEVEL, SASL_MECHANISM, SASL_PASSWORD, SASL_USER } = process.env;
const login = SASL_MECHANISM && {
  ssl: { ca: readFileSync(CA_FILE) },
  sasl: { mechanism: SASL_MECHANISM, username: SASL_USER, password: SASL_PASSWORD },
  authenticationTimeout: TIMEOUT_MS,
};
const kafka = new Kafka({
  ...login,
  brokers: bootstrap.split(","),
  connectionTimeout: TIMEOUT_MS,
  requestTimeout: TIMEOUT_MS,
  retry: { retries: 10 },
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

const print = (value) => console.log(JSON.stringify(value));

async function connected(client, use) {
  await client.connect();
  try {
    await use(client);
  } finally {
    await client.disconnect();
  }
}

async function produce(topic, codec) {
  const document = await json(process.stdin);
  const headers = {};
  for (const [name, value] of document.headers) headers[name] = [...(headers[name] ?? []), value];
  const messages = document.records.map(([key, value]) => ({ key, value, headers }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await connected(producer, () => producer.send({ topic, compression, messages }));
}

async function consume(topic, groupId) {
  const readUncommitted = ISOLATION_LEVEL === "read_uncommitted";
  // It sends heartbeats only between fetches.
  const consumer = kafka.consumer({ groupId, readUncommitted, heartbeatInterval: 200, maxWaitTimeInMs: 100 });
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    print({ assigned: [...(payload.memberAssignment[topic] ?? [])].sort((a, b) => a - b) });
  });
  consumer.on(consumer.events.CRASH, () => process.exit(1));
  const eachMessage = async ({ partition, message: { offset, key, value, headers } }) => {
    // Left to itself it commits after its next heartbeat, and not at all if that one tells of a rebalance.
    await consumer.commitOffsets([{ topic, partition, offset: `${Number(offset) + 1}` }]);
    const pairs = Object.entries(headers).flatMap(([name, values]) => [values].flat().map((it) => [name, `${it}`]));
    print({ consumed: { partition, offset: Number(offset), key: `${key}`, value: `${value}`, headers: pairs } });
  };
  await connected(consumer, async () => {
    await consumer.subscribe({ topics: [topic], fromBeginning: true });
    await consumer.run({ eachMessage, autoCommit: false });
    await text(process.stdin);
  });
}

async function transact(transactionalId) {
  const producer = kafka.producer({ transactionalId, createPartitioner: Partitioners.DefaultPartitioner });
  let transaction;
  const steps = {
    async begin() {
      transaction = await producer.transaction();
    },
    commit: () => transaction.commit(),
    abort: () => transaction.abort(),
    send: (topic, partition, value) => transaction.send({ topic, messages: [{ partition, key: value, value }] }),
    async shout(topic, groupId, sink, count) {
      const messages = await firstMessages(topic, groupId, count);
      for (const { value } of messages) await steps.send(sink, 0, `${value}`.toUpperCase());
      const partitions = [{ partition: 0, offset: `${Number(messages.at(-1).offset) + 1}` }];
      await transaction.sendOffsets({ consumerGroupId: groupId, topics: [{ topic, partitions }] });
    },
  };
  await connected(producer, async () => {
    // It asks for its epoch only with its first transaction.
    await steps.begin();
    await steps.abort();
    print("done");
    for await (const line of createInterface({ input: process.stdin })) {
      const [step, ...operands] = JSON.parse(line);
      try {
        await steps[step](...operands);
        print("done");
      } catch (error) {
        print({ failed: `${error}` });
      }
    }
  });
}

async function firstMessages(topic, groupId, count) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
  const messages = [];
  await connected(consumer, async () => {
    await consumer.subscribe({ topics: [topic], fromBeginning: true });
    await new Promise((enough, fail) => {
      const eachMessage = async ({ message }) => messages.push(message) === count && enough();
      consumer.run({ eachMessage, autoCommit: false }).catch(fail);
    });
  });
  return messages.slice(0, count);
}

const administration = {
  async offsets(admin, topic, groupId) {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    print(partitions.sort((a, b) => a.partition - b.partition).map(({ offset }) => Number(offset)));
  },
  async topics(admin) {
    const { topics } = await admin.fetchTopicMetadata({ topics: await admin.listTopics() });
    print(Object.fromEntries(topics.map(({ name, partitions }) => [name, partitions.length])));
  },
  async create(admin, topic, count) {
    const created = await admin.createTopics({ topics: [{ topic, numPartitions: Number(count) }] });
    if (!created) throw new Error(`${topic} already exists`);
  },
  delete: (admin, topic) => admin.deleteTopics({ topics: [topic] }),
  grow: (admin, topic, count) => admin.createPartitions({ topicPartitions: [{ topic, count: Number(count) }] }),
  async configure(admin, name) {
    const configEntries = Object.entries(await json(process.stdin)).map(([name, value]) => ({ name, value }));
    await admin.alterConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name, configEntries }] });
  },
  async configs(admin, name) {
    const { resources } = await admin.describeConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name }] });
    const stated = resources[0].configEntries.filter((entry) => entry.configSource === ConfigSource.TOPIC_CONFIG);
    print(Object.fromEntries(stated.map((entry) => [entry.configName, entry.configValue])));
  },
};

const administer = (...operands) => connected(kafka.admin(), (admin) => administration[command](admin, ...operands));
await ({ produce, consume, transact }[command] ?? administer)(...operands);
