// What the node's JSON API gives and takes, as far as the console uses it.

import type { Index, Lookup, Memory, Retrieve, Table, Windows } from "./context.js";

export type Health = {
  state: "running" | "starting" | "paused" | "waiting" | "failed";
  reason?: string;
  error?: string;
};

export type Status = {
  cluster: { id: string; majority: boolean; settled: boolean; spare_nodes: number; summary: string };
  nodes: Member[];
  topics: Topic[];
  models: Model[];
  pipelines: Pipeline[];
  tables: Table[];
  indexes: Index[];
  /** Only an admin gets any. */
  mirrors: Mirror[];
  /** It is missing while the registry is empty, and for a user who may not describe the cluster. */
  registry?: { subjects: number; versions: number; schemas: number; bytes: number };
  tls: boolean;
  /** Without a `user`, the node is open to all. */
  visitor: { user: string | null; admin: boolean };
};

export type Member = {
  id: number;
  state: string;
  version: string;
  kafka: string;
  http: string;
  grpc?: string;
  peer: string | null;
  device: string;
  labels: string[];
  replicas: number;
  leaders: number;
};

export type Topic = {
  name: string;
  partitions: number;
  replication: number;
  /** Like `bytes`, it is missing for a user who may not see it. */
  retention?: string;
  cleanup?: "delete" | "compact" | "compact_and_delete";
  offline: number;
  under_replicated: number;
  damaged: { partition: number; node: number; error: string }[];
  records: number;
  bytes: number | null;
  appended: number;
  internal: boolean;
  readable: boolean;
  writable: boolean;
};

/** One that is offline has no offsets. */
export type Partition = { index: number; stable: number | null; end: number | null };

export type Task = "generate" | "classify" | "embed";

export type Model = Health & {
  name: string;
  source: string;
  /** An adapter's base, and its own source. Only an admin gets them. */
  base: string | null;
  adapter: string | null;
  task: Task | null;
  version: string | null;
  replicas: Replica[];
};

export type Replica = Health & {
  node: number;
  device: string;
  kv_cache_tokens: number;
  kv_cache_tokens_used: number;
  running: number;
};

export type Pipeline = Health & {
  name: string;
  input: string;
  output: string;
  dead_letter: string;
  model: string | null;
  format: string;
  prompt: string | null;
  /** These six leave out what the user may not see. */
  filter: string | null;
  value: string | null;
  reject: string | null;
  routes: { when: string | null; output: string }[];
  guards: { model: string; label: string; above: number; check: string[] }[];
  token_output: string | null;
  lag: number;
  dropped: number;
  redrive: { total: number; left: number } | null;
  runners: { node: number; partitions: number[] }[];
  recent: Work;
  service: Service;
  cache: { ttl: string; similar?: { model: string; above: number } } | null;
  output_schema: object | null;
  feedback: string | null;
  aide: Aide | null;
  /** These two leave out what the user may not see. */
  lookup?: Record<string, Lookup>;
  retrieve?: Retrieve;
  memory?: Memory;
  windows?: Windows;
};

export type Aide = { of: string; role: "join" | "replay" | "shadow" | "embed" };

/** Only an admin gets `tenant`, `limits` and `tenants`. */
export type Service = {
  priority: number;
  deadline: string | null;
  tenant: string | null;
  limits: Record<string, Limit>;
  more_limits: boolean;
  queue: Headcount & { tenants: Tenant[]; more_tenants: boolean };
};

export type Limit = { weight: number | null; requests_per_minute: number | null; tokens_per_minute: number | null };

export type Headcount = { running: number; waiting_for_turn: number; waiting_for_limit: number };

export type Tenant = Headcount & { name: string | null; held_by: { limit: string; wait_ms: number } | null };

export type Mirror = Health & {
  name: string;
  bootstrap: string;
  link: "up" | "connecting" | "down";
  filter: string | null;
  dead_letter: string;
  dead_letters: number;
  topics: MirroredTopic[];
};

