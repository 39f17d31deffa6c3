//! Growing a cluster, shrinking it, and replacing its boxes.

use std::collections::BTreeMap;
use std::fs;

use fatwood::cluster::NodeId;

use super::status::await_states;
use crate::commands::refusal;
use crate::support::{Cluster, Finished, Message, Node, PATIENCE, eventually};

const PARTITIONS: u32 = 12;
const ORDERS: &str = "topics.orders.partitions = 12\n";

fn write(node: &Node, round: usize) {
    let mut connection = node.connect();
    for partition in 0..PARTITIONS {
        connection.produce("orders", partition, &[Message::new(format!("{partition}/{round}"))]);
    }
}

#[track_caller]
fn assert_holds(node: &Node, rounds: usize) {
    let expected = (0..PARTITIONS).flat_map(|partition| (0..rounds).map(move |round| format!("{partition}/{round}")));
    let records = node.connect().records("orders");
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.text())), Vec::from_iter(expected));
}

/// For each node, how many partitions of `orders` it holds and how many it leads, once all has settled.
fn spread(cluster: &Cluster) -> Vec<(u64, (usize, usize))> {
    let mut spread = BTreeMap::<u64, (usize, usize)>::new();
    for row in cluster.settle().partitions.iter().filter(|row| row.topic.as_str() == "orders") {
        row.replicas.in_sync.iter().for_each(|node| spread.entry(node.0).or_default().0 += 1);
        spread.entry(row.replicas.leader.unwrap().0).or_default().1 += 1;
    }
    Vec::from_iter(spread)
}

/// Gives what the command said on its way.
#[track_caller]
fn remove(through: &Node, id: u64) -> String {
    let finished = through.run(&["cluster", "remove", &id.to_string()]);
    let said = finished.stderr.clone();
    assert!(finished.success().starts_with(&format!("Node {id} is removed.")));
    said
}

#[test]
fn a_cluster_grows_evenly_to_four_and_shrinks_to_one_with_every_record() {
    let mut cluster = Cluster::around(Node::start());
    cluster[1].apply(ORDERS).success();
    let grown: [&[_]; 3] = [
        &[(1, (12, 12)), (2, (12, 0))],
        &[(1, (12, 4)), (2, (12, 4)), (3, (12, 4))],
        &[(1, (9, 3)), (2, (9, 3)), (3, (9, 3)), (4, (9, 3))],
    ];
    for (round, expected) in grown.into_iter().enumerate() {
        write(&cluster[1], round);
        cluster.join(Node::options());
        assert_eq!(spread(&cluster), expected);
    }

    // A node that runs, and is itself the one that is asked.
    assert!(!remove(&cluster[1], 1).contains("warning"));
    assert_eq!(cluster[1].await_exit(), Some(0));
    assert_eq!(spread(&cluster), [(2, (12, 4)), (3, (12, 4)), (4, (12, 4))]);
    let restarted = Finished::run(&mut cluster[1].serve_command(), b"");
    assert_eq!(restarted.code, Some(2));
    assert!(restarted.stderr.contains("error: node 1 was removed from its cluster"), "{restarted:?}");
    remove(&cluster[3], 1);
    assert!(refusal(cluster[3].run(&["cluster", "remove", "9"]), 1).contains("no node 9 in this cluster"));

    cluster[2].kill();
    assert!(remove(&cluster[4], 2).contains("warning: two nodes remain"));
    write(&cluster[3], 3);
    let voter = cluster.settle().metadata.placed[0].0;
    let last = if voter == 3 { 4 } else { 3 };
    assert!(remove(&cluster[last], voter).contains("warning: one node remains"));
    assert_eq!(cluster[voter].await_exit(), Some(0));
    assert_eq!(spread(&cluster), [(last, (12, 12))]);
    assert_holds(&cluster[last], 4);
    assert!(refusal(cluster[last].run(&["cluster", "remove", &last.to_string()]), 1).contains("the only one"));
}

#[test]
fn a_removal_that_could_not_finish_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics.scratch = { partitions = 3, replication = 1 }").success();
    cluster.settle();
    cluster[3].kill();
    await_states(&cluster[1], &["up", "up", "down"]);

    // In a stall a second node looks dead, which is another reason to refuse.
    let refused = |id: &str, reason: &str| {
        let ask = || refusal(cluster[1].run(&["cluster", "remove", id]), 1);
        eventually(PATIENCE, reason, || Some(ask()).filter(|message| message.contains(reason)))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| refused("2", "would have no majority without it, with node 3 down"));
        let message = refused("3", "holds the only replica of partition");
        assert!(message.contains("of topic \"scratch\"") && message.contains("must be deleted"), "{message}");
    });
    await_states(&cluster[1], &["up", "up", "down"]);

    cluster[2].run(&["delete", "topic", "scratch"]).success();
    remove(&cluster[1], 3);
    await_states(&cluster[1], &["up", "up"]);
}

#[test]
fn a_box_with_a_wiped_disk_rejoins_as_a_new_node_in_the_old_ones_place() {
    let mut cluster = Cluster::start(3);
    cluster[3].apply(ORDERS).success();
    cluster.settle();
    write(&cluster[1], 0);

    let mut wiped = cluster.nodes.remove(&2).unwrap();
    wiped.kill();
    fs::remove_dir_all(wiped.data_folder()).unwrap();
    write(&cluster[1], 1);
    wiped.restart();
    assert_eq!(wiped.id(), 4);
    cluster.nodes.insert(4, wiped);
    let members = [1, 3, 4].map(NodeId);
    eventually(PATIENCE, "the old node to be dropped", || (cluster[1].replication().nodes == members).then_some(()));
    assert_eq!(spread(&cluster), [(1, (12, 4)), (3, (12, 4)), (4, (12, 4))]);

    // From here on, nothing commits without the new replicas.
    cluster[1].kill();
    write(&cluster[4], 2);
    assert_holds(&cluster[4], 3);
}

#[test]
fn two_nodes_carry_on_without_the_second() {
    let mut cluster = Cluster::start(2);
    cluster[2].apply(ORDERS).success();
    cluster.settle();
    let summary = "The cluster does not survive the loss of node 1: no voter is spare for 14 partitions.";
    eventually(PATIENCE, summary, || (cluster[2].status()["cluster"]["summary"] == summary).then_some(()));

    cluster[2].kill();
    write(&cluster[1], 0);
    cluster[1].restart();
    cluster[1].apply("topics.more.partitions = 1").success();
    assert_holds(&cluster[1], 1);
    assert_eq!(cluster[1].get("/health/ready").0, 200);
    let message = refusal(cluster[1].run(&["cluster", "remove", "1"]), 1);
    assert!(message.contains("with node 2 down"), "{message}");

    cluster[2].restart();
    assert_eq!(spread(&cluster), [(1, (12, 12)), (2, (12, 0))]);
}
