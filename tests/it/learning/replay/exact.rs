//! The same model gives every answer again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{assert_each_once, replay};
use crate::pipelines::CHAT;
use crate::support::models::tiny;
use crate::support::{Message, Node, Stored};

fn chat(content: &str, mut fields: Value) -> Message {
    fields["messages"] = json!([{"role": "user", "content": content}]);
    Message::new(fields.to_string())
}

fn schema() -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "pick", "schema": {"enum": ["red", "green", "blue", 1, 2]}}})
}

/// Goes by what the pipeline wrote, and not by the replay's copy of that.
#[track_caller]
fn assert_reproduced(originals: &[Stored], replayed: &[Stored]) {
    assert_each_once(originals, replayed);
    let originals = Vec::from_iter(originals.iter().map(|it| (it.json(), &it.message.key)));
    for record in replayed {
        let again = record.json();
        let (first, key) = originals.iter().find(|(it, _)| it["id"] == again["original"]["id"]).unwrap();
        assert_eq!(record.message.key, **key);
        for field in "text finish_reason json label scores embedding truncated usage input request version".split(' ') {
            assert_eq!(again[field], first[field], "{field} of {again}");
        }
        for field in ["text", "label", "embedding", "model", "version", "usage", "timing_ms"] {
            assert_eq!(again["original"][field], first[field], "{field} of {again}");
        }
    }
}

#[test]
fn every_kind_of_request_is_reproduced_through_a_kill_and_nothing_else_is_taken() {
    let models = [tiny("writer", "qwen2"), tiny("sorter", "bert-classifier"), tiny("mapper", "distilbert-embedder")];
    let manifest = models.concat()
        + r#"
        topics.asks.partitions = 2
        pipelines.sort = { input = "texts", output = "answers", model = "sorter", format = "text" }
        pipelines.map = { input = "texts", output = "vectors", model = "mapper", format = "text" }
        [pipelines.write]
        input = "asks"
        output = "answers"
        model = "writer"
        temperature = 1.3
        max_tokens = 12
        too_long = "truncate"
        routes = [{ when = "result.finish_reason == 'stop'", output = "stopped" }]"#;
    let mut node = Node::start();
    node.apply(&manifest).success();
    let ask = |n: usize| match n % 5 {
        0 => chat(&format!("Why {n}?"), json!({"top_k": 40, "top_p": 0.9})).with_header("fatwood.priority", "5"),
        1 => chat("Pick one.", json!({"response_format": schema()})),
        2 => chat(&format!("Say {n}."), json!({"stop": Vec::from_iter('a'..='p')})).with_key("k"),
        3 => chat(&format!("{n} ").repeat(200), json!({})),
        _ => Message::new(json!({"prompt": format!("{n},"), "seed": u64::MAX - n as u64}).to_string()),
    };
    let mut kafka = node.connect();
    (0..2).for_each(|half| _ = kafka.produce("asks", half, &Vec::from_iter((0..50).map(ask))));
    let texts = ["The tin hat.", "A red pot", "Ten rats", &"a lot ".repeat(100)];
    kafka.produce("texts", 0, &texts.map(Message::new));
    kafka.produce("answers", 0, &[Message::tombstone().with_key("k"), Message::new("{}")]);
    ["write", "sort", "map"].iter().for_each(|pipeline| _ = node.drained(pipeline));

    let results = [kafka.records("answers"), kafka.records("stopped"), kafka.records("vectors")].concat();
    let of = |pipeline: &str| {
        let is_own = |it: &&Stored| it.message.value.is_some() && it.json()["pipeline"] == pipeline;
        Vec::from_iter(results.iter().filter(is_own).cloned())
    };
    let written = Vec::from_iter(of("write").iter().map(Stored::json));
    assert_eq!(written.len(), 100);
    assert!(BTreeSet::from_iter(written.iter().map(|it| it["text"].to_string())).len() > 50, "it samples");
    assert!(written.iter().any(|it| it["truncated"] == true) && written.iter().any(|it| !it["json"].is_null()));
    assert!(written.iter().any(|it| it["finish_reason"] == "stop" && it["request"]["stop"][0] == "a"));

    // What a result holds decides, and not what its pipeline would ask now.
    node.apply(&manifest.replace("too_long = \"truncate\"", "system = 'Be odd.'").replace("1.3", "0.2")).success();
    assert_eq!(replay(&node, "write --model writer --detach")["total"], 106);
    kafka.await_records("write.replay-1", 1);
    node.kill();
    node.restart();
    let mut kafka = node.connect();
    for (words, pipeline, task) in
        [("write --follow 1", "write", "generate"), ("sort", "sort", "classify"), ("map", "map", "embed")]
    {
        let (report, count) = (&replay(&node, words)["report"], of(pipeline).len());
        let figures = ["task", "compared", "agreed", "similarity", "failed", "examples"].map(|name| &report[name]);
        assert_eq!(json!(figures), json!([task, count, count, 1.0, 0, []]));
        assert_reproduced(&of(pipeline), &kafka.records(&format!("{pipeline}.replay-1")));
    }
    assert_eq!(node.status()["pipelines"].as_array().unwrap().len(), 3, "the aides are gone");
}

#[test]
fn a_real_model_gives_its_sampled_texts_again() {
    let pipeline = "pipelines.p = { input = 'in', output = 'out', model = 'chat', temperature = 0.9, max_tokens = 10 }";
    let node = Node::with_manifest(&format!("{CHAT}{pipeline}"));
    let asks = [
        chat("Name a bird.", json!({})),
        chat("Name a bird.", json!({"temperature": 1.5})),
        chat("Count to ten.", json!({"stop": [" two", "3"]})),
        chat("Pick a colour.", json!({"response_format": schema()})),
    ];
    let mut kafka = node.connect();
    // One at a time, whereas the replay has them in one batch.
    for (earlier, ask) in asks.into_iter().enumerate() {
        kafka.produce("in", 0, &[ask]);
        kafka.await_records("out", earlier + 1);
    }
    assert_eq!(replay(&node, "p --model chat")["report"]["agreed"], 4);
    assert_reproduced(&kafka.records("out"), &kafka.records("p.replay-1"));
}
