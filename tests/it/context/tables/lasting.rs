//! A table gives the same rows after whatever happens to its node or its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{await_gauge, row, tombstone, value, values};
use crate::backup::{back_up, restore};
use crate::chronicle::await_event;
use crate::support::{Cluster, Node, PATIENCE, eventually};

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn home(node: &Node) -> PathBuf {
    node.data_folder().join("context/table/users")
}

fn files_in(folder: &Path) -> Files {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files_in(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

/// Of a node that does not run.
fn replace_store(node: &Node, files: &Files) {
    drop(fs::remove_dir_all(home(node)));
    for (path, bytes) in files {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

#[track_caller]
fn await_rebuild(node: &Node, reason: &str) {
    await_event(node, json!({"type": "context_building", "kind": "table", "name": "users", "reason": reason}));
}

#[test]
fn a_store_is_kept_through_a_stop_and_a_kill_and_built_again_when_it_is_gone_or_damaged() {
    let mut node = Node::with_manifest("topics.users.partitions = 2\ntables.users.topic = 'users'");
    for partition in 0..2 {
        let rows = (0..200).map(|number| row(&format!("{partition}-{number}"), number.to_string()));
        node.connect().produce("users", partition, &Vec::from_iter(rows.chain([tombstone("0-0")])));
    }
    let check = |node: &Node| {
        assert_eq!(values(node, "users", ["0-0", "0-1", "0-199", "1-0", "1-123"]), json!([null, 1, 199, 0, 123]));
        await_gauge(node, "users", "rows", 399);
    };
    check(&node);
    await_rebuild(&node, "this node has no copy of it");
    for end in [Node::kill, Node::stop] {
        end(&mut node);
        node.restart();
        check(&node);
    }
    assert!(!node.get("/metrics").1.contains("fatwood_context_builds_total{"));

    let harms: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.iter_mut().step_by(997).for_each(|byte| *byte ^= 0x10),
        |bytes| bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0) / 2),
        |bytes| bytes.fill(0),
    ];
    for harm in harms {
        node.stop();
        let mut files = files_in(&home(&node));
        files.iter_mut().filter(|(path, _)| path.ends_with("db")).for_each(|(_, bytes)| harm(bytes));
        replace_store(&node, &files);
        node.restart();
        check(&node);
    }

    // Even under a running node.
    fs::rename(home(&node), node.folder().join("taken")).unwrap();
    check(&node);
    await_rebuild(&node, "its files were deleted");
    check(&node);
}

#[test]
fn a_store_that_has_missed_a_tombstone_or_is_ahead_of_a_restored_log_is_built_again() {
    let topic = "{ compact = true, segment_age = '1s', dirty_ratio_min = 0, tombstone_retention = '0s' }";
    let mut node = Node::with_manifest(&format!("topics.users = {topic}\ntables.users.topic = 'users'"));
    node.connect().produce("users", 0, &[row("ada", "1"), row("bo", "2")]);
    assert_eq!(value(&node, "users", "ada"), 1);
    node.stop();
    let stale = files_in(&home(&node));
    node.restart();
    node.connect().produce("users", 0, &[tombstone("ada"), row("cy", "3")]);
    eventually(PATIENCE, "the tombstone to go", || {
        node.connect().records("users").iter().all(|record| record.key() != "ada").then_some(())
    });
    node.kill();
    replace_store(&node, &stale);
    node.restart();
    assert_eq!(values(&node, "users", ["ada", "bo", "cy"]), json!([null, 2, 3]));
    await_rebuild(&node, "it was behind for longer than its topic's tombstone_retention");

    let backup = back_up(&node, "backup");
    node.connect().produce("users", 0, &[row("bo", "4")]);
    assert_eq!(value(&node, "users", "bo"), 4);
    node.stop();
    let ahead = files_in(&home(&node));
    restore(&mut node, &backup);
    node.connect().produce("users", 0, &[row("di", "5")]);
    node.kill();
    replace_store(&node, &ahead);
    node.restart();
    assert_eq!(values(&node, "users", ["bo", "di"]), json!([2, 5]));
}

#[test]
fn every_node_has_each_row_as_soon_as_it_is_acknowledged_with_a_replica_or_without_and_after_a_failover() {
    let mut cluster = Cluster::start(3);
    let manifest = "topics.users.partitions = 2\ntopics.lone.replication = 1\n\
                    tables.users.topic = 'users'\ntables.lone.topic = 'lone'";
    cluster.any().apply(manifest).success();
    cluster.settle();
    let mut kafka = cluster.real_client();
    let mut write_and_read = |cluster: &Cluster, table: &str, partitions: u32, number: u32| {
        let key = format!("key-{}", number % partitions);
        kafka.produce(table, number % partitions, &[row(&key, number.to_string())]);
        cluster.running().for_each(|node| assert_eq!(value(node, table, &key), number, "{table} on {}", node.id()));
    };
    for number in 0..10 {
        write_and_read(&cluster, "users", 2, number);
        write_and_read(&cluster, "lone", 1, number);
    }

    let leader = cluster.leader("users", 0);
    cluster[leader].kill();
    (10..14).for_each(|number| write_and_read(&cluster, "users", 2, number));
    cluster[leader].restart();
    assert_eq!(values(&cluster[leader], "users", ["key-0", "key-1"]), json!([12, 13]));
    write_and_read(&cluster, "lone", 1, 14);

    // The others go on without one node, which is then all that is left.
    cluster.settle();
    cluster[3].stop();
    let folder = cluster[3].data_folder();
    write_and_read(&cluster, "users", 2, 20);
    cluster[2].stop();
    cluster[1].kill();
    let store =
        |(path, bytes): (PathBuf, Vec<u8>)| (folder.join(path.strip_prefix(cluster[2].data_folder()).unwrap()), bytes);
    let ahead = files_in(&home(&cluster[2])).into_iter().map(store).collect();
    let survivor = &mut cluster[3];
    survivor.run(&["cluster", "recover", "--data", "data", "--yes"]).success();
    replace_store(survivor, &ahead);
    survivor.restart();
    survivor.connect().produce("users", 0, &[row("new", "21")]);
    assert_eq!(values(survivor, "users", ["key-0", "new"]), json!([12, 21]));
    await_rebuild(survivor, "its topic was rewound by a recovery or a restore");
}
