//! One node, and all that reads its log.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::*;
use crate::support::models::tiny;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Leaves gaps at the start, inside and at the end of batches, of whole batches, and at the end of the log.
fn fill(node: &Node) -> Vec<Row> {
    let (long, mut batches, mut kept) = ("word ".repeat(40), Vec::new(), Vec::new());
    let stale = || ("stale".to_owned(), Some(long.as_str()));
    for (first, codec) in (0..).step_by(7).zip(CODECS) {
        let own = |n: i64| (format!("{codec}-{n}"), Some(long.as_str()));
        batches.extend([(codec, vec![stale(), stale()]), (codec, vec![stale(), own(3), stale(), own(5), stale()])]);
        kept.extend([3, 5].map(|n| row(first + n, &own(n).0, Some(&long))));
    }
    batches.push(("none", vec![("stale".to_owned(), None)]));
    assert_eq!(client::<Value>(node, "table", &["produce"], &json!(batches).to_string()), json!([]));
    kept
}

fn assert_clients_read(node: &Node, kept: &[Row]) {
    let starts = [0, 13, 34];
    let read: Vec<Vec<Vec<Row>>> = client(node, "table", &["read", "0", "13", "34"], "");
    for (start, by_client) in starts.into_iter().zip(read) {
        let expected = Vec::from_iter(kept.iter().filter(|row| row.0 >= start).cloned());
        assert_eq!(by_client, [expected.clone(), expected], "from {start}");
    }
    let kcat = |from: &str| {
        let args = ["-C", "-b", &node.kafka(), "-m", "60", "-t", "table", "-o", from, "-e", "-f", "%o\n"];
        Finished::run(Command::new("kcat").args(args), b"").success()
    };
    let offsets = String::from_iter(kept.iter().map(|row| format!("{}\n", row.0)));
    assert_eq!([kcat("beginning"), kcat("s@1")], [offsets.clone(), offsets]);
    assert_eq!(node.run(&["consume", "table", "--exit"]).success().lines().count(), kept.len());
}

fn assert_browser_pages(node: &Node, kept: &[Row]) {
    let mut pages = 0..100;
    let mut page = |query: &str| -> (Vec<i64>, Value) {
        pages.next().expect("the pages should come to an end");
        let page: Value =
            serde_json::from_str(&node.get(&format!("/api/topics/table/records?limit=3{query}")).1).unwrap();
        assert_eq!(page["unread"], json!([]), "{page}");
        (page["records"].as_array().unwrap().iter().map(|it| it["offset"].as_i64().unwrap()).collect(), page)
    };
    let expected = Vec::from_iter(kept.iter().map(|row| row.0));
    let (mut seen, mut last) = page("");
    while let Some(cursor) = last["older"].as_str() {
        let (offsets, older) = page(&format!("&before={cursor}"));
        (seen, last) = ([offsets, seen].concat(), older);
    }
    assert_eq!(seen, expected);
    (seen, last) = page("&partition=0&offset=0");
    while last["behind"] != 0 {
        let (offsets, newer) = page(&format!("&after={}", last["newer"].as_str().unwrap()));
        (seen, last) = ([seen, offsets].concat(), newer);
    }
    assert_eq!(seen, expected);
    let (status, body) = node.get("/api/topics/table/partitions/0/records/4");
    assert!(status == 404 && body.contains("compaction has removed it"), "{body}");
}

#[test]
fn a_compacted_topic_serves_clients_the_browser_a_backup_and_a_pipeline() {
    let mut node = Node::with_manifest(TABLE);
    let kept = fill(&node);
    let keyless = json!([["gzip", [[null, "x".repeat(200)]]]]).to_string();
    assert_eq!(client::<Value>(&node, "table", &["produce"], &keyless), json!(["INVALID_RECORD"]));
    await_rows(&node, "table", &kept);
    assert_clients_read(&node, &kept);
    assert_browser_pages(&node, &kept);
    assert_eq!(client::<Value>(&node, "table", &["delete", "1"], ""), json!(["POLICY_VIOLATION"]));

    assert!(node.run(&["backup", "copy"]).success().contains("Backed up 10 records"));
    node.kill();
    node.run(&["verify", "--data", "data"]).success();
    fs::remove_dir_all(node.data_folder()).unwrap();
    node.run(&["restore", "copy", "--data", "data"]).success();
    node.restart();
    assert_eq!(rows(&node, "table"), kept);

    let pipeline = "pipelines.judge = { input = 'table', output = 'verdicts', model = 'judge', format = 'text' }";
    node.apply(&format!("{}topics.verdicts.compact = true\n{pipeline}", tiny("judge", "bert-classifier"))).success();
    assert_eq!(node.drained("judge")["lag"], 0);
    assert_eq!(put(&node, "table", "gzip-3", None).0, 36);
    let verdicts = node.connect().await_records("verdicts", kept.len() + 1);
    let mut keys = Vec::from_iter(verdicts.iter().map(|it| (it.key(), it.message.value.is_some())));
    assert_eq!(keys.pop(), Some(("gzip-3", false)));
    keys.sort();
    let mut expected = Vec::from_iter(kept.iter().map(|row| (row.1.as_str(), true)));
    expected.sort();
    assert_eq!(keys, expected);
}

#[test]
fn deleted_records_are_gone_at_once_and_their_room_soon_after() {
    let mut node = Node::with_manifest("topics.notes.partitions = 1");
    let notes = ["a", "b", "c"].map(|key| Message::new(key.repeat(10_000)).with_key(key));
    node.connect().produce("notes", 0, &notes);
    let size = |node: &Node| client::<[u64; 1]>(node, "notes", &["size"], "")[0];
    assert!(size(&node) > 30_000);
    let starts: Value = client(&node, "notes", &["delete", "2", "1", "4"], "");
    assert_eq!(starts, json!([2, 2, "OFFSET_OUT_OF_RANGE"]));

    node.kill();
    node.restart();
    assert_eq!(node.run(&["consume", "notes", "--exit"]).success(), "c".repeat(10_000) + "\n");
    assert_eq!(client::<Value>(&node, "notes", &["delete", "-1"], ""), json!([3]));
    node.stop();
    node.restart();
    eventually(PATIENCE, "the room to be freed", || (size(&node) < 1000).then_some(()));
    let next = put(&node, "notes", "d", Some("new"));
    assert_eq!((next.0, rows(&node, "notes")), (3, vec![next]));
}
