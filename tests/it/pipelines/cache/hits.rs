//! Which requests the cache answers, and what else applies to them.

use serde_json::{Value, json};

use super::{HOURLY, answer, ask, complete, hits, is_cached, pipeline};
use crate::pipelines::CHAT;
use crate::pipelines::streaming::{rebuilt, streams};
use crate::protocol::connection::metric;
use crate::remote::mock::Mock;
use crate::support::models::tiny;
use crate::support::{Message, Node, PATIENCE, eventually};

/// A greedy chat, with the `changes` to its body.
fn chat(changes: Value) -> Message {
    let messages = json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Hi" }]);
    let mut body = json!({ "messages": messages, "max_tokens": 3 });
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Message::new(body.to_string())
}

fn constrained(to: u32) -> Value {
    let properties = json!({ "a": { "const": to } });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["a"], "additionalProperties": false });
    let format = json!({ "type": "json_schema", "json_schema": { "name": "same", "schema": schema } });
    json!({ "max_tokens": 64, "response_format": format })
}

#[test]
fn only_an_equal_deterministic_request_of_the_same_tenant_is_a_hit() {
    let keys = format!("{HOURLY}, tenant = 'headers.tenant', token_output = 'tokens'");
    let node = Node::with_manifest(&[CHAT, &pipeline("p", "chat", &keys), &pipeline("q", "chat", HOURLY)].concat());
    let mut kafka = node.real_client();
    let nameless = chat(json!({}));
    let chat = |body| chat(body).with_header("tenant", "cy");
    let distinct = [
        chat(json!({})),
        nameless.clone().with_header("tenant", "ann"),
        nameless.clone().with_header("tenant", "bob"),
        chat(json!({ "messages": [{ "role": "user", "content": "Be brief." }, { "role": "user", "content": "Hi" }] })),
        chat(json!({ "messages": null, "prompt": "Hi" })),
        chat(json!({ "max_tokens": 2 })),
        chat(json!({ "stop": "!" })),
        chat(json!({ "temperature": 1.0, "seed": 1 })),
        chat(json!({ "temperature": 1.0, "seed": 2 })),
        chat(json!({ "temperature": 0.5, "seed": 1 })),
        chat(json!({ "temperature": 1.0, "seed": 1, "top_p": 0.5 })),
        chat(json!({ "temperature": 1.0, "seed": 1, "top_k": 2 })),
        chat(constrained(1)),
        chat(constrained(2)),
    ];
    let (first, second) = (ask(&mut kafka, "p", &distinct), ask(&mut kafka, "p", &distinct));
    for (first, second) in first.iter().zip(&second) {
        assert!(!is_cached(first) && is_cached(second), "{first} {second}");
        assert_eq!(answer(first), answer(second));
        assert!(first["id"] != second["id"] && second["timing_ms"]["decode"] == 0, "{second}");
    }
    assert_eq!(hits(&node, "p"), 14);
    assert_eq!(metric(&node, "fatwood_pipeline_cache_misses_total{pipeline=\"p\"}"), Some(14));

    let unseeded = chat(json!({ "temperature": 1.0 }));
    let others = [chat(json!({ "seed": 9, "user": "ann" })).with_key("k"), unseeded.clone(), unseeded];
    let others = ask(&mut kafka, "p", &others);
    assert_eq!(Vec::from_iter(others.iter().map(is_cached)), [true, false, false]);
    assert_eq!((&others[0]["input"]["user"], &others[0]["request"]["seed"]), (&json!("ann"), &json!(9)));
    assert!(!ask(&mut kafka, "p", &[nameless.clone(), nameless]).iter().any(is_cached));
    assert!(!is_cached(&ask(&mut kafka, "q", &distinct[..1])[0]));

    let chunks = streams(&kafka.records("tokens"));
    kafka.records("p.out").iter().for_each(|result| drop(rebuilt(&chunks, result)));
}

