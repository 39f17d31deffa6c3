//! Backups that are taken while records flow, restored, and checked record by record.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::thread;

use super::{back_up, restore};
use crate::history::{Fate, Input, Outcome, Violation, check_outcomes};
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

/// Both partitions of `notes` share one of each output. `chain` reads results, and `retry` dead letters.
const MANIFEST: &str = concat!(
    "topics = { notes = { partitions = 2, retention = '30d' }, first.partitions = 1, second.partitions = 1 }\n",
    "pipelines.chain = { input = 'first', output = 'chained', model = 'tiny', prompt = '{{ key }}' }\n",
    "pipelines.retry = { input = 'index.dlq', output = 'retried', model = 'tiny', format = 'text' }\n",
    "pipelines.later = { input = 'notes', output = 'late', model = 'tiny', format = 'text' }\n",
    "models.tiny.source = '",
    env!("CARGO_MANIFEST_DIR"),
    "/tests/references/tiny/distilbert-embedder'\n",
);
const BATCH_RECORDS: usize = 10;
/// However long a backup takes, its restored node has no more than this to answer.
const BATCHES_MAX: usize = 40;

fn index(output: &str) -> String {
    format!("pipelines.index = {{ input = 'notes', output = '{output}', model = 'tiny', format = 'text' }}\n")
}

/// Some are tombstones, and some are not UTF-8. Their lengths differ, so that they finish out of order.
fn notes(numbers: Range<usize>) -> Vec<Message> {
    let note = |number: usize| match number % 7 {
        2 => Message::tombstone(),
        3 | 5 => Message::new(b"\xff"),
        _ => Message::new(format!("{number} {}", "word ".repeat(number % 9))),
    };
    numbers.map(|number| note(number).with_key(format!("key {number}"))).collect()
}

fn fate(record: &Stored) -> Fate {
    match record.message.value.as_deref().map(std::str::from_utf8) {
        None => Fate::Dropped,
        Some(Ok(_)) => Fate::Answered,
        Some(Err(_)) => Fate::DeadLettered,
    }
}

/// Waits until the pipeline has passed all of its input, and checks that each record has its one outcome.
#[track_caller]
fn check(node: &Node, pipeline: &str, input: &str, outputs: &[&str]) {
    let mut kafka = node.connect();
    let input_of = |it: &Stored| Input { place: (it.partition, it.offset), key: it.key().into(), fate: fate(it) };
    let inputs = Vec::from_iter(kafka.records(input).iter().map(input_of));
    let (dropped, outcomes) = eventually(PATIENCE, "every input to be passed", || {
        let dropped = node.drained(pipeline)["dropped"].as_u64().unwrap() as usize;
        let mut outcomes = Vec::from_iter(kafka.records(&format!("{pipeline}.dlq")).iter().map(Outcome::dead_letter));
        for output in outputs {
            outcomes.extend(kafka.records(output).iter().map(Outcome::result));
        }
        (dropped + outcomes.len() >= inputs.len()).then_some((dropped, outcomes))
    });
    // A batch that was sent twice repeats its keys, whose order across two outputs means nothing.
    let mut violations = check_outcomes(&inputs, &outcomes, dropped);
    violations.retain(|violation| !matches!(violation, Violation::OutOfOrder(_)));
    assert_eq!(violations, [], "in pipeline {pipeline}");
}

#[track_caller]
fn check_all(node: &Node) {
    check(node, "index", "notes", &["first", "second"]);
    check(node, "chain", "first", &["chained"]);
    check(node, "retry", "index.dlq", &["retried"]);
}

fn contents(node: &Node) -> BTreeMap<&'static str, Vec<Stored>> {
    let mut kafka = node.connect();
    ["notes", "first", "second", "index.dlq", "chained"].map(|topic| (topic, kafka.records(topic))).into()
}

struct Taken {
    folder: PathBuf,
    /// What consumers could read before it began.
    acknowledged: BTreeMap<&'static str, Vec<Stored>>,
}

/// Takes a backup through each of `servers`, while records are produced and the output of `index` is moved.
fn back_up_under_load(cluster: &Cluster, servers: &[u64]) -> Vec<Taken> {
    let node = cluster.any();
    node.apply(&format!("{MANIFEST}{}", index("first"))).success();
    cluster.settle();
    node.run(&["pipeline", "pause", "later"]).success();
    let (mut kafka, mut sent) = (node.connect(), 0);
    let mut produce = |count: usize| {
        kafka.produce("notes", (sent / BATCH_RECORDS % 2) as u32, &notes(sent..sent + count));
        sent += count;
    };
    produce(BATCH_RECORDS);
    node.connect().await_records("chained", 1);
    let take = |(round, &server): (usize, &u64)| {
        let acknowledged = contents(node);
        produce(15 * BATCH_RECORDS);
        thread::scope(|scope| {
            scope.spawn(move || node.apply(&index(["first", "second"][round % 2])).success());
            let backup = scope.spawn(move || back_up(&cluster[server], &format!("backup-{round}")));
            (0..BATCHES_MAX).take_while(|_| !backup.is_finished()).for_each(|_| produce(BATCH_RECORDS));
            Taken { folder: backup.join().unwrap(), acknowledged }
        })
    };
    servers.iter().enumerate().map(take).collect()
}

#[track_caller]
fn restore_and_check(node: &mut Node, taken: &Taken) {
    restore(node, &taken.folder);
    check_all(node);
    let restored = contents(node);
    for (topic, records) in &taken.acknowledged {
        let by_place = BTreeMap::from_iter(restored[topic].iter().map(|it| ((it.partition, it.offset), it)));
        records.iter().for_each(|it| assert_eq!(by_place.get(&(it.partition, it.offset)), Some(&it), "in {topic}"));
    }
    assert_eq!(node.status_of("pipelines", "later")["state"], "paused");
}

#[test]
fn backups_of_one_busy_node_answer_each_record_once_and_so_does_a_backup_of_a_restored_one() {
    let mut cluster = Cluster::start(1);
    let backups = back_up_under_load(&cluster, &[1, 1, 1]);
    let node = &mut cluster[1];
    backups.iter().for_each(|taken| restore_and_check(node, taken));
    assert_eq!(node.apply(MANIFEST).success(), node.apply(MANIFEST).success(), "a setting has changed");

    node.run(&["pipeline", "resume", "later"]).success();
    node.connect().produce("notes", 0, &notes(5000..5100));
    let again = back_up(node, "again");
    restore(node, &again);
    check_all(node);
    check(node, "later", "notes", &["late"]);
}

#[test]
fn backups_of_three_busy_nodes_answer_each_record_once_in_a_cluster_that_grows_to_three_again() {
    let mut old = Cluster::start(3);
    let backups = back_up_under_load(&old, &[2, 3]);
    let mut node = Node::start();
    backups.iter().for_each(|taken| restore_and_check(&mut node, taken));
    check_all(old.any());
    assert_eq!((old.any().replication().nodes.len(), node.replication().nodes.len()), (3, 1));
    old.nodes.values_mut().for_each(Node::kill);

    let first = node.id();
    let mut cluster = Cluster { nodes: [(first, node)].into() };
    (0..2).for_each(|_| _ = cluster.join(Node::options()));
    cluster.settle();
    cluster[first].kill();
    let has_leaders = || cluster.running().all(|node| node.get("/health/ready").0 == 200).then_some(());
    eventually(PATIENCE, "the others to take over", has_leaders);
    (0..2).for_each(|partition| _ = cluster.any().connect().produce("notes", partition, &notes(5000..5020)));
    check_all(cluster.any());
}
