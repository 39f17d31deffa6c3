//! What the API and `fatwood consume` show of transactions and their records.

use serde_json::{Value, json};

use super::{CLASSIFIER, call, get, history, list, outcome, page, post, text, values};
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};
use crate::transactions::Producer;

/// Ends the transaction, and waits for its markers.
fn end(producer: &Producer, commits: bool) {
    assert_eq!(producer.end(commits), 0);
    producer.brokers.await_state(&producer.name, if commits { "CompleteCommit" } else { "CompleteAbort" });
}

/// Every record of partition 0, by paging forward.
fn forward(node: &Node, limit: usize) -> Vec<Value> {
    let (mut records, mut query) = (Vec::new(), "partition=0&offset=0".to_owned());
    loop {
        let page = page(node, "t", &format!("limit={limit}&{query}"));
        records.extend_from_slice(list(&page["records"]));
        if page["behind"] == 0 {
            return records;
        }
        query = format!("after={}", text(&page["newer"]));
    }
}

#[track_caller]
fn assert_shown(node: &Node, expected: &[&str]) {
    for limit in [1, 2, 50] {
        assert_eq!(values(&history(&[node], "t", limit)), expected, "back by {limit}");
        assert_eq!(values(&forward(node, limit)), expected, "forward by {limit}");
    }
    assert_eq!(Vec::from_iter(node.run(&["consume", "t", "--exit"]).success().lines()), expected);
}

#[test]
fn pages_tails_and_the_command_show_only_committed_records() {
    let node = Node::with_manifest("topics.t.partitions = 1");
    let (mut one, mut two) = (Producer::start(&node.kafka(), "one"), Producer::start(&node.kafka(), "two"));
    let aborted = one.send("t", 0, &["no", "no"]);
    two.send("t", 0, &["a", "b"]);
    assert_shown(&node, &[]);
    (0..30).for_each(|_| _ = one.send("t", 0, &["no"]));
    end(&one, false);
    end(&two, true);
    let open = one.send("t", 0, &["c"]);
    let plain = node.connect().produce("t", 0, &[Message::new("d")]);
    assert_shown(&node, &["a", "b"]);
    let partition = json!({"index": 0, "start": 0, "stable": open, "end": plain + 1, "leader": 1});
    assert_eq!(get(&node, "topics/t")["partitions"][0], partition);

    let whole = |offset| call(&node.url(), &format!("GET /api/topics/t/partitions/0/records/{offset}"), &[], "");
    [aborted, open - 1].into_iter().for_each(|offset| whole(offset).refuses(404, "not_found", "aborted"));
    [open, plain].into_iter().for_each(|offset| whole(offset).refuses(404, "not_found", "open transaction"));
    whole(plain + 1).refuses(404, "not_found", &format!("ends before {}", plain + 1));

    let tail = page(&node, "t", &format!("partition=0&offset={plain}&wait_ms=50"));
    assert_eq!((&tail["records"], &tail["behind"]), (&json!([]), &json!(0)));
    let query = format!("after={}&wait_ms=30000", text(&tail["newer"]));
    let woken = std::thread::scope(|scope| {
        scope.spawn(|| end(&one, true));
        eventually(PATIENCE, "the tail", || Some(page(&node, "t", &query)).filter(|it| it["records"] != json!([])))
    });
    assert_eq!(values(list(&woken["records"])), ["c", "d"]);
    assert_eq!(whole(open).json()["value"]["text"], "c");

    let last = two.send("t", 0, &["no"]);
    end(&two, false);
    assert_shown(&node, &["a", "b", "c", "d"]);

    // A consumer commits its position, which is past the last marker.
    one.send_offset("readers", "t", last + 2);
    end(&one, true);
    eventually(PATIENCE, "the group", || (get(&node, "groups")["groups"][0]["lag"] == 0).then_some(()));
}

#[test]
fn an_outcome_waits_behind_a_transaction_that_is_open_in_its_input_or_its_output() {
    let pipeline = "pipelines.p = { input = 'in', output = 'out', model = 'tiny', format = 'text' }";
    let node = Node::with_manifest(&format!("{CLASSIFIER}{pipeline}"));
    let (mut early, mut late) = (Producer::start(&node.kafka(), "early"), Producer::start(&node.kafka(), "late"));
    early.send("in", 0, &["aborted"]);
    late.send("out", 0, &["open"]);
    let receipt = post(&node, "pipelines/p/records", json!({"value": "good"}));
    let look = || get(&node, &format!("pipelines/p/outcome?wait_ms=50&ticket={}", text(&receipt["ticket"])));
    assert_eq!((&look()["outcome"], node.connect().count("out")), (&json!("pending"), 1));

    end(&early, false);
    node.drained("p");
    let held = eventually(PATIENCE, "the reason", || Some(look()).filter(|it| it["unread"][0]["topic"] == "out"));
    assert!(held["outcome"] == "pending" && text(&held["unread"][0]["reason"]).contains("open transaction"), "{held}");

    end(&late, false);
    let verdict = outcome(&node, "p", &held);
    assert_eq!((&verdict["outcome"], &verdict["record"]["offset"]), (&json!("result"), &json!(1)));
    assert_eq!(history(&[&node], "out", 50).len(), 1);
}

#[test]
fn every_node_lists_the_transactions_and_hides_their_records() {
    let cluster = Cluster::start_with(3, || Node::options().manifest("topics.t.partitions = 2"));
    assert_eq!(get(cluster.any(), "transactions"), json!({"transactions": [], "omitted": 0}));
    let [mut done, mut open] = ["done", "open"].map(|id| Producer::start(&cluster.bootstrap(), id));
    done.send("t", 0, &["a"]);
    end(&done, true);
    (0..2).for_each(|partition| _ = open.send("t", partition, &["no"]));

    for node in cluster.running() {
        // A leader that has just been replaced may answer with what it last knew.
        let listed = eventually(PATIENCE, "both partitions", || {
            Some(get(node, "transactions")["transactions"].take())
                .filter(|it| it[0]["partitions"]["t"] == json!([0, 1]))
        });
        let began_ms = listed[0]["began_ms"].as_i64().unwrap();
        let expected = json!([
            {"id": "open", "state": "open", "producer_id": open.id, "epoch": open.epoch, "timeout_ms": open.timeout_ms,
             "used_ms": listed[0]["used_ms"], "began_ms": began_ms, "partitions": {"t": [0, 1]}},
            {"id": "done", "state": "committed", "producer_id": done.id, "epoch": done.epoch,
             "timeout_ms": done.timeout_ms, "used_ms": listed[1]["used_ms"], "began_ms": null, "partitions": {}},
        ]);
        assert_eq!(listed, expected);
        let records =
            eventually(PATIENCE, "the commit", || Some(history(&[node], "t", 50)).filter(|it| !it.is_empty()));
        assert_eq!(values(&records), ["a"]);
    }
}
