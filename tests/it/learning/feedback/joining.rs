//! The joiner finds a result wherever it lies, whenever its feedback comes.

use std::fs;

use serde_json::{Value, json};

use super::{await_counts, beside, counts, id_of, judged, manifest, post, send};
use crate::remote::mock::Mock;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};
use crate::transactions::Producer;

const TEXT: &str = "format = 'text'";

fn liking(id: &str) -> Value {
    json!({"id": id, "score": 1})
}

fn judged_texts(node: &Node) -> Vec<String> {
    let mut texts = Vec::from_iter(judged(node).iter().map(|it| it["text"].as_str().unwrap().to_owned()));
    texts.sort();
    texts
}

#[test]
fn each_piece_is_joined_waits_for_its_result_or_is_a_dead_letter_that_can_be_redriven() {
    let mock = Mock::start();
    let sharer = "pipelines.q = { input = 'in', output = 'out', model = 'm', feedback = 'fb', format = 'text', \
        filter = \"value == 'bad'\" }";
    let node = Node::with_manifest(&(manifest(&mock, &format!("{TEXT}, reject = \"result.text == 'BAD'\"")) + sharer));
    node.connect().produce("in", 0, &[Message::new("good").with_key("ann"), Message::new("bad")]);
    let (good, theirs) = (id_of(&node, "out", "GOOD"), id_of(&node, "out", "BAD"));
    node.drained("p");

    let full = json!({"id": good, "score": false, "correction": {"a": 1}, "comment": "terse"});
    let (rejected, unwritten) = (beside(&good, 0, 1), beside(&good, 0, 99));
    let pieces =
        [full, liking(&theirs), liking(&rejected), liking(&unwritten), liking("x"), json!({"id": good}), json!(7)];
    let mut pieces = Vec::from_iter(pieces.iter().map(|piece| Message::new(piece.to_string())));
    pieces.push(Message::tombstone());
    node.connect().produce("fb", 0, &pieces);
    await_counts(&node, "p", [1, 3, 2, 0]);
    await_counts(&node, "q", [1, 1, 2, 0]);
    let first = &judged(&node)[0];
    let fields = ["id", "score", "correction", "comment", "key", "model", "text", "input"].map(|name| &first[name]);
    assert_eq!(json!(fields), json!([good, 0.0, r#"{"a":1}"#, "terse", "ann", "m", "GOOD", "good"]));
    assert_eq!(first["variant"], 1);
    assert_eq!(first["request"]["messages"], json!([{"role": "user", "content": "good"}]));
    let mut letters = node.connect().records("p.join.dlq");
    letters.sort_by_key(|letter| letter.header("__connect.errors.offset").to_owned());
    let causes = [
        ("unknown_id", "became a dead letter"),
        ("unknown_id", "no such record"),
        ("unknown_id", "not the id"),
        ("request", "give a score"),
        ("decode", "a JSON object"),
    ];
    for (letter, (kind, advice)) in letters.iter().zip(causes) {
        assert_eq!(letter.header("fatwood.error.kind"), kind);
        assert!(letter.header("fatwood.error.message").contains(advice), "{letter:?}");
    }

    // One that is early waits, and the next with its key does not.
    let held = beside(&good, 0, send(&node, "in", 0, &["hold on"]));
    let keyed = |id: &str| Message::new(liking(id).to_string()).with_key("ann");
    node.connect().produce("fb", 0, &[keyed(&held), keyed(&good)]);
    await_counts(&node, "p", [2, 3, 2, 1]);
    mock.books().releases = true;
    await_counts(&node, "p", [3, 3, 2, 0]);

    node.apply(&manifest(&mock, TEXT)).success();
    node.run(&["pipeline", "redrive", "p"]).success();
    node.run(&["pipeline", "redrive", "p.join"]).success();
    await_counts(&node, "p", [4, 2, 2, 0]);
    assert_eq!(judged_texts(&node), ["BAD", "GOOD", "GOOD", "HOLD ON"]);
    let postmarks = Vec::from_iter(judged(&node).iter().map(|it| it["feedback"].clone()));
    assert_eq!(postmarks[3], json!({"time_ms": postmarks[0]["time_ms"], "partition": 0, "offset": 2}));
}

#[test]
fn results_are_found_in_routes_former_outputs_and_grown_topics_and_after_a_restore() {
    let mock = Mock::start();
    let routed = format!("{TEXT}, routes = [{{ when = \"'URGENT' in result.text\", output = 'urgent' }}]");
    let sizes = |out| format!("topics = {{ in.partitions = 2, out.partitions = {out} }}\n");
    let mut node = Node::start();
    node.apply(&(sizes(1) + &manifest(&mock, &routed))).success();
    send(&node, "in", 1, &["plain", "urgent"]);
    let mut ids = vec![id_of(&node, "out", "PLAIN"), id_of(&node, "urgent", "URGENT")];
    post(&node, liking(&ids[1]));
    await_counts(&node, "p", [1, 0, 0, 0]);

    let moved = sizes(2) + &manifest(&mock, TEXT).replace("'out'", "'new'");
    node.apply(&moved).success();
    node.run(&["backup", "saved"]).success();
    node.kill();
    fs::remove_dir_all(node.data_folder()).unwrap();
    node.run(&["restore", "saved", "--data", "data"]).success();
    node.restart();
    send(&node, "in", 1, &["later"]);
    ids.push(id_of(&node, "new", "LATER"));
    assert!(ids[2].starts_with(&format!("{}-", beside(&ids[0], 1, 2))), "{ids:?}");
    // It could be the id of a record that the restore lost.
    ids.push(beside(&ids[0], 1, 2));
    post(&node, ids.iter().map(|id| liking(id)).collect());
    await_counts(&node, "p", [4, 1, 0, 0]);
    assert_eq!(judged_texts(&node), ["LATER", "PLAIN", "URGENT", "URGENT"]);
}

#[test]
fn a_search_reads_little_of_a_long_output_and_copes_with_what_else_is_in_it() {
    let mock = Mock::start();
    let topics = "topics.'p.judged'.max_batch_bytes = '16KiB'\n";
    let node = Node::with_manifest(&(manifest(&mock, TEXT) + topics));
    let searched_kib = || {
        let page = node.get("/metrics").1;
        let bytes = page.lines().find_map(|line| line.strip_prefix("fatwood_feedback_search_bytes_total "));
        bytes.unwrap().parse::<u64>().unwrap() >> 10
    };
    send(&node, "in", 0, &["old"]);
    let old = id_of(&node, "out", "OLD");
    let (filler, mut connection) = (vec![Message::new([b'x'; 1024]); 256], node.connect());
    (0..32).for_each(|_| _ = connection.produce("out", 0, &filler));
    let mut stranger = Producer::start(&node.kafka(), "left open");
    stranger.send("out", 0, &["uncommitted"]);
    let (long, longer) = ("a".repeat(6 << 10), "b".repeat(32 << 10));
    send(&node, "in", 0, &["new", &long, &longer]);
    node.drained("p");
    assert_eq!(searched_kib(), 0);
    // The transaction may have timed out by now.
    let export = node.run(&["export", "p", "--format", "jsonl"]);
    assert!(export.stdout.lines().count() == 4 || export.stderr.contains("an open transaction"), "{export:?}");

    post(&node, liking(&beside(&old, 0, 1)));
    await_counts(&node, "p", [1, 0, 0, 0]);
    assert!(searched_kib() < 2 << 10, "{}", searched_kib());
    post(&node, liking(&old));
    await_counts(&node, "p", [2, 0, 0, 0]);
    let before = searched_kib();
    post(&node, [0, 0, 0, 2, 3, 99].iter().map(|&offset| liking(&beside(&old, 0, offset))).collect());
    await_counts(&node, "p", [7, 1, 0, 0]);
    assert!(searched_kib() - before < 2 << 10, "{before}, then {}", searched_kib());

    let kept = |offset| {
        let judged = judged(&node).into_iter().find(|it| it["id"] == beside(&old, 0, offset)).unwrap();
        ["input", "request", "text", "score"].map(|name| !judged[name].is_null())
    };
    assert_eq!([kept(2), kept(3)], [[false, true, true, true], [false, false, false, true]]);
}

#[test]
fn a_result_that_was_compacted_away_is_unknown() {
    let mock = Mock::start();
    let topics = "topics.out = { compact = true, segment_age = '1s', dirty_ratio_min = 0 }\n";
    let node = Node::with_manifest(&(manifest(&mock, TEXT) + topics));
    let keyed = |value: &str, key: &str| Message::new(value).with_key(key);
    node.connect().produce("in", 0, &[keyed("first", "a"), keyed("second", "a"), keyed("third", "b")]);
    let ids = [id_of(&node, "out", "SECOND"), id_of(&node, "out", "THIRD")];
    eventually(PATIENCE, "the compaction", || (node.connect().records("out").len() == 2).then_some(()));
    post(&node, json!([liking(&beside(&ids[0], 0, 0)), liking(&ids[0]), liking(&ids[1])]));
    await_counts(&node, "p", [2, 1, 0, 0]);
    assert_eq!(judged_texts(&node), ["SECOND", "THIRD"]);
}

#[test]
fn on_three_nodes_each_piece_is_joined_once_though_the_joiner_dies() {
    let (mock, mut cluster) = (Mock::start(), Cluster::start(3));
    let manifest = manifest(&mock, TEXT) + "topics.in.partitions = 3";
    eventually(PATIENCE, "the manifest to apply", || (cluster[1].apply(&manifest).code == Some(0)).then_some(()));
    cluster.settle();
    let (mut client, words) = (cluster.real_client(), ["a", "b", "c"]);
    (0..).zip(words).for_each(|(partition, word)| _ = client.produce("in", partition, &[Message::new(word)]));
    let results = client.await_records("out", 3);
    let mut ids = Vec::from_iter(results.iter().map(|result| result.header("fatwood.id").to_owned()));
    ids.push(beside(&ids[0], 0, client.produce("in", 0, &[Message::new("hold on")])));
    client.produce("fb", 0, &Vec::from_iter(ids.iter().map(|id| Message::new(liking(id).to_string()))));
    cluster.running().for_each(|node| await_counts(node, "p", [3, 0, 0, 1]));

    let joiner = cluster.leader("fb", 0);
    cluster[joiner].kill();
    post(cluster.any(), ids.iter().map(|id| json!({"id": id, "correction": "better"})).collect());
    mock.books().releases = true;
    // A request that was repeated may have been stored twice.
    let sent = client.count("fb") as u64;
    eventually(PATIENCE, "all to be joined", || (counts(cluster.any(), "p")[0] >= sent).then_some(()));
    let judged = client.records("p.judged");
    let mut offsets = Vec::from_iter(judged.iter().map(|it| it.json()["feedback"]["offset"].as_u64().unwrap()));
    offsets.sort_unstable();
    assert!(offsets.starts_with(&Vec::from_iter(0..sent)), "{offsets:?}");
    for node in cluster.running() {
        let export = || Some(node.run(&["export", "p", "--format", "dpo"])).filter(|it| it.code == Some(0));
        assert_eq!(eventually(PATIENCE, "an export", export).stdout.lines().count(), 4);
    }
}
