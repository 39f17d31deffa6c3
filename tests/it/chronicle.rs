//! The topics `fatwood.events` and `fatwood.metrics`.

use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::commands::refusal;
use crate::support::models::tiny;
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

fn read(node: &Node, topic: &str) -> Vec<Value> {
    node.connect().records(topic).iter().map(Stored::json).collect()
}

/// Waits for an event that has all of `fields`.
#[track_caller]
pub fn await_event(node: &Node, fields: Value) -> Value {
    let matches = |event: &Value| fields.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
    eventually(PATIENCE, &format!("the event {fields}"), || read(node, "fatwood.events").into_iter().find(matches))
}

#[test]
fn a_node_tells_what_it_has_done_in_order_and_what_its_pipeline_is_doing() {
    let manifest = |system: &str| {
        let pipeline = format!("input = 'in', output = 'out', model = 'chat', max_tokens = 3, system = '{system}'");
        format!("{}pipelines.p = {{ {pipeline}, prompt = '{{{{ value.q }}}}' }}", tiny("chat", "llama"))
    };
    let (began, mut node) = (SystemTime::now(), Node::start());
    node.apply(&manifest("one")).success();
    node.connect().produce("in", 0, &[vec![Message::new(r#"{"q": "hi"}"#); 7], vec![Message::new("{"); 2]].concat());
    let results = Vec::from_iter(node.connect().await_records("out", 7).iter().map(Stored::json));
    node.drained("p");

    // A window that a stall has skipped is not written later, so records are sent until one has both outcomes.
    let figures = eventually(PATIENCE, "figures with answers", || {
        let found = read(&node, "fatwood.metrics").into_iter().rfind(|it| it["dead_letters"].as_u64() > Some(0));
        let whole = found.filter(|it| it["results"].as_u64() > Some(0) && !it["latency_ms"].is_null());
        if whole.is_none() {
            node.connect().produce("in", 0, &[Message::new(r#"{"q": "hi"}"#), Message::new("{")]);
        }
        whole
    });
    assert_eq!((&figures["pipeline"], &figures["seconds"]), (&json!("p"), &json!(10)));
    let [all, each] = [&figures, &results[0]["usage"]].map(|it| it["prompt_tokens"].as_u64().unwrap());
    assert!(all >= each && all % each == 0, "{figures}");
    assert!(figures["latency_ms"]["p99"].as_f64() >= figures["first_token_ms"]["p50"].as_f64(), "{figures}");
    assert_eq!(node.connect().records("fatwood.metrics")[0].key(), "p");

    node.apply(&manifest("a secret")).success();
    for command in [["pipeline", "pause", "p"], ["pipeline", "resume", "p"], ["delete", "pipeline", "p"]] {
        node.run(&command).success();
    }
    await_event(&node, json!({"type": "pipeline_deleted"}));
    await_event(&node, json!({"type": "model_loaded", "model": "chat", "version": results[0]["version"]}));
    let events = read(&node, "fatwood.events");
    let types = events.iter().map(|event| event["type"].as_str().unwrap()).filter(|&kind| kind != "model_loaded");
    let expected = "node_started topic_created topic_created topic_created model_created pipeline_created \
                    pipeline_changed pipeline_paused pipeline_resumed pipeline_deleted";
    assert_eq!(Vec::from_iter(types).join(" "), expected);
    await_event(
        &node,
        json!({"type": "pipeline_changed", "pipeline": "p", "reason": "new settings: system", "node": 1}),
    );
    for event in &events {
        let time = humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap();
        assert!(
            (began - Duration::from_millis(1)..=SystemTime::now()).contains(&time) && event["reason"] != "",
            "{event}"
        );
    }

    assert!(refusal(node.run(&["delete", "topic", "fatwood.events"]), 1).contains("reserved"));
    node.restart();
    eventually(PATIENCE, "a second start after the old events", || {
        let now = read(&node, "fatwood.events");
        now.strip_prefix(&events[..])?.iter().any(|event| event["type"] == "node_started").then_some(())
    });
}

#[test]
fn a_cluster_tells_of_nodes_that_join_fall_silent_and_return_and_sums_its_figures() {
    let mut cluster = Cluster::start_with(3, || Node::options().flags(&["--threads", "1"]));
    let pipeline = "pipelines.p = { input = 'in', output = 'out', model = 'judge', format = 'text' }";
    cluster[1].apply(&format!("{}topics.in.partitions = 3\n{pipeline}", tiny("judge", "bert-classifier"))).success();
    cluster.settle();
    for member in [2, 3] {
        await_event(&cluster[1], json!({"type": "node_joined", "member": member}));
        await_event(&cluster[1], json!({"type": "model_loaded", "node": member}));
    }

    // Each node works one partition. If a stall lets the window pass unseen, the records are sent again.
    let (mut kafka, mut sent) = (cluster[1].connect(), None::<Instant>);
    eventually(PATIENCE, "the three nodes' recent work to add up", || {
        if sent.is_none_or(|sent| sent.elapsed() > Duration::from_secs(20)) {
            (0..3).for_each(|partition| _ = kafka.produce("in", partition, &vec![Message::new("good"); 5]));
            sent = Some(Instant::now());
        }
        (cluster[2].status_of("pipelines", "p")["recent"]["results"] == 15).then_some(())
    });

    cluster[1].kill();
    await_event(&cluster[2], json!({"type": "node_down", "member": 1}));
    let written = cluster[2].connect().count("fatwood.metrics");
    cluster[3].connect().await_records("fatwood.metrics", written + 1);
    cluster[1].restart();
    await_event(&cluster[1], json!({"type": "node_up", "member": 1}));
}
