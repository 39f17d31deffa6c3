//! Sending to a pipeline, and finding what became of the record.

use serde_json::{Value, json};

use super::{CLASSIFIER, call, get, list, outcome, post, text};
use crate::support::models::tiny;
use crate::support::node::basic;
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

const SIEVE: &str = "[pipelines.sieve]
    input = 'in'
    output = 'out'
    filter = 'value != 0'
    value = '[value]'
    routes = [{ when = 'value > 9', output = 'large' }]
";

#[test]
fn a_ticket_finds_a_routed_result_without_a_model_and_knows_a_filtered_record_for_a_drop() {
    let node = Node::with_manifest(SIEVE);
    for (value, expected) in [
        ("0", json!(["dropped", null, null])),
        ("1", json!(["result", "out", "[1]"])),
        ("10", json!(["result", "large", "[10]"])),
        ("{", json!(["dead_letter", "sieve.dlq", "{"])),
    ] {
        let receipt = post(&node, "pipelines/sieve/records", json!({ "value": value }));
        // So that every record has been passed, and not only the dropped one.
        node.drained("sieve");
        let verdict = outcome(&node, "sieve", &receipt);
        assert_eq!(json!([verdict["outcome"], verdict["topic"], verdict["record"]["value"]["text"]]), expected);
    }
}

#[test]
fn a_user_learns_only_of_the_routes_and_tokens_that_it_may_see() {
    let keys = "model = 'writer', token_output = 'whispers', reject = \"'secret' in result.text\"";
    let manifest =
        format!("{}{SIEVE}[pipelines]\nchat = {{ input = 'in', output = 'out', {keys} }}", tiny("writer", "qwen2"));
    let node = Node::options().admin("sesame").manifest(&manifest).start();
    node.run_with_input(&["user", "add", "ann"], b"open").success();
    let grant = |right, topic| node.run(&["acl", "grant", "ann", right, "--topic", topic]).success();
    let ask = |route: &str, body: &str| {
        let answer = || call(&node.url(), route, &[("authorization", &basic("ann", "open"))], body);
        eventually(PATIENCE, route, || Some(answer()).filter(|answer| answer.status == 200))
    };
    let ticket = || ask("POST /api/pipelines/sieve/records", r#"{"value": "10"}"#).json()["ticket"].clone();
    ["in", "out", "sieve.dlq", "chat.dlq"].into_iter().for_each(|topic| drop(grant("read,write", topic)));
    for route in ["GET /api/status", "GET /"] {
        let body = ask(route, "").body;
        assert!(
            body.contains("sieve") && !["large", "whispers", "secret"].iter().any(|it| body.contains(it)),
            "{body}"
        );
    }
    assert!(ticket().is_null());

    grant("describe", "large");
    grant("describe", "whispers");
    let pipelines = ask("GET /api/status", "").json()["pipelines"].clone();
    assert_eq!(pipelines[0]["token_output"], "whispers");
    assert_eq!(pipelines[1]["routes"], json!([{ "when": null, "output": "large" }]));
    assert!(ticket().is_null());
    grant("read", "large");
    assert!(ticket().is_string());
}
