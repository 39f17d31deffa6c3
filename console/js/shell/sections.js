// The console's sections, in the order of the navigation. An id is also the name of an icon.

import { deadLettersView } from "../views/dead-letters.js";
import { eventsView } from "../views/events.js";
import { groupsView } from "../views/groups.js";
import { indexesView, indexView } from "../views/indexes.js";
import { learnersView, learnerView } from "../views/learning.js";
import { mirrorsView } from "../views/mirrors.js";
import { modelsView } from "../views/models.js";
import { nodesView } from "../views/nodes.js";
import { overviewView } from "../views/overview.js";
import { pipelineView } from "../views/pipeline.js";
import { pipelinesView } from "../views/pipelines.js";
import { schemasView, subjectView } from "../views/schemas.js";
import { tablesView, tableView } from "../views/tables.js";
import { topicView } from "../views/topic.js";
import { topicsView } from "../views/topics.js";
import { transactionsView } from "../views/transactions.js";
import { usersView } from "../views/users.js";

/** @import { View } from "../route.js" */

/**
 * `key` is its shortcut, where another section has its initial.
 * @type {{ id: string, title: string, view: View, item?: View, key?: string, isForAdmins?: boolean }[]}
 */
export const SECTIONS = [
  { id: "overview", title: "Overview", view: overviewView },
  { id: "pipelines", title: "Pipelines", view: pipelinesView, item: pipelineView },
  { id: "topics", title: "Topics", view: topicsView, item: topicView },
  { id: "tables", title: "Tables", view: tablesView, item: tableView, key: "b" },
  { id: "indexes", title: "Indexes", view: indexesView, item: indexView, key: "v" },
  { id: "schemas", title: "Schemas", view: schemasView, item: subjectView },
  { id: "dead-letters", title: "Dead letters", view: deadLettersView },
  { id: "models", title: "Models", view: modelsView },
  { id: "learning", title: "Learning", view: learnersView, item: learnerView, isForAdmins: true },
  { id: "groups", title: "Groups", view: groupsView },
  { id: "transactions", title: "Transactions", view: transactionsView, key: "x" },
  { id: "mirrors", title: "Mirrors", view: mirrorsView, key: "i", isForAdmins: true },
  { id: "nodes", title: "Nodes", view: nodesView },
  { id: "events", title: "Events", view: eventsView },
  { id: "users", title: "Users", view: usersView, isForAdmins: true },
];
