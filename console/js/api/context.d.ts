// What the node's JSON API says of tables, indexes, and the pipelines that draw on them.

import type { Health } from "./shapes.js";

/** What one node holds. A user who may not describe the cluster gets none. */
export type Copy = Health & { node: number; lag: number; bytes: number };

export type TableCopy = Copy & { rows: number; undecodable: number; split_keys: number; keyless: number };

export type Table = Health & {
  name: string;
  topic: string;
  format: string;
  rows: number;
  lag: number;
  copies: TableCopy[];
};

export type IndexCopy = Copy & { documents: number; passages: number; unlinked: number; memory_bytes: number };

export type Generation = Health & {
  number: number;
  model: string;
  aide: string;
  dead_letter: string;
  documents: number;
  passages: number;
  lag: number;
  copies: IndexCopy[];
};

export type Index = {
  name: string;
  topic: string;
  model: string;
  format: string;
  /** Only for those who may read the topic. */
  text: string | null;
  has_tenants: boolean;
  metadata: string[];
  serving: Generation;
  next: Generation | null;
};

export type Lookup =
  | { table: string; key: string }
  | { feast: string; features: string[]; entities: Record<string, string>; timeout: string };

export type Retrieve = { index: string; query: string; top: number; rerank?: string; filter?: Record<string, string> };

export type Memory = Health & { turns: number; ttl: string; conversations: number; turns_held: number };

export type Windows = { size: string; grace: string; open: number; records: number };

export type Search = {
  query: string;
  top: number;
  tenant?: string;
  filter?: Record<string, unknown>;
  rerank?: string;
  exact: boolean;
};

export type Passage = { key: string; text: string; score: number; chunk?: number; metadata?: Record<string, unknown> };

export type Found = {
  passages: Passage[];
  exact: boolean;
  generation: number;
  timing_ms: { query: number; search: number; rerank: number };
};
