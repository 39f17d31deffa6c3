//! Backups that are taken while transactions commit.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::{back_up, restore};
use crate::support::{Cluster, Node, PATIENCE, eventually};
use crate::transactions::{Brokers, FENCED, Producer};

const PARTITIONS: i32 = 3;
/// Each is a transactional id, the topic that it writes, and the group whose offset it moves.
const WRITERS: [&str; 3] = ["ann", "bob", "eve"];

fn commits(number: i64) -> bool {
    number % 4 != 3
}

/// Each transaction writes its number to every partition, and makes it the group's offset.
fn write_until(is_over: &AtomicBool, producer: &mut Producer) {
    let name = producer.name.clone();
    for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
        (0..PARTITIONS).for_each(|partition| _ = producer.send(&name, partition, &[&number.to_string()]));
        producer.send_offset(&name, &name, number);
        assert_eq!(producer.end(commits(number)), 0);
    }
}

struct Taken {
    folder: PathBuf,
    /// Each writer's last commit before it began.
    acknowledged: [i64; 3],
}

/// Takes a backup through each of `servers`. The last of the producers has had one transaction open throughout.
fn back_up_under_load(cluster: &Cluster, servers: &[u64]) -> (Vec<Taken>, Vec<Producer>) {
    let topics = WRITERS.map(|name| format!("topics.{name}.partitions = {PARTITIONS}\n")).concat();
    cluster.any().apply(&(topics + "topics.held.partitions = 1")).success();
    let (bootstrap, is_over) = (cluster.bootstrap(), &AtomicBool::new(false));
    let mut producers = Vec::from(WRITERS.map(|name| Producer::start(&bootstrap, name)));
    let mut held = Producer::start(&bootstrap, "held");
    cluster.settle();
    held.send("held", 0, &["lost"]);
    held.send_offset("held", "held", 1);

    let take = |(round, &server): (usize, &u64)| {
        let acknowledged = WRITERS.map(|name| {
            let position = || held.brokers.position(name, name, false).ok().filter(|&number| number > 3);
            eventually(PATIENCE, "some commits, and an abort", position)
        });
        Taken { folder: back_up(&cluster[server], &format!("backup-{round}")), acknowledged }
    };
    let taken = thread::scope(|scope| {
        producers.iter_mut().for_each(|producer| _ = scope.spawn(|| write_until(is_over, producer)));
        let taken = scope.spawn(|| servers.iter().enumerate().map(take).collect()).join();
        is_over.store(true, Relaxed);
        taken.unwrap()
    });
    held.commit();
    producers.push(held);
    (taken, producers)
}

fn restore_and_check(node: &mut Node, taken: &Taken, old: &[Producer]) {
    restore(node, &taken.folder);
    let brokers = Brokers::at(&node.kafka());
    for mut zombie in old.iter().cloned() {
        zombie.brokers = brokers.clone();
        assert_eq!([zombie.add("held", 0), zombie.end(true)], [FENCED; 2], "{}", zombie.name);
    }
    let position = |name| eventually(PATIENCE, "a stable offset", || brokers.position(name, name, true).ok());
    assert_eq!((brokers.read_settled("held", 0), position("held")), (vec![], -1));
    for (name, acknowledged) in WRITERS.into_iter().zip(taken.acknowledged) {
        let last = position(name);
        assert!(last >= acknowledged && commits(last), "{name} is at {last}, and was at {acknowledged}");
        let mut expected = Vec::from_iter((0..=last).filter(|&it| commits(it)).map(|it| it.to_string()));
        expected.push("new".to_owned());

        // It does not wait for the leftovers of the old producer to be swept up.
        let mut successor = Producer::start(&node.kafka(), name);
        (0..PARTITIONS).for_each(|partition| _ = successor.send(name, partition, &["new"]));
        successor.commit();
        for partition in 0..PARTITIONS {
            assert_eq!(brokers.read_settled(name, partition), expected, "in {name}/{partition}");
        }
    }
}

#[test]
fn a_backup_of_three_busy_nodes_has_each_transaction_whole_or_aborted_and_its_offsets_in_step() {
    let mut cluster = Cluster::start(3);
    let (backups, producers) = back_up_under_load(&cluster, &[1, 2, 3]);
    cluster.nodes.values_mut().for_each(Node::kill);
    backups.iter().for_each(|taken| restore_and_check(&mut cluster[1], taken, &producers));
}
