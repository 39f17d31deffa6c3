//! The values on one node's page, and its form.

use serde_json::Value;

use super::{Page, QUESTION, chat_manifest, tool};
use crate::support::python::{Dialogue, script};
use crate::support::{Finished, Message, Node, PATIENCE, eventually};
use crate::transactions::Producer;

const GROUP: &str = "a \"quoted\" \\ group\n# TYPE x counter";
const ESCAPED: &str = r#"group="a \"quoted\" \\ group\n# TYPE x counter""#;

#[track_caller]
fn assert_values(page: &Page, expected: &[(&str, usize)]) {
    let found = Vec::from_iter(expected.iter().map(|&(series, _)| (series, page.value(series) as usize)));
    assert_eq!(found, expected);
}

#[test]
fn a_pipeline_and_its_model_count_what_they_did_until_they_are_deleted() {
    let node = Node::with_manifest(&chat_manifest());
    let mut kafka = node.connect();
    kafka.produce("questions", 0, &[QUESTION, "{", QUESTION, QUESTION].map(Message::new));
    node.drained("chat");
    let tokens =
        kafka.records("answers").into_iter().map(|answer| answer.json()["usage"]["completion_tokens"].as_u64());
    assert_eq!(Vec::from_iter(tokens), [Some(4); 3]);

    let page = Page::of(&node);
    assert_values(
        &page,
        &[
            (r#"topic_records_in_total{topic="answers"}"#, 3),
            (r#"pipeline_paused{pipeline="chat"}"#, 0),
            (r#"pipeline_dead_letters_total{pipeline="chat",kind="decode"}"#, 1),
            (r#"pipeline_stage_seconds_count{pipeline="chat",stage="queue"}"#, 4),
            (r#"pipeline_stage_seconds_count{pipeline="chat",stage="prompt"}"#, 4),
            (r#"pipeline_stage_seconds_count{pipeline="chat",stage="prefill"}"#, 3),
            (r#"pipeline_stage_seconds_count{pipeline="chat",stage="decode"}"#, 3),
            (r#"pipeline_stage_seconds_count{pipeline="chat",stage="commit"}"#, 4),
            (r#"generation_tokens_total{model="tiny"}"#, 12),
            (r#"batch_size_sum{model="tiny"}"#, 12),
        ],
    );
    let steps = page.value(r#"engine_steps_total{model="tiny"}"#);
    assert_eq!(page.value(r#"batch_size_bucket{le="4.0",model="tiny"}"#), steps);
    let decoding = page.value(r#"pipeline_stage_seconds_sum{pipeline="chat",stage="decode"}"#);
    let per_token = page.value(r#"time_per_output_token_seconds_sum{pipeline="chat"}"#);
    assert!(decoding > 0.0 && (3.0 * per_token - decoding).abs() < 1e-6, "{per_token} of {decoding}");
    let resident = page.value("process_resident_memory_bytes");
    assert!((4e6..2.0 * node.peak_rss_bytes() as f64).contains(&resident), "{resident}");
    assert!(page.value("log_sync_seconds_count") > 0.0);
    eventually(PATIENCE, "a tick of CPU time", || {
        (Page::of(&node).value("process_cpu_seconds_total") > 0.0).then_some(())
    });
    assert!(page.value("disk_free_bytes") < page.value("disk_size_bytes"));
    assert_eq!(Finished::run(tool("promtool").args(["check", "metrics"]), page.0.as_bytes()).success(), "");

    node.run(&["pipeline", "pause", "chat"]).success();
    assert_values(&Page::of(&node), &[(r#"pipeline_paused{pipeline="chat"}"#, 1)]);
    for (kind, name) in [("pipeline", "chat"), ("model", "tiny"), ("topic", "answers")] {
        node.run(&["delete", kind, name]).success();
        let label = format!("{kind}={name:?}");
        eventually(PATIENCE, &format!("{label} to go"), || (!Page::of(&node).0.contains(&label)).then_some(()));
    }
}

#[test]
fn transactions_are_counted_while_they_are_active_and_when_they_end() {
    let node = Node::with_manifest("topics.t.partitions = 1");
    let mut producer = Producer::start(&node.kafka(), "one");
    producer.send("t", 0, &["a"]);
    let await_gauge = |name: &str, is_right: fn(f64) -> bool| {
        eventually(PATIENCE, name, || is_right(Page::of(&node).value(name)).then_some(()))
    };
    await_gauge("transaction_oldest_seconds", |seconds| seconds >= 1.0);
    assert_values(&Page::of(&node), &[("transactions_active", 1), ("transactional_ids", 1)]);
    producer.commit();
    await_gauge("transaction_oldest_seconds", |seconds| seconds == 0.0);
    let committed = r#"transactions_ended_total{outcome="committed"}"#;
    assert_values(&Page::of(&node), &[("transactions_active", 0), (committed, 1), ("transactions_orphaned_total", 0)]);
}

#[test]
fn a_group_with_an_awkward_id_shows_its_lag_in_both_formats() {
    let node = Node::start();
    let mut kafka = node.connect();
    kafka.produce("orders", 0, &vec![Message::new("good"); 5]);
    let member = Dialogue::<Value>::start(script("steady_consumer.py").args([&node.kafka(), GROUP, "orders"]));
    let (lag, members) = (format!("group_lag{{{ESCAPED},topic=\"orders\"}}"), format!("group_members{{{ESCAPED}}}"));
    eventually(PATIENCE, "the member to commit", || {
        let page = Page::of(&node);
        let has_rebalanced = page.find(&format!("group_rebalances_total{{{ESCAPED}}}")) >= Some(1.0);
        (page.find(&lag) == Some(0.0) && page.find(&members) >= Some(1.0) && has_rebalanced).then_some(())
    });
    member.finish();
    kafka.produce("orders", 0, &vec![Message::new("good"); 7]);
    let page = eventually(PATIENCE, "a lag of 7", || Some(Page::of(&node)).filter(|page| page.find(&lag) == Some(7.0)));
    assert_eq!(Finished::run(tool("promtool").args(["check", "metrics"]), page.0.as_bytes()).success(), "");
    assert!(page.0.contains("# TYPE fatwood_elections_total counter\n") && !page.0.contains("# EOF"));

    // On a topic that the member never asked for, since a fetch of its own may still be waiting.
    kafka.produce("notes", 0, &vec![Message::new("good"); 3]);
    let bytes = kafka.batches("notes")[0].1.bytes().len();
    kafka.batches("notes");
    let request = ureq::get(format!("{}/metrics", node.url())).header("accept", "application/openmetrics-text");
    let mut response = request.config().proxy(None).build().call().unwrap();
    assert_eq!(response.body().mime_type(), Some("application/openmetrics-text"));
    let page = Page(response.body_mut().read_to_string().unwrap());
    assert!(page.0.contains("# TYPE fatwood_elections counter\n") && page.0.ends_with("\n# EOF\n"));
    assert_values(
        &page,
        &[
            (r#"topic_records_in_total{topic="notes"}"#, 3),
            (r#"topic_bytes_in_total{topic="notes"}"#, bytes),
            (r#"topic_records_out_total{topic="notes"}"#, 6),
            (r#"topic_bytes_out_total{topic="notes"}"#, 2 * bytes),
        ],
    );

    node.run(&["delete", "topic", "orders"]).success();
    assert_eq!(Page::of(&node).find(&lag), None);
}
