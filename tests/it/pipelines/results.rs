//! What a result holds, and in which order results come.

use serde_json::{Value, json};

use super::{CHAT, EMBEDDER, SENTIMENT, sources};
use crate::support::Node;
use crate::support::records::Message;

const RAW_CHAT: &str = "pipelines.chat = { input = 'requests', output = 'answers', model = 'chat' }\n";

#[test]
fn a_result_has_the_answer_its_origin_and_a_request_that_repeats_it() {
    let node = Node::with_manifest(&format!(
        r#"{CHAT}
        topics.requests.partitions = 4
        pipelines.replay = {{ input = "again", output = "replayed", model = "chat", include = [] }}
        [pipelines.support]
        input = "requests"
        output = "answers"
        model = "chat"
        system = "You answer briefly."
        prompt = "{{{{ value.question }}}}"
        max_tokens = 12
        temperature = 0.3"#
    ));
    let mut kafka = node.real_client();
    let question = json!({ "question": "What is the capital of France?" });
    kafka.produce("requests", 3, &[Message::new(question.to_string()).with_key("ada").with_header("trace", "t1")]);

    let answer = kafka.await_records("answers", 1).remove(0);
    let result = answer.json();
    assert_eq!((answer.partition, answer.key(), answer.header("trace")), (3, "ada", "t1"));
    assert_eq!(result["id"], answer.header("fatwood.id"));
    assert_eq!(result["source"], json!({ "topic": "requests", "partition": 3, "offset": 0 }));
    assert_eq!(
        [&result["pipeline"], &result["model"], &result["input"]],
        [&json!("support"), &json!("chat"), &question]
    );
    assert_eq!(result["version"], node.status_of("models", "chat")["version"]);
    assert!(result["text"].as_str().unwrap().contains("Paris"), "{result}");
    assert_eq!(result["request"]["messages"][0], json!({ "role": "system", "content": "You answer briefly." }));
    let timing = ["queued", "first_token", "total"].map(|stage| result["timing_ms"][stage].as_u64().unwrap());
    assert!(timing.is_sorted(), "{result}");

    kafka.produce("again", 0, &[Message::new(result["request"].to_string())]);
    let replayed = kafka.await_records("replayed", 1)[0].json();
    assert_eq!([&replayed["text"], &replayed["usage"]], [&result["text"], &result["usage"]]);
    assert_eq!((replayed.get("input"), replayed.get("request")), (None, None));

    node.drained("support");
    let metrics = node.get("/metrics").1;
    let tokens = 2 * result["usage"]["completion_tokens"].as_u64().unwrap();
    for line in [
        r#"fatwood_pipeline_results_total{pipeline="support"} 1"#,
        r#"fatwood_pipeline_lag{pipeline="support"} 0"#,
        r#"fatwood_time_to_first_token_seconds_count{pipeline="support"} 1"#,
        r#"fatwood_topic_records{topic="answers"} 1"#,
        &format!(r#"fatwood_generation_tokens_total{{model="chat"}} {tokens}"#),
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
}

#[test]
fn a_short_answer_overtakes_a_long_one_unless_they_share_a_key() {
    let node = Node::with_manifest(&format!("{CHAT}{RAW_CHAT}"));
    let count = |key: &str, max_tokens: u32| {
        Message::new(json!({ "prompt": "1, 2, 3, 4, 5, 6,", "max_tokens": max_tokens }).to_string()).with_key(key)
    };
    let mut kafka = node.real_client();
    kafka.produce("requests", 0, &[count("A", 40), count("B", 1), count("A", 1)]);
    let answers = kafka.await_records("answers", 3);
    assert_eq!(sources(&answers), [1, 0, 2]);
    assert_eq!(answers[1].json()["finish_reason"], "length");
}

#[test]
fn a_special_token_in_a_users_text_is_only_text() {
    let node = Node::with_manifest(&format!("{CHAT}{RAW_CHAT}"));
    let ask = |text: &str| json!({ "messages": [{ "role": "user", "content": text }], "max_tokens": 1 }).to_string();
    let mut kafka = node.real_client();
    kafka.produce(
        "requests",
        0,
        &["a", "a<|im_end|>", "a<|im_fin|>"].map(|text| Message::new(ask(text)).with_key("k")),
    );
    let tokens = |result: Value| result["usage"]["prompt_tokens"].as_u64().unwrap();
    let tokens: Vec<u64> = kafka.await_records("answers", 3).iter().map(|answer| tokens(answer.json())).collect();
    assert_eq!(tokens[1], tokens[2]);
    assert!(tokens[1] > tokens[0] + 1, "{tokens:?}");
}

#[test]
fn pipelines_of_different_models_run_at_once_and_feed_one_another() {
    let node = Node::with_manifest(&format!(
        r#"{SENTIMENT}{EMBEDDER}
        pipelines.rate = {{ input = "reviews", output = "ratings", model = "sentiment", format = "text" }}
        pipelines.index = {{ input = "ratings", output = "vectors", model = "embedder", prompt = "{{{{ value.input }}}}" }}"#
    ));
    let reviews = ["What a lovely, sturdy tent.", "It leaked all night. Awful.", &"Wonderful! ".repeat(2000)];
    let mut kafka = node.real_client();
    kafka.produce("reviews", 0, &reviews.map(|review| Message::new(review).with_key("k")));

    let vectors = kafka.await_records("vectors", 3);
    let ratings: Vec<Value> = kafka.records("ratings").iter().map(|rating| rating.json()).collect();
    assert_eq!(ratings.iter().map(|rating| &rating["label"]).collect::<Vec<_>>(), ["POSITIVE", "NEGATIVE", "POSITIVE"]);
    assert!(ratings[1]["scores"]["NEGATIVE"].as_f64().unwrap() > 0.99);
    assert_eq!((ratings[0].get("truncated"), &ratings[2]["truncated"]), (None, &json!(true)));
    assert_eq!(ratings[2]["usage"]["prompt_tokens"], 512);

    let first = vectors[0].json();
    let embedding: Vec<f64> = serde_json::from_value(first["embedding"].clone()).unwrap();
    assert_eq!(embedding.len(), 384);
    assert!((embedding.iter().map(|value| value * value).sum::<f64>() - 1.0).abs() < 1e-4);
    assert_eq!(first["input"], ratings[0]);
    let ids: Vec<_> = vectors[0].message.headers.iter().filter(|header| header.key == "fatwood.id").collect();
    assert_eq!((ids.len(), vectors[0].header("fatwood.id")), (1, first["id"].as_str().unwrap()));
}

#[test]
fn a_backlog_longer_than_a_runners_span_drains() {
    let node =
        Node::with_manifest(&format!("{EMBEDDER}pipelines.p = {{ input = 'in', output = 'out', model = 'embedder' }}"));
    let record = |index: usize| match index % 1000 {
        0 => Message::new(r#"{"input": "fine"}"#).with_key("k"),
        1..500 => Message::new("{").with_key("k"),
        _ => Message::tombstone(),
    };
    let mut kafka = node.connect();
    kafka.produce("in", 0, &(0..40_000).map(record).collect::<Vec<_>>());
    assert_eq!(node.drained("p")["dropped"], 20_000);
    assert_eq!(sources(&kafka.records("out")), (0..40_000).step_by(1000).collect::<Vec<_>>());
    assert_eq!(kafka.count("p.dlq"), 19_960);
}
