//! Sending to a pipeline, and finding what became of the record.

use serde_json::{Value, json};

use super::{CLASSIFIER, call, get, list, outcome, post, text};
use crate::support::{Message, Node, PATIENCE, eventually};

/// The second pipeline cannot read the first's results, and puts them, with their ids, among the first's dead letters.
const CHAIN: &str = "
    topics.in.partitions = 2
    pipelines.first = { input = 'in', output = 'out', dead_letter = 'dead', model = 'tiny', prompt = '{{ value.text }}' }
    pipelines.second = { input = 'out', output = 'end', dead_letter = 'dead', model = 'tiny', prompt = '{{ value.no }}' }
";

fn question(text: &str) -> Value {
    json!({"partition": 1, "value": json!({"text": text}).to_string()})
}

#[test]
fn a_ticket_leads_to_its_own_result_dead_letter_or_drop() {
    let node = Node::with_manifest(&format!("{CLASSIFIER}{CHAIN}"));
    let submit = |draft| post(&node, "pipelines/first/records", draft);
    node.run(&["pipeline", "pause", "first"]).success();
    node.connect().produce("in", 1, &[Message::new(r#"{"text": "noise"}"#), Message::new("noise")]);
    let receipts = [question("good"), json!({"partition": 1, "value": "{"}), json!({"partition": 1, "value": null})];
    let receipts = receipts.map(submit);
    for receipt in &receipts {
        let verdict = get(&node, &format!("pipelines/first/outcome?wait_ms=50&ticket={}", text(&receipt["ticket"])));
        assert_eq!((&verdict["outcome"], &verdict["record"]), (&json!("pending"), &json!(null)));
    }
    let group = get(&node, "groups")["groups"][0].clone();
    assert_eq!((&group["id"], &group["state"], &group["lag"]), (&json!("fatwood.first"), &json!("paused"), &json!(5)));
    assert_eq!(group["offsets"][1], json!({"topic": "in", "partition": 1, "committed": 0, "end": 5, "lag": 5}));

    node.run(&["pipeline", "resume", "first"]).success();
    node.connect().await_records("dead", 4);
    let [answered, refused, dropped] = receipts.each_ref().map(|receipt| outcome(&node, "first", receipt));
    assert_eq!((&answered["outcome"], &answered["topic"]), (&json!("result"), &json!("out")));
    let result: Value = serde_json::from_str(text(&answered["record"]["value"]["text"])).unwrap();
    assert_eq!(result["source"], json!({"topic": "in", "partition": 1, "offset": 2}));
    assert_eq!(outcome(&node, "first", &answered)["record"], answered["record"]);
    assert_eq!((&refused["outcome"], &refused["record"]["value"]["text"]), (&json!("dead_letter"), &json!("{")));
    assert!(list(&refused["record"]["headers"]).iter().any(|header| header["name"] == "fatwood.error.message"));
    assert_eq!((&dropped["outcome"], &dropped["record"]), (&json!("dropped"), &json!(null)));

    let route = format!("GET /api/pipelines/second/outcome?ticket={}", text(&receipts[0]["ticket"]));
    call(&node.url(), &route, &[], "").refuses(409, "conflict", "not for this pipeline");
    eventually(PATIENCE, "the lag to go", || (get(&node, "groups")["groups"][0]["lag"] == 0).then_some(()));
}

#[test]
fn a_ticket_follows_its_pipeline_to_a_new_output() {
    let pipeline =
        |output| format!("pipelines.p = {{ input = 'in', output = '{output}', model = 'tiny', format = 'text' }}");
    let node = Node::with_manifest(&format!("{CLASSIFIER}{}", pipeline("old")));
    node.run(&["pipeline", "pause", "p"]).success();
    let receipt = post(&node, "pipelines/p/records", json!({"value": "good"}));
    node.apply(&pipeline("new")).success();
    node.run(&["pipeline", "resume", "p"]).success();
    assert_eq!(outcome(&node, "p", &receipt)["topic"], "new");
}
