//! Records on their way to every replica, whatever state that is in.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fatwood::cluster::catalog::{PartitionId, TopicId};
use fatwood_storage::{Log, LogOptions, Offset};

use crate::protocol::connection::topic_ids;
use crate::support::{Cluster, Finished, Message, Node, PATIENCE, eventually};

const TOPIC: &str = "orders";

fn produce(node: &Node, partition: u32, value: &str) -> i64 {
    node.connect().produce(TOPIC, partition, &[Message::new(value)])
}

fn replica(node: &Node, topic: TopicId, index: u32) -> PathBuf {
    node.data_folder().join("partitions").join(PartitionId { topic, index }.to_string())
}

/// What a stopped node holds: the first offset, and the values from there.
fn held(node: &Node, topic: TopicId, partition: u32) -> (Offset, Vec<String>) {
    let (log, _) = Log::open(&replica(node, topic, partition), LogOptions::default()).unwrap();
    let batches = log.read(log.start_offset(), log.next_offset(), usize::MAX).unwrap();
    let values = batches.iter().flat_map(|batch| batch.records()).map(|record| record.unwrap().value.unwrap());
    (log.start_offset(), values.map(|value| String::from_utf8(value.into()).unwrap()).collect())
}

/// A write commits on node 3 only if that holds all before it, and with node 2 gone none commits without it.
fn write_through_the_third(cluster: &mut Cluster, partitions: u32) {
    cluster.settle();
    cluster[2].stop();
    (0..partitions).for_each(|partition| _ = produce(&cluster[1], partition, "last"));
    cluster[3].kill();
}

#[test]
fn a_node_grows_to_three_and_then_loses_a_box_and_nothing_else() {
    let mut cluster = Cluster::around(Node::with_manifest("topics.orders.partitions = 3"));
    (0..3).for_each(|partition| _ = produce(&cluster[1], partition, "alone"));
    cluster.join(Node::options());
    for row in cluster.settle().partitions {
        assert_eq!((row.replicas.voters.len(), row.replicas.learners.len()), (1, 1));
    }
    cluster.join(Node::options());
    let rows = cluster.settle().partitions.into_iter().filter(|row| row.topic.as_str() == TOPIC);
    let mut leaders = Vec::from_iter(rows.map(|row| row.replicas.leader.unwrap().0));
    leaders.sort();
    assert_eq!(leaders, [1, 2, 3]);

    cluster[1].kill();
    (0..3).for_each(|partition| assert_eq!(produce(&cluster[2], partition, "after"), 1));
    let records = cluster[3].connect().records(TOPIC);
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.text())), ["alone", "after"].repeat(3));
}

#[test]
fn a_replica_that_retention_has_passed_gets_the_leaders_log_in_place_of_its_own() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics.orders.retention_bytes = 1000").success();
    produce(&cluster[1], 0, "first");
    cluster.settle();
    let topic = topic_ids(&cluster[1])[TOPIC];
    cluster[3].kill();
    produce(&cluster[1], 0, &"x".repeat(2000));
    let has_first_segment = |node: &Node| {
        let mut names = fs::read_dir(replica(node, topic, 0)).unwrap().map(|entry| entry.unwrap().file_name());
        names.any(|name| name.to_str().unwrap().split('-').next().unwrap().parse() == Ok(0_u64))
    };
    // A size limit keeps at least that much, so the oldest segment goes only once there are newer ones.
    eventually(PATIENCE, "retention to pass the stopped node", || {
        produce(&cluster[1], 0, &"y".repeat(2000));
        (!cluster.running().any(has_first_segment)).then_some(())
    });
    cluster[1].apply("topics.orders.retention_bytes = \"unlimited\"").success();
    let next = produce(&cluster[1], 0, "kept") + 1;

    cluster[3].restart();
    write_through_the_third(&mut cluster, 1);
    let (start, values) = held(&cluster[3], topic, 0);
    assert!(start > Offset(0) && values.ends_with(&["kept".to_owned(), "last".to_owned()]), "from {start}");
    assert_eq!(start + values.len() as i64, Offset(next + 1));
}

#[test]
fn replicas_that_are_lost_damaged_or_out_of_date_are_filled_again() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics.orders.partitions = 3").success();
    cluster.settle();
    let topic = topic_ids(&cluster[1])[TOPIC];
    cluster[3].stop();
    let [lost, damaged, restored] = [0, 1, 2].map(|partition| replica(&cluster[3], topic, partition));
    let backup = cluster[3].folder().join("backup");
    Finished::run(Command::new("cp").arg("-r").arg(&restored).arg(&backup), b"").success();
    cluster[3].restart();
    (0..3).for_each(|partition| _ = produce(&cluster[1], partition, "first"));
    write_through_the_third(&mut cluster, 3);
    cluster[2].restart();

    fs::remove_dir_all(lost).unwrap();
    fs::write(damaged.join("vote"), "scribble").unwrap();
    fs::remove_dir_all(&restored).unwrap();
    fs::rename(backup, restored).unwrap();
    cluster[3].restart();
    write_through_the_third(&mut cluster, 3);
    for partition in 0..3 {
        assert_eq!(
            held(&cluster[3], topic, partition),
            (Offset(0), ["first", "last", "last"].map(String::from).into())
        );
    }
    assert!(cluster[3].log().contains("copying a damaged partition anew"));
}

#[test]
fn a_founder_that_has_lost_its_partitions_or_its_whole_disk_does_not_start_afresh() {
    let mut cluster = Cluster::around(Node::with_manifest("topics.orders.partitions = 1"));
    produce(&cluster[1], 0, "first");
    (0..2).for_each(|_| _ = cluster.join(Node::options()));
    cluster.settle();
    cluster.nodes.values_mut().for_each(Node::kill);
    fs::remove_dir_all(cluster[1].data_folder().join("partitions")).unwrap();

    // Neither is ready without the other.
    let (first, second) = (cluster.nodes.remove(&1).unwrap(), cluster.nodes.remove(&2).unwrap());
    let starts = [first, second].map(|mut node| {
        std::thread::spawn(move || {
            node.restart();
            node
        })
    });
    cluster.nodes.extend([1, 2].into_iter().zip(starts.map(|start| start.join().unwrap())));
    assert_eq!(cluster[1].replicas(TOPIC, 0).unwrap().leader, None);
    cluster[3].restart();
    cluster.settle();
    assert_eq!(produce(&cluster[1], 0, "second"), 1);

    cluster[1].kill();
    // The others may be too busy to call within the moment that it listens.
    let refusal = eventually(PATIENCE, "a wiped node to refuse to found a cluster", || {
        fs::remove_dir_all(cluster[1].data_folder()).unwrap();
        let mut serve = cluster[1].serve_command();
        let mut node = serve.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if node.stdout.as_mut().unwrap().read(&mut [0]).unwrap() > 0 {
            node.kill().unwrap();
        }
        let ended = node.wait_with_output().unwrap();
        (ended.status.code() == Some(1)).then(|| String::from_utf8(ended.stderr).unwrap())
    });
    assert!(refusal.contains("takes this address for a member"), "{refusal}");
}
