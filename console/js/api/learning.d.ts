// What the routes of the learning loop give and take, as far as the console uses it.

import type { Percentiles, Task } from "./shapes.js";

export type Feedback = { id: string; score?: number; correction?: string; comment?: string };

export type FeedbackCounts = {
  joined: number;
  unknown: number;
  malformed: number;
  waiting: number;
  joiner: string;
  topics: { feedback: string; judged: string; dead_letter: string };
};

export type Standing = "live" | "candidate" | "former" | "withdrawn";

export type Version = {
  variant: number;
  model: string;
  source: string;
  revision: string;
  standing: Standing;
  share: number;
  since: string;
  reason: string;
  parent: number | null;
  run: number | null;
};

/** The versions are oldest first. */
export type Lineage = { versions: Version[]; shadows: string[]; tenant_models: Record<string, string> };

export type Steered = { live: Version; retired: Version[] };

export type Interval = { samples: number; mean: number; low: number; high: number };

export type Gain = Interval & { evidence: number; needed: number };

export type Arm = Pick<Version, "variant" | "model" | "standing" | "share"> & {
  on_trial: boolean;
  outcomes: number;
  error_rate: number | null;
  guard_rate: number | null;
  p50_ms: number | null;
  p95_ms: number | null;
  scores: number;
  score: number | null;
  interval: Interval | null;
  gain: Gain | null;
};

export type Experiment = {
  promote: "manual" | "auto";
  rollback_when: string[];
  min_samples: number;
  current: boolean;
  /** The live version is first. */
  arms: Arm[];
};

export type Loss = { step: number; loss: number };

export type Progress = { steps: number; steps_done: number; tokens_per_second: number; curve: Loss[] };

export type Marks = { loss: number; accuracy: number | null };

export type RunReport = Progress & {
  topic: string;
  offsets: { start: number; end: number }[];
  examples: number;
  held_out: number;
  skipped: number;
  live: Marks;
  tuned: Marks;
};

export type Run = {
  number: number;
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  since_ms: number;
  syllabus: { method: string; parent: number } | null;
  progress: Progress | null;
  worker?: number;
  report?: RunReport;
  candidate?: string | null;
  error?: string;
};

export type Shadow = { model: string; output: string; dead_letter: string; trouble: string | null };

export type Replay = Shadow & {
  id: number;
  state: "running" | "finished" | "cancelled";
  prompt: string | null;
  system: string | null;
  from_ms: number | null;
  to_ms: number | null;
  judge: { model: string; label: string } | null;
  total: number;
  done: number | null;
  started_ms: number;
};

export type Reruns = { replays: Replay[]; shadows: Shadow[] };

export type Side = {
  models: { model: string; version: string; results: number }[];
  corrections_matched: number;
  corrections_similarity: number | null;
  judge_score: number | null;
  judge_wins: number;
  latency_ms: Percentiles | null;
  prompt_tokens: number;
  completion_tokens: number;
};

export type Example = {
  id: string;
  similarity: number | null;
  question: string | null;
  original: string | null;
  replayed: string | null;
  correction: string | null;
  verdict: { original: number; replayed: number } | null;
};

export type Report = {
  task: Task | null;
  since_ms: number | null;
  compared: number;
  agreed: number;
  similarity: number | null;
  neighbours: { sampled: number; agreed: number } | null;
  corrected: number;
  judged: number;
  original: Side;
  replayed: Side;
  failed: number;
  failures: { kind: string; count: number; message: string }[];
  examples: Example[];
};
