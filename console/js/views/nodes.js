// The cluster and its members.

import { h } from "../dom/sketch.js";
import { badge, card, command, empty, facts, heading, prose, tag, tile } from "../parts/blocks.js";
import { count, plural, size, sum } from "../text/format.js";

/** @import { Member } from "../api/shapes.js" */
/** @import { View } from "../route.js" */

/** @type {View} */
export function nodesView() {
  return ({ cluster, nodes, topics, visitor }) => {
    /** @param {"partitions" | "offline" | "under_replicated" | "bytes" | "records"} name */
    const total = (name) => sum(topics.map((topic) => topic[name] ?? 0));
    const up = nodes.filter((node) => node.state === "up").length;
    const standing = cluster.settled ? badge("settled", "good") : badge("not settled", "warn");
    const advice =
      "With three, any one can be lost. Give this one a --peer address that they can reach, make a token, and start each new node with it:";
    const growth = empty(
      "nodes",
      "Add nodes",
      advice,
      command("fatwood cluster token"),
      "fatwood serve --peer ADDRESS:7092 --join TOKEN",
    );
    return [
      heading("Nodes", prose(cluster.summary), standing),
      h(
        "div.tiles",
        tile("Nodes up", `${up} of ${nodes.length}`, cluster.majority ? "with a majority" : "without a majority"),
        tile("Can be lost", plural(cluster.spare_nodes, "node"), "with everything still served"),
        tile(
          "Partitions",
          count(total("partitions")),
          `${total("offline")} offline, ${total("under_replicated")} under-replicated`,
        ),
        tile(
          "Stored",
          size(topics.some((it) => it.bytes === null) ? null : total("bytes")),
          `in ${plural(total("records"), "record")}`,
        ),
      ),
      h(
        "div.gallery",
        nodes.toSorted((a, b) => a.id - b.id).map((node) => nodeCard(node, node === nodes[0])),
        nodes.length === 1 && visitor.admin && h("div.card", growth),
      ),
      h("small", `Cluster ${cluster.id}`),
    ];
  };
}

/**
 * @param {Member} node
 * @param {boolean} isOwn
 */
const nodeCard = (node, isOwn) =>
  card(
    `Node ${node.id}`,
    [isOwn && tag("this node"), badge(node.state)],
    h(
      "div.sheet",
      facts([
        ["Partitions", `leads ${count(node.leaders)}, holds ${count(node.replicas)}`],
        ["Device", node.device],
        ["Labels", node.labels.join(", ")],
        ["Kafka", node.kafka],
        ["HTTP", node.http],
        ["gRPC", node.grpc],
        ["Peer", node.peer],
        ["Version", node.version],
      ]),
    ),
  );
