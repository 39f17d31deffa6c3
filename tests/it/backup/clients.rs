//! What Kafka clients and operators find after a restore.

use fatwood::cluster::Seat;

use super::{back_up, restore};
use crate::cluster::recovery::{commit, committed, end_of_epoch, producer_id};
use crate::protocol::batches::{idempotent, now_ms};
use crate::protocol::connection::{Connection, metric};
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

#[test]
fn producers_groups_and_epochs_carry_on_in_a_cluster_of_its_own() {
    let mut cluster = Cluster::start(1);
    cluster[1].apply("topics.notes.partitions = 2").success();
    let producer = producer_id(&cluster[1]);
    let send = |node: &Node, sequence, values: &[&str]| {
        Connection::open(node).produce("notes", 0, idempotent(producer, 0, sequence, values))
    };
    assert_eq!([send(&cluster[1], 0, &["a", "b"]), send(&cluster[1], 2, &["c"])], [Ok(0), Ok(2)]);
    cluster[1].connect().produce("notes", 1, &[Message::new("only")]);
    commit(&cluster, 2, "past the end of one");

    let node = &mut cluster[1];
    let began_seconds = now_ms() as u64 / 1000;
    assert_eq!(metric(node, "fatwood_backups_total"), Some(0));
    let backup = back_up(node, "backup");
    assert_eq!(metric(node, "fatwood_backups_total"), Some(1));
    assert!(metric(node, "fatwood_last_backup_timestamp_seconds") >= Some(began_seconds));
    let event = eventually(PATIENCE, "the event", || {
        node.connect().records("fatwood.events").iter().map(Stored::json).find(|it| it["type"] == "backup_finished")
    });
    assert_eq!(event["reason"], "4 records in 1 topic, 0 models and 0 pipelines are stored");

    node.restart();
    node.connect().produce("notes", 0, &[Message::new("after the backup")]);
    let later_epoch = node.connect().batches("notes").iter().map(|(_, batch)| batch.leader_epoch()).max().unwrap();
    let (later_producer, old) = (producer_id(node), Seat::load(&node.data_folder()).unwrap().unwrap());
    let token = node.run(&["cluster", "token"]).success();
    restore(node, &backup);

    assert_eq!(committed(node), [2, 1]);
    assert_eq!([send(node, 2, &["c"]), send(node, 3, &["d"])], [Ok(2), Ok(3)], "a retry is known for one");
    assert_eq!(Vec::from_iter(node.connect().records("notes").iter().map(Stored::text)), ["a", "b", "c", "d", "only"]);
    assert_eq!(end_of_epoch(node, later_epoch), 3);
    assert!(producer_id(node) > later_producer);
    let new = Seat::load(&node.data_folder()).unwrap().unwrap();
    assert!(new.cluster != old.cluster && new.node != old.node);
    assert!(!token.trim().parse::<fatwood::cluster::peers::Token>().unwrap().is_from(&new.authority));
}
