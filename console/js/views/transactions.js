// Transactions that are open or ending, and the transactional ids that are between two.

import { api, messageOf, now } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { badge, card, empty, heading, link, loading, problem } from "../parts/blocks.js";
import { Filter, table } from "../parts/table.js";
import { repeat } from "../state/pace.js";
import { clock, plural, span } from "../text/format.js";

/** @import { Transaction } from "../api/shapes.js" */
/** @import { Column } from "../parts/table.js" */
/** @import { View } from "../route.js" */

const REST_MS = 2000;

/** @type {Column<Transaction>} */
const ID = { title: "Transactional id", cell: (it) => h("b.wrapping", h("bdi", it.id)) };
/** @type {Column<Transaction>} */
const TIMEOUT = { title: "Timeout", minor: true, numeric: true, cell: (it) => span(it.timeout_ms) };
/** @type {Column<Transaction>} */
const EPOCH = { title: "Epoch", minor: true, numeric: true, cell: (it) => it.epoch };

/** @type {Column<Transaction>[]} */
const ACTIVE = [
  ID,
  { title: "State", cell: (it) => badge(it.state) },
  { title: "Partitions", cell: (it) => Object.entries(it.partitions).map(topicLine) },
  { title: "Age", numeric: true, cell: (it) => span(now() - (it.began_ms ?? it.used_ms)) },
  TIMEOUT,
  EPOCH,
];

/** @type {Column<Transaction>[]} */
const IDLE = [
  ID,
  { title: "Last transaction", cell: (it) => badge(it.state === "empty" ? "none" : it.state) },
  { title: "Last used", numeric: true, cell: (it) => clock(it.used_ms) },
  TIMEOUT,
  EPOCH,
];

/** @type {View} */
export function transactionsView(_, signal) {
  /** @type {Transaction[] | undefined} */
  let transactions;
  let error = "";
  repeat(REST_MS, signal, async () => {
    try {
      const { transactions: listed, omitted } = await api.transactions(signal);
      transactions = listed;
      error = omitted ? `The node left out ${plural(omitted, "id")}, since there are so many.` : "";
    } catch (cause) {
      error = messageOf(cause);
    }
  });
  const filter = new Filter();
  return () => [
    heading(
      "Transactions",
      "While one is open, readers of committed records wait at its first record in each partition.",
      filter.draw("Filter ids or topics"),
    ),
    problem(error),
    transactions ? cards(transactions, filter) : !error && loading(),
  ];
}

/**
 * @param {Transaction[]} transactions
 * @param {Filter} filter
 */
function cards(transactions, filter) {
  if (transactions.length === 0) {
    const advice = "A Kafka producer appears here once it starts with a transactional.id.";
    return h("div.card", empty("transactions", "No transactions yet", advice));
  }
  /** @type {(some: Transaction[], columns: Column<Transaction>[]) => ReturnType<typeof table>} */
  const list = (some, columns) => {
    const shown = some.filter((it) => filter.admits(it.id, ...Object.keys(it.partitions)));
    return table(shown, (it) => it.id, columns);
  };
  const active = transactions.filter((it) => it.began_ms !== null);
  const idle = transactions.filter((it) => it.began_ms === null);
  return [
    card("Active", h("small", "The oldest first"), active.length ? list(active, ACTIVE) : h("p.note", "None is open.")),
    idle.length > 0 && card("Idle", h("small", "The last used first"), list(idle, IDLE)),
  ];
}

/** @param {[string, number[]]} entry */
const topicLine = ([topic, indexes]) => h("span.wrapping", link("topics", topic), ` ${indexes.join(", ")}`);
