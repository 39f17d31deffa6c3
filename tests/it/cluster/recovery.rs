//! `fatwood cluster recover`: one node carries on after the majority is gone for good.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;

use fatwood::cluster::catalog::PartitionId;
use fatwood::cluster::{NodeId, Seat, Survivor, Term};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{
    GroupId, InitProducerIdRequest, OffsetCommitRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest,
};

use crate::protocol::connection::{Connection, name, text};
use crate::support::command::Process;
use crate::support::{Cluster, Finished, Message, Node, PATIENCE, Stored, eventually};

const RECOVER: [&str; 5] = ["cluster", "recover", "--data", "data", "--yes"];
const MANIFEST: &str = concat!(
    "topics.notes.partitions = 2\n",
    "topics.single = { partitions = 3, replication = 1 }\n",
    "pipelines.index = { input = 'notes', output = 'vectors', model = 'tiny', format = 'text' }\n",
    "models.tiny.source = '",
    env!("CARGO_MANIFEST_DIR"),
    "/tests/references/tiny/distilbert-embedder'\n",
);

/// Writes to both partitions of `notes`, and waits until all is answered.
fn ask(node: &Node, round: &str, numbers: Range<usize>) {
    for partition in 0..2 {
        let notes = Vec::from_iter(numbers.clone().map(|number| Message::new(format!("{round} {partition} {number}"))));
        node.connect().produce("notes", partition, &notes);
    }
    await_answers(node);
}

/// Waits until each record of `notes` has a result, and checks that none has two.
fn await_answers(node: &Node) -> Vec<Stored> {
    let notes = node.connect().records("notes");
    eventually(PATIENCE, "every note to be answered", || {
        let results = node.connect().records("vectors");
        let asked = Vec::from_iter(results.iter().map(Stored::json));
        let count = |note: &Stored| {
            asked.iter().filter(|it| it["source"]["offset"] == note.offset && it["input"] == note.text()).count()
        };
        notes.iter().for_each(|note| assert!(count(note) <= 1, "{note:?} has two results"));
        notes.iter().all(|note| count(note) == 1).then_some(results)
    })
}

/// Where a stopped node keeps a partition, or would if its topic had that many.
fn folder_of(node: &Node, topic: &str, index: u32) -> PathBuf {
    let data = node.data_folder();
    let catalog = Survivor::read(&data, Seat::load(&data).unwrap().unwrap()).unwrap().catalog;
    data.join("partitions").join(PartitionId { topic: catalog.topics[topic].id, index }.to_string())
}

/// Every segment of the node's partitions, as it is now.
fn segments(node: &Node) -> BTreeMap<PathBuf, Vec<u8>> {
    let list = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = list(node.data_folder().join("partitions")).flat_map(list);
    let segments = files.filter(|file| file.extension().is_some_and(|extension| extension == "log"));
    segments.filter_map(|file| Some((file.clone(), fs::read(file).ok()?))).collect()
}

/// The segments, once they hold each of `texts`.
fn await_segments(node: &Node, texts: impl Iterator<Item = String> + Clone) -> BTreeMap<PathBuf, Vec<u8>> {
    eventually(PATIENCE, "records to reach the survivor", || {
        let segments = segments(node);
        let holds = |text: String| segments.values().any(|bytes| String::from_utf8_lossy(bytes).contains(&text));
        texts.clone().all(holds).then_some(segments)
    })
}

/// How these notes and their results show in a segment: a value ends with its count of headers, and JSON quotes it.
fn traces(round: &str, numbers: Range<usize>) -> impl Iterator<Item = String> + Clone {
    let notes = numbers.flat_map(move |number| [0, 1].map(|partition| format!("{round} {partition} {number}")));
    notes.flat_map(|note| [format!("{note}\0"), format!("\"{note}\"")])
}

/// Leaves a stopped node's replica as if it had received nothing since `earlier`.
fn hold_back(node: &Node, topic: &str, partition: u32, earlier: &BTreeMap<PathBuf, Vec<u8>>) {
    let folder = folder_of(node, topic, partition);
    fs::remove_dir_all(&folder).unwrap();
    fs::create_dir(&folder).unwrap();
    for (file, bytes) in earlier.iter().filter(|(file, _)| file.starts_with(&folder)) {
        fs::write(file, bytes).unwrap();
    }
}

