//! Three replicas, which are compacted at different times.

use std::fs;

use fatwood::cluster::catalog::PartitionId;
use fatwood_storage::Offset;
use serde_json::{Value, json};

use super::*;
use crate::protocol::connection::topic_ids;
use crate::support::Cluster;

#[test]
fn no_key_comes_back_through_a_lagging_replica_a_failover_a_refill_or_a_recovery() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply(&format!("{TABLE}topics.notes.partitions = 1")).success();
    let [_, kept, _] = ["gone", "kept", "changed"].map(|key| put(&cluster[1], "table", key, Some("old")));
    (0..3).for_each(|_| _ = put(&cluster[1], "notes", "note", Some("text")));
    cluster.settle();
    let table = PartitionId { topic: topic_ids(&cluster[1])["table"], index: 0 };

    cluster[3].kill();
    let (tombstone, changed) =
        (put(&cluster[1], "table", "gone", None), put(&cluster[1], "table", "changed", Some("new")));
    assert_eq!(client::<Value>(&cluster[1], "notes", &["delete", "2"], ""), json!([2]));
    // Node 3 still has the key, so its tombstone stays through the next round too.
    await_rows(&cluster[1], "table", &[kept, tombstone.clone(), changed.clone()]);
    let kept = put(&cluster[1], "table", "kept", Some("new"));
    await_rows(&cluster[1], "table", &[tombstone, changed.clone(), kept.clone()]);

    cluster[3].restart();
    let mut expected = vec![changed, kept];
    await_rows(&cluster[3], "table", &expected);
    cluster.settle();
    let lost = cluster.leader("table", 0);
    cluster[lost].kill();
    await_rows(cluster.any(), "table", &expected);

    fs::remove_dir_all(cluster[lost].data_folder().join("partitions").join(table.to_string())).unwrap();
    cluster[lost].restart();
    cluster.settle();
    // With one other node gone, a write commits only once the refilled one holds all before it.
    let (second, third) = (lost % 3 + 1, (lost + 1) % 3 + 1);
    cluster[second].stop();
    expected.push(put(&cluster[lost], "table", "last", Some("new")));
    put(&cluster[lost], "notes", "note", Some("text"));
    [lost, third].into_iter().for_each(|id| cluster[id].kill());

    let survivor = &mut cluster[lost];
    survivor.run(&["verify", "--data", "data"]).success();
    survivor.run(&["cluster", "recover", "--data", "data", "--yes"]).success();
    survivor.set_flags(&[]);
    survivor.restart();
    await_rows(survivor, "table", &expected);
    assert_eq!(survivor.connect().bounds("notes"), [Offset(2)..Offset(4)]);
}