#[test]
fn every_task_is_cached_and_equal_requests_together_ask_the_model_once() {
    let mock = Mock::start();
    let models = [("writer", "llama"), ("sorter", "bert-classifier"), ("embedder", "distilbert-embedder")];
    let names = ["writer", "sorter", "embedder", "far"];
    let mut manifest = format!("models.far.endpoint = '{}'\n", mock.url());
    manifest.extend(models.map(|(name, folder)| tiny(name, folder)));
    manifest.extend(names.map(|name| pipeline(name, name, &format!("{HOURLY}, format = 'text', retries = 0"))));
    let node = Node::with_manifest(&manifest);
    let mut kafka = node.real_client();
    for name in names {
        // Too long for the encoders, which cut it.
        let text = "a flat tire ".repeat(if name == "writer" { 1 } else { 40 });
        let results = [20, 1].map(|count| ask(&mut kafka, name, &vec![Message::new(&text); count])).concat();
        assert_eq!(results.iter().filter(|result| !is_cached(result)).count(), 1, "for {name}");
        assert!(results.iter().all(|result| answer(result) == answer(&results[0])), "{results:?}");
    }
    assert_eq!(mock.asked(&"a flat tire ".repeat(40)).len(), 1);

    // Each of the equal requests has attempts of its own.
    kafka.produce("far", 0, &vec![Message::new("fails always"); 2]);
    kafka.await_records("far.dlq", 2);
    assert!(mock.asked("fails always").len() >= 2);
}

#[test]
fn guards_limits_and_the_present_ttl_apply_to_a_hit() {
    let manifest = |keys: &str| {
        [tiny("writer", "llama"), tiny("sorter", "bert-classifier"), pipeline("p", "writer", keys)].concat()
    };
    let node = Node::start();
    let similar = manifest("cache = { ttl = '1h', similar = { model = 'sorter', above = 0.97 } }");
    let modelless = format!("pipelines.p = {{ input = 'in', output = 'out', {HOURLY} }}");
    let wrong = [(similar, "similar"), (manifest("cache = {}"), "ttl"), (modelless, "with a model")];
    for (manifest, complaint) in wrong {
        let refused = node.apply(&manifest);
        assert!(refused.code == Some(2) && refused.stderr.contains(complaint), "{refused:?}");
    }
    node.apply(&manifest(HOURLY)).success();
    let (mut kafka, known) = (node.real_client(), [complete("the bike has")]);
    ask(&mut kafka, "p", &known);

    // This guard objects to everything. What it has objected to is not kept.
    let guard = "guards = [{ model = 'sorter', label = 'sales', above = 0.0, check = ['output'] }]";
    node.apply(&manifest(&format!("{HOURLY}, {guard}"))).success();
    kafka.produce("p", 0, &[known[0].clone().with_key("k"), complete("a flat tire").with_key("k")]);
    assert!(kafka.await_records("p.dlq", 2).iter().all(|letter| letter.header("fatwood.error.kind") == "rejected"));
    assert_eq!(hits(&node, "p"), 1);
    node.apply(&manifest(HOURLY)).success();
    node.redrive("p");
    let redriven = kafka.await_records("p.out", 3).split_off(1);
    assert_eq!(Vec::from_iter(redriven.iter().map(|result| is_cached(&result.json()))), [true, false]);

    // Their tokens would be an hour's allowance.
    node.apply(&manifest(&format!("{HOURLY}, limits.default.tokens_per_minute = 30"))).success();
    assert!(ask(&mut kafka, "p", &vec![known[0].clone(); 200]).iter().all(is_cached));
    node.apply(&manifest("cache.ttl = '1ms'")).success();
    assert!(!is_cached(&ask(&mut kafka, "p", &known)[0]));

    node.apply(&manifest(&format!("{HOURLY}, limits.default.requests_per_minute = 3"))).success();
    let before = kafka.count("p.out");
    kafka.produce("p", 0, &vec![known[0].clone(); 100]);
    kafka.await_records("p.out", before + 3);
    let waiting = || metric(&node, "fatwood_pipeline_waiting_records{pipeline=\"p\"}");
    eventually(PATIENCE, "the other hits to wait", || waiting().filter(|&waiting| waiting >= 80));
    assert!(kafka.count("p.out") <= before + 20);
}