/// Commits the same offset in both partitions of `notes`.
pub fn commit(cluster: &Cluster, offset: i64, note: &str) {
    let at = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let partitions =
        [0, 1].map(|index| at.clone().with_partition_index(index).with_committed_metadata(Some(text(note))));
    let topic = OffsetCommitRequestTopic::default().with_name(name("notes")).with_partitions(partitions.into());
    let request = OffsetCommitRequest::default().with_group_id(GroupId(text("readers"))).with_topics(vec![topic]);
    let takes =
        |node: &Node| Connection::open(node).call(8, &request).topics[0].partitions.iter().all(|it| it.error_code == 0);
    eventually(PATIENCE, "a coordinator to take the commit", || cluster.running().any(takes).then_some(()));
}

pub fn committed(node: &Node) -> Vec<i64> {
    let request = OffsetFetchRequest::default().with_group_id(GroupId(text("readers"))).with_topics(None);
    eventually(PATIENCE, "the committed offsets", || {
        let topic = Connection::open(node).call(7, &request).topics.pop()?;
        Some(topic.partitions.iter().map(|partition| partition.committed_offset).collect())
    })
}

/// Where a consumer that last read partition 0 of `notes` in `epoch` is told that this epoch ends.
pub fn end_of_epoch(node: &Node, epoch: i32) -> i64 {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(name("notes")).with_partitions(vec![partition]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    Connection::open(node).call(4, &request).topics[0].partitions[0].end_offset
}

pub fn producer_id(node: &Node) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    eventually(PATIENCE, "a producer id", || {
        Some(Connection::open(node).call(2, &request)).filter(|it| it.error_code == 0).map(|it| it.producer_id.0)
    })
}

#[track_caller]
pub fn assert_refused(finished: Finished, reason: &str) {
    assert!(finished.code == Some(1) && finished.stderr.contains(reason), "{finished:?}");
}

/// A directory in the place of a file stops a recovery after the partitions, and before the metadata.
fn interrupt_recovery(node: &Node) {
    let obstacle = node.data_folder().join("metadata/vote");
    fs::remove_file(&obstacle).unwrap();
    fs::create_dir(&obstacle).unwrap();
    assert_refused(node.run(&RECOVER), "metadata/vote");
    fs::remove_dir(obstacle).unwrap();
    assert_refused(Finished::run(&mut node.serve_command(), b""), "run `fatwood cluster recover` on it again");
}

/// Its handshake fails, and it gains no place in the cluster.
fn assert_shut_out(old: &Node, survivor: &Node) {
    let seen = survivor.log().len();
    let log = File::create(old.folder().join("return.log")).unwrap();
    let _process = Process::spawn(old.serve_command().stderr(log));
    let is_refusal = |line: &str| line.contains(&old.peer().to_string()) && line.contains("certificate");
    eventually(PATIENCE, "the old node to be refused", || survivor.log()[seen..].lines().any(is_refusal).then_some(()));
    assert_eq!(survivor.replication().nodes, [NodeId(survivor.id())]);
}

