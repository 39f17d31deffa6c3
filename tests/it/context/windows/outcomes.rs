//! What becomes of a window's records.

use super::*;
use crate::commands::refusal;
use crate::learning::feedback::{await_counts, call, post};
use crate::protocol::batches::now_ms;
use crate::protocol::connection::metric;
use crate::remote::mock::Mock;
use crate::transactions::Producer;

#[test]
fn records_are_gathered_by_key_tenant_and_time_and_a_bad_one_affects_only_itself() {
    let keys = "filter = 'value != 0', tenant = 'headers.tenant'";
    let window = "window = { size = '1h', grace = '1h', max_records = 3 }";
    let node =
        Node::with_manifest(&format!("pipelines.p = {{ input = 'in', output = 'out', {keys}, {window}, {LISTING} }}"));
    let mut kafka = node.connect();
    let deep = format!("{}{}", "[".repeat(127), "]".repeat(127));
    send(&mut kafka, &[(9, "a", "1"), (5, "b", "2"), (61, "a", "3"), (3, "a", "4"), (4, "a", "{"), (4, "a", "0")]);
    send(&mut kafka, &[(4, "a", &deep), (6, "a", "5"), (7, "a", "6")]);
    let others = [
        (at(1), Message::new("7").with_key("a").with_header("tenant", "other")),
        (at(1), Message::new("8")),
        (now_ms() + 86_400_000, Message::new("9")),
        (at(2), Message::new("10")),
    ];
    kafka.produce_at("in", 0, &others);
    kafka.produce_at("in", 0, &[(-1, Message::new("11"))]);
    await_open(&node, 5, 8);
    assert_eq!(metric(&node, "fatwood_pipeline_open_window_records{pipeline=\"p\"}"), Some(8));
    assert_eq!((kafka.count("out"), node.status_of("pipelines", "p")["lag"].as_i64()), (0, Some(14)));

    send(&mut kafka, &[(120, "c", "0"), (59, "b", "12"), (60, "a", "13")]);
    tick(&mut kafka, 180);
    assert_eq!(node.drained("p")["dropped"], 4);
    assert_eq!(listed(&kafka.records("out")), ["- 0 [8,10]", "a 0 [4,5,1]", "a 0 [7]", "a 60 [13,3]", "b 0 [2]"]);
    let expected = [(4, "decode"), (6, "decode"), (8, "too_large"), (11, "request"), (13, "request"), (15, "late")];
    assert_eq!(kinds(&kafka.records("p.dlq")), expected);

    for (keys, advice) in [
        ("window.size = '5s'", "a value must make one result"),
        ("window.size = '1us', value = 'key'", "whole milliseconds"),
        ("window.size = '5s', value = 'key', deadline = '1s'", "longer than the window's grace"),
        ("window.size = '5s', value = 'key', filter = 'records'", "records"),
    ] {
        let refused = refusal(node.apply(&format!("pipelines.q = {{ input = 'in', output = 'other', {keys} }}")), 2);
        assert!(refused.contains(advice), "{refused}");
    }
}

#[test]
fn a_record_that_would_give_its_window_too_many_values_is_left_out() {
    let keys = format!("{HOURLY}, value = 'window.offsets'");
    let node = Node::with_manifest(&format!("pipelines.p = {{ input = 'in', output = 'out', {keys} }}"));
    let mut kafka = node.connect();
    // Each has six values more in `records`, so the first and the last fill the window exactly.
    let zeros = |count: usize| json!(vec![0; count]).to_string();
    send(&mut kafka, &[(0, "a", &zeros(249_985)), (1, "a", &zeros(4)), (2, "a", &zeros(3))]);
    tick(&mut kafka, 120);
    node.drained("p");
    assert_eq!(Vec::from_iter(kafka.records("out").iter().map(Stored::json)), [json!([0, 2])]);
    assert_eq!(kinds(&kafka.records("p.dlq")), [(1, "too_large")]);
}

