//! On a server that says what each test dictates.

use super::*;
use crate::learning::feedback::post;
use crate::pipelines::SENTIMENT;
use crate::remote::mock::{Mock, dictation};
use crate::support::Node;

fn call(index: usize, id: &str, name: &str, arguments: &str) -> Value {
    json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn calling(arguments: &str) -> Value {
    json!({"delta": {"tool_calls": [call(0, "c", "weather", arguments)]}, "finish_reason": "tool_calls"})
}

fn start(mock: &Mock, more: &str, keys: &str) -> Node {
    let pipeline = format!("pipelines.p = {{ input = 'in', output = 'out', model = 'big', {keys} }}");
    Node::with_manifest(&format!("{more}models.big.endpoint = '{}'\n{pipeline}", mock.url()))
}

#[test]
fn a_server_is_passed_every_field_and_its_pieces_are_put_together() {
    let mock = Mock::start();
    let node = start(&mock, "", "feedback = 'feedback'");
    let mut kafka = node.real_client();
    let scored = json!({"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": [
        {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]},
    ]});
    let pieces = dictation(&[
        json!({"index": 1, "delta": {"content": "Hi"}, "logprobs": {"content": [scored]}}),
        json!({"index": 0, "delta": {"tool_calls": [call(0, "a", "weather", "{\"city\"")]}}),
        json!({"index": 0, "delta": {"tool_calls": [{"index": 0, "function": {"arguments": ": \"Rome\"}"}}]}}),
        json!({"index": 1, "delta": {}, "finish_reason": "length"}),
        json!({"index": 0, "delta": {"tool_calls": [call(1, "b", "weather", "")]}, "finish_reason": "stop"}),
    ]);
    let fields = json!({
        "tools": [weather()], "tool_choice": "auto", "n": 2, "logprobs": true, "top_logprobs": 1,
        "frequency_penalty": 0.5, "presence_penalty": -1.0, "logit_bias": {"50256": -100.0},
    });
    let earlier = json!({"id": "z", "type": "function", "function": {"name": "weather", "arguments": "{}"}});
    let mut rich = fields.clone();
    rich["messages"] = json!([
        {"role": "user", "content": "And here?", "name": "ada"},
        {"role": "assistant", "content": "", "tool_calls": [earlier]},
        {"role": "tool", "content": pieces, "tool_call_id": "z"},
    ]);
    let listed = json!({"tokens": ["Hi"], "token_logprobs": [-0.5], "top_logprobs": [{"Ho": -2.0, "Hi": -0.5}]});
    let completion = dictation(&[json!({"text": "Hi", "logprobs": listed, "finish_reason": "stop"})]);
    let named = json!({"type": "function", "function": {"name": "weather"}});
    let bodies = [
        rich.clone(),
        json!({"prompt": completion, "logprobs": 1}),
        chat("deaf", json!({"tools": [weather()], "tool_choice": named, "parallel_tool_calls": false})),
        chat("once", json!({"n": 2})),
        chat("sure", json!({"logprobs": true})),
        chat(&dictation(&[calling("{}")]), json!({"tools": [weather()], "tool_choice": "none"})),
    ];
    kafka.produce("in", 0, &records(&bodies));

    let [both, completed] = values(&kafka.await_records("out", 2));
    let sent = &mock.asked(&pieces)[0].body;
    for (field, value) in rich.as_object().unwrap() {
        assert_eq!([&sent[field], &both["request"][field]], [value; 2], "{field}");
    }
    let made =
        |id, arguments| json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}});
    let calls = json!([made("a", "{\"city\": \"Rome\"}"), made("b", "{}")]);
    let choices = json!([
        {"text": "", "finish_reason": "tool_calls", "tool_calls": calls, "logprobs": []},
        {"text": "Hi", "finish_reason": "length", "logprobs": [scored]},
    ]);
    assert_eq!([&both["choices"], &both["tool_calls"]], [&choices, &calls]);
    assert_eq!([&mock.asked(&completion)[0].body["logprobs"], &completed["logprobs"]], [&json!(1), &json!([scored])]);

    let ignored = ["ignored tool_choice", "ignored n", "ignored logprobs", "a function that it may not"];
    assert_causes(&kafka.await_records("p.dlq", 4), &ignored.map(|words| ("request", words)));
    let sent = &mock.asked("deaf")[0].body;
    assert_eq!([&sent["tool_choice"], &sent["parallel_tool_calls"]], [&named, &json!(false)]);

    // A row without its tools and calls would teach the model to say nothing.
    post(&node, json!([{"id": both["id"], "score": 1}, {"id": completed["id"], "score": 1}]));
    let rows = node.run(&["export", "p", "--format", "sft"]).success();
    assert_eq!(serde_json::from_str::<Value>(&rows).unwrap(), json!({"prompt": completion, "completion": "Hi"}));
    assert!(node.run(&["export", "p", "--format", "jsonl"]).success().contains(&calls.to_string()));
}

#[test]
fn guards_read_arguments_descriptions_and_every_choice() {
    let mock = Mock::start();
    let guard =
        |side| format!("guards = [{{ model = 'sentiment', label = 'NEGATIVE', above = 0.9, check = ['{side}'] }}]");
    let door = format!("pipelines.door = {{ input = 'asks', output = 'let-in', model = 'big', {} }}\n", guard("input"));
    let node = start(&mock, &format!("{SENTIMENT}{door}"), &guard("output"));
    let mut kafka = node.real_client();
    let (praise, rant) =
        ("I love it, wonderful!", "It is awful and terrible, I hate it. The worst rubbish ever. ".repeat(3));
    let escaped = |text: &str| String::from_iter(text.chars().map(|letter| format!("\\u{:04x}", u32::from(letter))));
    let arguments = |text: &str| format!(r#"{{"note": "{}"}}"#, escaped(text));

    let said = |index: usize, text: &str| json!({"index": index, "delta": {"content": text}, "finish_reason": "stop"});
    let calls = |text: &str| chat(&dictation(&[calling(&arguments(text))]), json!({"tools": [weather()]}));
    let chooses = |text: &str| chat(&dictation(&[said(0, praise), said(1, text)]), json!({"n": 2}));
    kafka.produce("in", 0, &records(&[calls(praise), calls(&rant), chooses(praise), chooses(&rant)]));

    let describes = |text: &str| chat(praise, json!({"tools": [{"function": {"name": "f", "description": text}}]}));
    let recalls = |text: &str| {
        let history = json!({"role": "assistant", "tool_calls": [call(0, "c", "f", &arguments(text))]});
        json!({"messages": [history, {"role": "user", "content": praise}]})
    };
    kafka.produce("asks", 0, &records(&[describes(praise), describes(&rant), recalls(praise), recalls(&rant)]));

    for (pipeline, side) in [("p", "output"), ("door", "input")] {
        node.drained(pipeline);
        let letters = kafka.records(&format!("{pipeline}.dlq"));
        assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.header("__connect.errors.offset"))), ["1", "3"]);
        assert_causes(&letters, &[("rejected", side); 2]);
    }
}