#[test]
fn a_survivor_whose_logs_lag_unequally_answers_each_input_once_and_grows_to_three_again() {
    let mut cluster =
        Cluster::start_with(3, || Node::options().env("FATWOOD_LOG", "info,fatwood::cluster::peers=debug"));
    cluster[1].apply(MANIFEST).success();
    cluster.settle();
    ask(&cluster[1], "early", 0..3);
    let early = await_segments(&cluster[3], traces("early", 0..3));
    ask(&cluster[1], "late", 0..4);
    cluster[1].drained("index");
    // Behind the watermark in the log, so a replica that has this has that too.
    cluster[1].connect().produce("notes", 1, &[Message::new("last")]);
    commit(&cluster, 7, "read so far");
    await_segments(&cluster[3], traces("late", 0..4).chain(["last\0", "read so far"].map(String::from)));
    cluster[3].kill();

    cluster[1].apply("topics.newer.partitions = 1").success();
    let lost_producer = producer_id(&cluster[2]);
    let mut batches = cluster[1].connect().batches("notes").into_iter();
    let lost_epoch = batches.rfind(|(partition, _)| *partition == 0).unwrap().1.leader_epoch();
    let mut survivor = cluster.nodes.remove(&3).unwrap();
    cluster.nodes.values_mut().for_each(Node::kill);
    // In partition 0 the input lags behind its results, and in partition 1 the results lag behind the watermark.
    hold_back(&survivor, "notes", 0, &early);
    hold_back(&survivor, "vectors", 1, &early);

    let before = segments(&survivor);
    let report = survivor.run(&RECOVER[..4]);
    for line in ["no copy here", "Pipeline index answers up to", "Group \"readers\" had read past", "nodes (1, 2)"] {
        assert!(report.stdout.contains(line), "no {line:?} in {report:?}");
    }
    let shown = report.stdout.clone();
    assert_refused(report, "nothing was changed");
    assert!(segments(&survivor) == before);
    interrupt_recovery(&survivor);
    survivor.run(&RECOVER).success();
    survivor.restart();

    let ends = Vec::from_iter(survivor.connect().bounds("notes").into_iter().map(|bounds| bounds.end.0));
    assert!(shown.contains(&format!("notes: ends at {}, {}; its last record is", ends[0], ends[1])));
    assert_eq!(committed(&survivor), [ends[0].min(7), 7]);
    assert!(producer_id(&survivor) > lost_producer);
    assert!(survivor.replication().partitions.iter().all(|row| row.replicas.epoch > Some(Term(1000))));
    ask(&survivor, "anew", 0..6);
    assert_eq!(end_of_epoch(&survivor, lost_epoch), ends[0]);
    assert_shut_out(&cluster[1], &survivor);

    let mut cluster = Cluster { nodes: [(3, survivor)].into() };
    assert_eq!([cluster.join(Node::options()), cluster.join(Node::options())], [104, 105]);
    cluster[3].apply("topics.newer.partitions = 3").success();
    cluster.settle();
    cluster[3].kill();
    ask(cluster.any(), "grown", 0..2);
    let results = await_answers(cluster.any());
    assert!(results.iter().any(|result| result.json()["input"] == "late 0 0"), "a result outlives its lost input");
    assert_eq!(BTreeSet::from_iter(results.iter().map(|result| result.header("fatwood.id"))).len(), results.len());
}

#[test]
fn the_second_of_two_nodes_takes_over_and_a_node_that_needs_no_recovery_is_refused() {
    let mut cluster = Cluster::start(2);
    cluster[1].connect().produce("orders", 0, &[Message::new("kept")]);
    await_segments(&cluster[2], ["kept".to_owned()].into_iter());
    cluster[1].kill();
    let survivor = &mut cluster[2];
    assert_refused(survivor.run(&RECOVER), "is running; stop it first");
    survivor.kill();
    assert_refused(survivor.run(&["cluster", "recover", "--yes"]), "holds no node");
    assert!(!survivor.folder().join("fatwood-data").exists());

    survivor.write("node.toml", "data = 'data'\nkafka = '0.0.0.0:9092'");
    survivor.run(&["cluster", "recover", "--config", "node.toml", "--yes"]).success();
    assert_refused(survivor.run(&RECOVER), "nothing to recover");
    survivor.restart();
    survivor.connect().produce("orders", 0, &[Message::new("new")]);
    let orders = survivor.connect().records("orders");
    assert_eq!([&orders[0], &orders[orders.len() - 1]].map(Stored::text), ["kept", "new"]);
}

#[test]
fn a_copy_that_is_damaged_or_newer_than_the_metadata_is_kept_aside_and_restarts_empty() {
    let mut node = Node::start();
    node.apply("topics.orders.partitions = 2").success();
    (0..2).for_each(|partition| _ = node.connect().produce("orders", partition, &[Message::new("from before")]));
    node.stop();
    let [damaged, sound, newer] = [0, 1, 2].map(|index| folder_of(&node, "orders", index));
    fs::create_dir(&newer).unwrap();
    for file in fs::read_dir(sound).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), newer.join(file.file_name())).unwrap();
    }
    for segment in segments(&node).keys().filter(|segment| segment.starts_with(&damaged)) {
        fs::remove_file(segment).unwrap();
        fs::remove_file(segment.with_extension("index")).unwrap();
    }

    let report = node.run(&RECOVER).success();
    assert!(report.contains("(damaged, and set aside): 0\n") && report.contains("-2 is newer than"), "{report}");
    assert_eq!(
        segments(&node).values().filter(|bytes| String::from_utf8_lossy(bytes).contains("from before")).count(),
        2
    );
    node.restart();
    node.apply("topics.orders.partitions = 3").success();
    let offsets = [0, 1, 2].map(|partition| node.connect().produce("orders", partition, &[Message::new("new")]));
    assert_eq!(offsets, [0, 1, 0]);
}
