// Places topics and pipelines in columns from left to right, so that no box overlaps another or hides an edge.

import { productsOf, writes } from "../state/wiring.js";

/** @import { Pipeline } from "../api/shapes.js" */
/** @typedef {"topic" | "pipeline" | "dead"} Kind */
/** @typedef {{ kind: Kind, name: string, column: number, y: number, height: number }} Box `y` is its middle. */
/** @typedef {"input" | "output" | "tokens" | "dead_letter"} Role */
/** @typedef {{ role: Role, pipeline: Pipeline, from: Box, to: Box, lane: number }} Edge */

const HEIGHTS = { pipeline: 82, topic: 54, dead: 24 };
const ROW_GAP = 14;
const DEAD_GAP = 7;

export class FlowLayout {
  /** @type {Box[]} */
  boxes = [];
  /** @type {Edge[]} An edge that skips columns crosses them at the height of its `lane`. */
  edges = [];
  height = 0;
  /** @type {Map<string, Box>} */
  #topics = new Map();
  /** @type {Map<string, number>} */
  #columns = new Map();
  /** @type {number[]} How far down each column is taken. */
  #floors = [];
  #pipelines;

  /** @param {Pipeline[]} pipelines */
  constructor(pipelines) {
    this.#pipelines = pipelines;
    for (const { input } of pipelines) {
      if (this.#columnOf(input) === 0 && !this.#topics.has(input)) this.#placeTopic(input);
    }
    this.columns = Math.max(0, ...this.boxes.map((box) => box.column + 1));
  }

  /**
   * A topic stands to the right of all that write to it.
   * @param {string} topic
   * @returns {number}
   */
  #columnOf(topic) {
    if (!this.#columns.has(topic)) {
      const writers = this.#pipelines.filter((it) => writes(it, topic));
      // Manifests cannot make circles. This keeps one from hanging the page all the same.
      this.#columns.set(topic, 0);
      this.#columns.set(topic, Math.max(0, ...writers.map((it) => this.#columnOf(it.input) + 2)));
    }
    return this.#columns.get(topic) ?? 0;
  }

  /**
   * Places all that follows from the topic, and then the topic amid its readers.
   * @param {string} name
   */
  #placeTopic(name) {
    const box = this.#add("topic", name, this.#columnOf(name));
    const readers = this.#pipelines.filter((it) => it.input === name).map((it) => this.#placePipeline(it, box));
    this.#settle(box, readers.length ? (readers[0].y + readers[readers.length - 1].y) / 2 : this.#newRow());
    return box;
  }

  /**
   * @param {Pipeline} pipeline
   * @param {Box} input
   */
  #placePipeline(pipeline, input) {
    const box = this.#add("pipeline", pipeline.name, input.column + 1);
    const shared = this.#topics.get(pipeline.output);
    const output = shared ?? this.#placeTopic(pipeline.output);
    this.#settle(box, shared ? this.#newRow() : output.y);
    this.edges.push({ role: "input", pipeline, from: input, to: box, lane: box.y });
    this.edges.push({ role: "output", pipeline, from: box, to: output, lane: box.y });
    for (const name of productsOf(pipeline).slice(1)) this.#placeBranch(pipeline, box, name);
    this.#placeDeadLetters(pipeline, box);
    return box;
  }

  /**
   * A route's topic, or that of the tokens.
   * @param {Pipeline} pipeline
   * @param {Box} from
   * @param {string} name
   */
  #placeBranch(pipeline, from, name) {
    const shared = this.#topics.get(name);
    const to = shared ?? this.#placeTopic(name);
    let lane = to.y;
    if (shared && to.column > from.column + 1) {
      this.height += ROW_GAP;
      lane = this.height;
    }
    // Dead letters keep below the lane.
    for (let column = from.column + 1; column < to.column; column++) {
      this.#floors[column] = Math.max(this.#floors[column] ?? 0, lane);
    }
    this.edges.push({ role: name === pipeline.token_output ? "tokens" : "output", pipeline, from, to, lane });
  }

  /**
   * Dead letters that nothing reads are a small box below the output.
   * @param {Pipeline} pipeline
   * @param {Box} from
   */
  #placeDeadLetters(pipeline, from) {
    const name = pipeline.dead_letter;
    const column = this.#columnOf(name);
    const floors = Array.from({ length: column - from.column }, (_, index) => this.#floors[column - index] ?? 0);
    let lane = Math.max(from.y + HEIGHTS.topic / 2, ...floors) + DEAD_GAP + HEIGHTS.dead / 2;
    let to = this.#topics.get(name);
    if (to) {
      if (column > from.column + 1) this.height = Math.max(this.height, lane);
    } else if (this.#pipelines.some((it) => it.input === name || productsOf(it).includes(name))) {
      to = this.#placeTopic(name);
      lane = to.y;
    } else {
      to = this.#add("dead", name, column);
      this.#settle(to, lane);
    }
    this.edges.push({ role: "dead_letter", pipeline, from, to, lane });
  }

  /** @type {(kind: Kind, name: string, column: number) => Box} */
  #add = (kind, name, column) => {
    const box = { kind, name, column, y: 0, height: HEIGHTS[kind] };
    this.boxes.push(box);
    if (kind !== "pipeline") this.#topics.set(name, box);
    return box;
  };

  /**
   * @param {Box} box
   * @param {number} y
   */
  #settle(box, y) {
    box.y = y;
    this.#floors[box.column] = y + box.height / 2;
    this.height = Math.max(this.height, y + box.height / 2);
  }

  #newRow() {
    return (this.height && this.height + ROW_GAP) + HEIGHTS.pipeline / 2;
  }
}
