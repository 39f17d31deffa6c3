//! On the node's own engine.

use std::collections::BTreeSet;

use super::*;
use crate::pipelines::CHAT;
use crate::pipelines::streaming::{rebuilt, streams};
use crate::support::Node;
use crate::support::models::tiny;

#[test]
fn a_model_whose_template_has_no_tools_calls_one_and_reads_its_result() {
    let keys =
        "input = 'in', output = 'out', model = 'chat', max_tokens = 60, token_output = 'tokens', cache.ttl = '1h'";
    let node = Node::with_manifest(&format!("{CHAT}pipelines.ask = {{ {keys} }}"));
    let mut kafka = node.real_client();
    let question = "What is the weather in Rome?";
    let forced = chat(question, json!({"tools": [weather()], "tool_choice": "required", "parallel_tool_calls": false}));
    let mut cut = forced.clone();
    cut["max_tokens"] = json!(9);
    let greeting = chat("Say hello in Korean: 안녕", json!({"logprobs": true, "top_logprobs": 3, "max_tokens": 12}));
    kafka.produce("in", 0, &records(&[forced, cut, greeting]));
    let [called, cut, greeted] = values(&kafka.await_records("out", 3));

    let call = &called["tool_calls"][0];
    let arguments: Value = serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap();
    assert_eq!([&called["text"], &called["finish_reason"], &call["function"]["name"]], ["", "tool_calls", "weather"]);
    assert_eq!([&call["type"], &arguments["city"]], ["function", "Rome"]);
    assert_eq!([&cut["text"], &cut["finish_reason"], &cut["tool_calls"]], [&json!(""), &json!("length"), &Value::Null]);

    let logprobs = greeted["logprobs"].as_array().unwrap();
    let bytes = logprobs.iter().flat_map(|entry| serde_json::from_value::<Vec<u8>>(entry["bytes"].clone()).unwrap());
    assert_eq!(greeted["text"], *String::from_utf8_lossy(&Vec::from_iter(bytes)));
    for entry in logprobs {
        let [best, _, _] = &entry["top_logprobs"].as_array().unwrap()[..] else { panic!("{entry}") };
        assert_eq!([&best["bytes"], &best["logprob"]], [&entry["bytes"], &entry["logprob"]]);
    }

    let messages = json!([
        {"role": "user", "content": question},
        {"role": "assistant", "content": null, "tool_calls": [call], "refusal": null},
        {"role": "tool", "tool_call_id": call["id"], "content": "It is 31 degrees and sunny in Rome."},
    ]);
    let follow_up = json!({"messages": messages, "tools": [weather()], "tool_choice": "none", "max_tokens": 24});
    kafka.produce("in", 0, &records(&[follow_up, called["request"].clone(), greeted["request"].clone()]));
    let results = kafka.await_records("out", 6);
    let [told, called_again, greeted_again] = values(&results[3..]);
    assert!(told["text"].as_str().unwrap().contains("31"), "{told}");
    assert_eq!([&called_again["cached"], &called_again["tool_calls"]], [&json!(true), &called["tool_calls"]]);
    assert_eq!([&greeted_again["cached"], &greeted_again["logprobs"]], [&json!(true), &greeted["logprobs"]]);
    let streamed = streams(&kafka.records("tokens"));
    assert!(results.iter().all(|result| !rebuilt(&streamed, result).contains("<tool_call>")));
}

#[test]
fn choices_differ_are_all_counted_and_come_again_and_an_embedding_is_shortened() {
    let pipelines = "
        pipelines.ask = { input = 'in', output = 'out', model = 'writer', max_tokens = 10, token_output = 'tokens' }
        pipelines.map = { input = 'texts', output = 'vectors', model = 'mapper', cache.ttl = '1h' }";
    let node = Node::with_manifest(&(tiny("writer", "llama") + &tiny("mapper", "distilbert-embedder") + pipelines));
    let mut kafka = node.real_client();
    // The end token is banned, so every choice has ten tokens.
    let asked = |n| json!({"prompt": "the rain", "n": n, "seed": 7, "temperature": 2, "logit_bias": {"2": -100}});
    let unknown = json!({"prompt": "the rain", "logit_bias": {"39": 1}});
    kafka.produce(
        "in",
        0,
        &records(&[asked(4), asked(1), asked(17), unknown, json!({"prompt": "a", "tools": [weather()]})]),
    );
    let results = kafka.await_records("out", 2);
    let [four, one] = values(&results);
    let texts =
        Vec::from_iter(four["choices"].as_array().unwrap().iter().map(|choice| choice["text"].as_str().unwrap()));
    assert_eq!(BTreeSet::from_iter(&texts).len(), 4, "{four}");
    assert!(four["text"] == texts[0] && one["text"] == texts[0] && one.get("choices").is_none(), "{one}");
    assert_eq!(four["usage"], json!({"prompt_tokens": one["usage"]["prompt_tokens"], "completion_tokens": 40}));
    assert_eq!(rebuilt(&streams(&kafka.records("tokens")), &results[0]), texts[0]);
    let refusals = [("request", "n is 17"), ("request", "must be for tokens below 39"), ("request", "part of a chat")];
    assert_causes(&kafka.await_records("ask.dlq", 3), &refusals);
    kafka.produce("in", 0, &records(&[four["request"].clone()]));
    assert_eq!(kafka.await_records("out", 3)[2].json()["choices"], four["choices"]);

    kafka.produce(
        "texts",
        0,
        &records(&[json!(null), json!(3), json!(999)].map(|it| json!({"input": "a", "dimensions": it}))),
    );
    let [whole, short] = values(&kafka.await_records("vectors", 2));
    assert_eq!(short["request"], json!({"input": "a", "dimensions": 3}));
    let [whole, short] = [whole, short].map(|it| serde_json::from_value::<Vec<f64>>(it["embedding"].clone()).unwrap());
    let length = |numbers: &[f64]| numbers.iter().map(|number| number * number).sum::<f64>().sqrt();
    let scale = length(&whole) / length(&whole[..3]);
    assert!(short.len() == 3 && short.iter().zip(&whole).all(|(a, b)| (a - b * scale).abs() < 1e-4), "{short:?}");
    assert_causes(&kafka.await_records("map.dlq", 1), &[("request", "dimensions is 999")]);
}