#[test]
fn a_window_is_one_request_and_if_that_fails_a_redrive_makes_it_again() {
    let mock = Mock::start();
    let manifest = |prompt: &str| {
        let keys =
            format!("format = 'text', feedback = 'fb', token_output = 'tokens', {HOURLY}, prompt = \"{prompt}\"");
        format!(
            "models.m.endpoint = '{}'\npipelines.p = {{ input = 'in', output = 'out', model = 'm', {keys} }}",
            mock.url()
        )
    };
    let node = Node::with_manifest(&manifest("refused"));
    let mut kafka = node.connect();
    // The dead letters of `a` are more than an entry of outcomes otherwise holds.
    let mut input = vec![(at(61), Message::new("later").with_key("a"))];
    input.extend((0..900).map(|n| (at(0) + n, Message::new("x".repeat(1000)).with_key("a").with_header("h", b"\xff"))));
    input.extend([(at(2), Message::new("two").with_key("b")), (at(1), Message::new("one").with_key("b"))]);
    kafka.produce_at("in", 0, &input);
    tick(&mut kafka, 180);
    node.drained("p");
    assert_eq!(mock.asked("refused").len(), 3);
    let letters = kafka.records("p.dlq");
    assert_eq!(kinds(&letters), Vec::from_iter((0..903).map(|offset| (offset, "request"))));
    for letter in &letters {
        let (time_ms, sent) = &input[letter.header("__connect.errors.offset").parse::<usize>().unwrap()];
        let headers = letter.message.headers[..sent.headers.len()].to_vec();
        assert_eq!(Message { headers, ..letter.message.clone() }, *sent);
        assert_eq!(letter.header("fatwood.timestamp"), time_ms.to_string());
    }

    node.apply(&manifest("{{ key }} {{ records | length }} {{ records[0].value[:3] }}")).success();
    assert_eq!(node.redrive("p"), 903);
    node.redriven("p");
    let mut results = Vec::from_iter(kafka.records("out").iter().map(Stored::json));
    results.sort_by_key(|result| result["source"]["offset"].as_i64());
    assert_eq!(Vec::from_iter(results.iter().map(|result| &result["text"])), ["A 1 LAT", "A 900 XXX", "B 2 ONE"]);
    assert_eq!(results[2]["window"], json!({"start": at(0), "end": at(60), "offsets": [902, 901]}));
    let record = |value, minute| json!({"value": value, "key": "b", "headers": {}, "timestamp": at(minute)});
    assert_eq!(results[2]["context"]["records"], json!([record("one", 1), record("two", 2)]));
    assert!(kafka.records("tokens").iter().any(|chunk| chunk.json()["id"] == results[2]["id"]));

    post(&node, json!({"id": results[2]["id"], "score": 1}));
    await_counts(&node, "p", [1, 0, 0, 0]);
    let asked = json!({"model": "p", "messages": [{"role": "user", "content": "hi"}]});
    let answer = call(&node, "POST /v1/chat/completions", &asked.to_string());
    assert!(answer.status == 400 && answer.body.contains("answers windows"), "{}", answer.body);
}

#[test]
fn silence_closes_a_window_for_good_but_not_while_a_transaction_is_open() {
    let keys = "format = 'text', value = 'records | length', window = { size = '100ms', grace = '0s' }";
    let mut node = Node::with_manifest(&format!(
        "topics.in.partitions = 2\npipelines.p = {{ input = 'in', output = 'out', {keys} }}"
    ));
    let (mut kafka, mut producer) = (node.connect(), Producer::start(&node.kafka(), "slow"));
    let note = |key: &str| (at(0), Message::new("text").with_key(key));
    node.run(&["pipeline", "pause", "p"]).success();
    kafka.produce_at("in", 0, &[note("a"), note("a")]);
    producer.send("in", 0, &["lost=text"]);
    kafka.produce_at("in", 0, &[note("a")]);
    node.run(&["pipeline", "resume", "p"]).success();
    await_open(&node, 1, 2);
    // The other partition shows when the first would have closed.
    kafka.produce_at("in", 1, &[note("witness")]);
    assert_eq!(Vec::from_iter(kafka.await_records("out", 1).iter().map(Stored::key)), ["witness"]);
    producer.abort();
    node.drained("p");

    node.kill();
    node.restart();
    let mut kafka = node.connect();
    kafka.produce_at("in", 0, &[note("a")]);
    assert_eq!(kinds(&kafka.await_records("p.dlq", 1)), [(5, "late")]);
    assert_eq!(Vec::from_iter(kafka.records("out").iter().map(Stored::text)), ["3", "1"]);
}

#[test]
fn a_window_period_holds_more_records_than_other_pipelines_read_ahead() {
    let (records, keys) = (20_000, 500);
    let node = Node::with_manifest(&format!("pipelines.p = {{ input = 'in', output = 'out', {HOURLY}, {LISTING} }}"));
    let mut kafka = node.connect();
    kafka.produce_at("in", 0, &numbered(0..records, keys, |n| at(0) + n));
    tick(&mut kafka, 120);
    node.drained("p");
    let line = |key| format!("{key} 0 {}", json!(Vec::from_iter((key..records).step_by(keys as usize))));
    let mut expected = Vec::from_iter((0..keys).map(line));
    expected.sort();
    assert_eq!((listed(&kafka.records("out")), kafka.count("p.dlq")), (expected, 0));
}