export type MirroredTopic = Health & {
  topic: string;
  direction: "push" | "pull";
  far_topic: string;
  lag: number | null;
  dropped: number;
  lost: number;
};

export type SubjectVersion = {
  subject: string;
  version: number;
  id: number;
  guid: string;
  schemaType?: "AVRO" | "PROTOBUF" | "JSON";
  schema: string;
  references?: { name: string; subject: string; version: number }[];
};

export type Percentiles = { p50: number; p95: number; p99: number };

export type Work = {
  seconds: number;
  results: number;
  dead_letters: number;
  cache_hits: number;
  cache_similar_hits: number;
  cache_misses: number;
  prompt_tokens: number;
  completion_tokens: number;
  latency_ms: Percentiles | null;
};

export type Bytes = { text?: string; base64?: string; bytes: number; truncated?: boolean } | null;

export type LogRecord = {
  partition: number;
  offset: number;
  timestamp: number;
  key: Bytes;
  value: Bytes;
  headers: { name: string; name_truncated?: boolean; value: Bytes }[];
  headers_omitted?: number;
};

export type Page = {
  records: LogRecord[];
  older: string | null;
  newer: string;
  /** How many records follow `newer`. */
  behind: number;
  /** With `offsets`, these are lost. Without, the partition is out of reach for now. */
  unread: { partition: number; offsets: object | null; reason: string }[];
};

export type Draft = { key?: string; value: string; headers: { name: string; value: string }[]; partition?: number };

export type Receipt = { partition: number; offset: number; ticket?: string };

export type Outcome = {
  outcome: "result" | "dead_letter" | "dropped" | "pending";
  record: LogRecord | null;
  unread: Page["unread"];
  ticket: string;
};

export type Group = {
  id: string;
  state: string;
  pipeline: string | null;
  protocol?: string;
  assignor?: string;
  members: { id: string; client_id: string; instance_id?: string; assignment?: Record<string, number[]> }[];
  lag: number | null;
  offsets: { topic: string; partition: number; committed: number; end: number | null; lag: number | null }[];
};

export type Transaction = {
  id: string;
  state: "empty" | "open" | "committing" | "aborting" | "committed" | "aborted";
  epoch: number;
  timeout_ms: number;
  used_ms: number;
  /** Only while it is open or ending. */
  began_ms: number | null;
  partitions: Record<string, number[]>;
};

export type User = {
  name: string;
  admin: boolean;
  has_password: boolean;
  keys: { id: string; label: string; created: string }[];
  quota: { producer_byte_rate: number | null; consumer_byte_rate: number | null };
};

export type Acl = {
  principal: string;
  permission: "allow" | "deny";
  operation: string;
  resource: string;
  name: string;
  pattern: "literal" | "prefixed";
  host: string;
};

export type Choice = {
  text?: string;
  finish_reason?: string;
  tool_calls?: { function: { name: string; arguments: string } }[];
};

/** The value of a pipeline's result. It has its first choice's fields. */
export type Result = Choice & {
  model: string;
  version: string;
  /** All of them, if there are several. */
  choices?: Choice[];
  label?: string;
  scores?: Record<string, number>;
  embedding?: number[];
  truncated?: boolean;
  cached?: boolean;
  similarity?: number;
  memory?: { turns: number };
  usage?: { prompt_tokens: number; completion_tokens?: number };
  request?: { input?: string };
  timing_ms?: { first_token?: number; total: number };
};

/** A value of `fatwood.metrics`. */
export type Figures = Work & { pipeline: string; lag: number };

/** A value of `fatwood.events`. */
export type Happening = {
  type: string;
  reason: string;
  node: number;
  topic?: string;
  model?: string;
  pipeline?: string;
  mirror?: string;
  table?: string;
  index?: string;
  subject?: string;
  member?: number;
  user?: string;
  acl?: string;
  principal?: string;
  run?: number;
  replay?: number;
  signal?: string;
  /** Only the stages of the learning loop have one. */
  serial?: number;
};
