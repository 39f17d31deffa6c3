//! Filters, values, routes and guards.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{CHAT, SENTIMENT, sources};
use crate::support::models::tiny;
use crate::support::{Message, Node, Stored};

/// The input offset, the kind and the message of each, by offset.
fn causes(letters: &[Stored]) -> Vec<(usize, &str, &str)> {
    let mut causes = Vec::from_iter(letters.iter().map(|letter| {
        let offset = letter.header("__connect.errors.offset").parse().unwrap();
        (offset, letter.header("fatwood.error.kind"), letter.header("fatwood.error.message"))
    }));
    causes.sort();
    causes
}

#[test]
fn a_pipeline_without_a_model_filters_shapes_rejects_and_keeps_headers() {
    let node = Node::with_manifest(
        r#"[pipelines.tidy]
        input = "raw"
        output = "clean"
        filter = "value.lang == 'en'"
        value = "{'text': value.body | trim, 'id': value.id}"
        reject = "'password' in result.text"
        routes = [{ when = "result.text is startingwith 'URGENT'", output = "urgent" }]"#,
    );
    let request = |value: &str| {
        let message = Message::new(value).with_key("k").with_header("correlation_id", b"\xff\x00");
        message.with_header("reply_to", "a").with_header("reply_to", "b")
    };
    let values = [
        r#"{"lang": "en", "body": " hi ", "id": 123456789012345678901234567890.000000001}"#,
        r#"{"lang": "ko"}"#,
        r#"{"body": "no language"}"#,
        r#"{"lang": "en", "body": "no id"}"#,
        r#"{"lang": "en", "body": "my password", "id": 4}"#,
        r#"{"lang": "en", "body": "URGENT", "id": 5}"#,
    ];
    let mut kafka = node.real_client();
    kafka.produce("raw", 0, &values.map(request));
    let status = node.drained("tidy");
    assert_eq!((&status["dropped"], &status["model"]), (&json!(1), &Value::Null));

    let (clean, urgent, letters) = (kafka.records("clean"), kafka.records("urgent"), kafka.records("tidy.dlq"));
    assert_eq!(
        Vec::from_iter(clean.iter().chain(&urgent).map(Stored::text)),
        [r#"{"text":"hi","id":123456789012345678901234567890.000000001}"#, r#"{"text":"URGENT","id":5}"#]
    );
    let expected = [
        (2, "template", "filter: undefined value: value.lang is missing"),
        (3, "template", "value: undefined value: value.id is missing"),
        (4, "rejected", "the pipeline's reject holds for the result"),
    ];
    assert_eq!(causes(&letters), expected);
    for outcome in clean.iter().chain(&urgent).chain(&letters) {
        assert_eq!((outcome.key(), &outcome.message.headers[..3]), ("k", &request("").headers[..]));
    }
    let table = node.run(&["status"]).success();
    let row = table.lines().find(|line| line.starts_with("tidy ")).unwrap();
    assert_eq!(row.split_whitespace().skip(2).take(3).collect::<Vec<_>>(), ["raw", "-", "clean,urgent"]);

    let chat = tiny("chat", "qwen2");
    for (keys, problem) in [
        ("routes = [{ when = 'true', output = 'raw' }]", "circle"),
        ("model = 'chat', token_output = 'raw'", "circle"),
        ("model = 'chat', token_output = 'end'", "tokens need a topic of their own"),
        ("routes = [{ when = 'true', output = 'back.dlq' }]", "dead letters need a topic"),
        ("guards = [{ model = 'chta', label = 'bad' }]", "guards[0].model: no model \"chta\"; did you mean \"chat\"?"),
    ] {
        let refused = node.apply(&format!("{chat}pipelines.back = {{ input = 'urgent', output = 'end', {keys} }}"));
        assert!(refused.code == Some(2) && refused.stderr.contains(problem), "{keys}: {refused:?}");
    }
}

#[test]
fn a_classifier_routes_records_on_to_different_models() {
    let node = Node::with_manifest(&format!(
        r#"{SENTIMENT}{}{}
        pipelines.reply = {{ input = "angry", output = "replies", model = "writer", prompt = "{{{{ value.input }}}}", max_tokens = 4 }}
        pipelines.index = {{ input = "calm", output = "vectors", model = "embedder", prompt = "{{{{ value.input }}}}" }}
        [pipelines.sort]
        input = "reviews"
        output = "calm"
        model = "sentiment"
        format = "text"
        routes = [{{ when = "result.label == 'NEGATIVE'", output = "angry" }}]"#,
        tiny("writer", "qwen2"),
        tiny("embedder", "distilbert-embedder"),
    ));
    let mut kafka = node.real_client();
    let reviews = ["What a lovely tent.", "It leaked. Awful."];
    kafka.produce("reviews", 0, &reviews.map(|text| Message::new(text).with_header("correlation_id", text)));
    let [vector, reply] = ["vectors", "replies"].map(|topic| kafka.await_records(topic, 1).remove(0));
    assert_eq!([vector.header("correlation_id"), reply.header("correlation_id")], reviews);
    assert_eq!([&vector.json()["model"], &reply.json()["model"]], ["embedder", "writer"]);
    assert_eq!(reply.json()["input"]["label"], "NEGATIVE");
    assert_eq!([kafka.count("calm"), kafka.count("angry")], [1, 1]);

    let timing: BTreeMap<String, u64> = serde_json::from_value(reply.json()["timing_ms"].clone()).unwrap();
    let stages: u64 = ["prompt", "guards", "prefill", "decode"].iter().map(|&stage| timing[stage]).sum();
    assert!(timing.contains_key("backlog") && stages <= timing["total"], "{timing:?}");
}

#[test]
fn guards_read_all_of_an_input_and_an_output() {
    let guard =
        |side| format!("guards = [{{ model = 'sentiment', label = 'NEGATIVE', above = 0.9, check = ['{side}'] }}]");
    let node = Node::with_manifest(&format!(
        "{SENTIMENT}{CHAT}
        pipelines.door = {{ input = 'posts', output = 'shown', {} }}
        pipelines.exit = {{ input = 'posts', output = 'quoted', value = 'value.text', {} }}
        pipelines.polite = {{ input = 'openings', output = 'polite', model = 'chat', max_tokens = 1, {} }}
        pipelines.chat = {{ input = 'openings', output = 'said', model = 'chat', max_tokens = 12, token_output = 'tokens', {} }}",
        guard("input"),
        guard("output"),
        guard("input"),
        guard("output"),
    ));
    // The praise alone is more than the classifier reads at once.
    let praise = "Wonderful! ".repeat(280);
    let rant = format!("{praise}{}", "It is awful and I hate it. ".repeat(45));
    let escaped = String::from_iter("awful, terrible".chars().map(|it| format!("\\u{:04x}", u32::from(it))));
    let mut kafka = node.real_client();
    kafka.produce("posts", 0, &[&praise, &rant, &escaped].map(|text| Message::new(format!(r#"{{"text": "{text}"}}"#))));
    let openings = ["I love it, it is wonderful. ", "I hate it, it is awful. "];
    kafka.produce(
        "openings",
        0,
        &openings.map(|it| Message::new(json!({ "prompt": it.repeat(4).trim() }).to_string())),
    );

    for (pipeline, output, side, rejected) in [
        ("door", "shown", "input", &[1, 2][..]),
        ("exit", "quoted", "output", &[1, 2]),
        ("polite", "polite", "input", &[1]),
        ("chat", "said", "output", &[1]),
    ] {
        node.drained(pipeline);
        let letters = kafka.records(&format!("{pipeline}.dlq"));
        let (causes, start) = (causes(&letters), format!("the guard \"sentiment\" gave the {side} \"NEGATIVE\" at "));
        assert!(
            causes.iter().all(|(_, kind, message)| *kind == "rejected" && message.starts_with(&start)),
            "{causes:?}"
        );
        assert_eq!(Vec::from_iter(causes.iter().map(|cause| cause.0)), rejected, "{pipeline}");
        assert_eq!(kafka.count(output), 1, "{pipeline}");
    }

    let result = kafka.records("said")[0].json();
    let mut chunks = Vec::from_iter(kafka.records("tokens").iter().map(Stored::json));
    chunks.sort_by_key(|chunk| chunk["id"] != result["id"]);
    let chunks = Vec::from_iter(chunks.iter().map(|it| json!([it["index"], it["text"], it["done"], it["error"]])));
    assert_eq!(chunks, [json!([0, result["text"], true, null]), json!([0, "", true, "rejected"])]);
}

#[test]
fn a_guard_needs_a_classifier_with_its_label_and_does_not_move_the_limit_of_a_prompt() {
    let models = tiny("sorter", "bert-classifier") + &tiny("embedder", "distilbert-embedder");
    let manifest = |model: &str, label: &str| {
        let keys = "input = 'in', output = 'out', model = 'sorter', format = 'text', too_long = 'dead_letter'";
        let guard = format!("{{ model = '{model}', label = '{label}', above = 0.999999, check = ['input'] }}");
        format!("{models}pipelines.p = {{ {keys}, guards = [{guard}] }}")
    };
    let node = Node::with_manifest(&manifest("sorter", "sales"));
    let mut kafka = node.real_client();
    // Two of the model's 48 tokens are its own.
    kafka.produce("in", 0, &[45, 46, 47].map(|words| Message::new("a ".repeat(words)).with_key("k")));
    node.drained("p");
    let tokens = kafka.records("out").into_iter().map(|result| result.json()["usage"]["prompt_tokens"].clone());
    assert_eq!(Vec::from_iter(tokens), [47, 48]);
    assert!(matches!(causes(&kafka.records("p.dlq"))[..], [(2, "too_long", _)]));

    for (model, label, problem) in [
        ("embedder", "sales", "guards[0].model: a guard needs a model that classifies"),
        ("sorter", "Sales", "guards[0].label: \"sorter\" has no label \"Sales\"; did you mean \"sales\"?"),
    ] {
        let refused = node.apply(&manifest(model, label));
        assert!(refused.code == Some(2) && refused.stderr.contains(problem), "{refused:?}");
    }
}

#[test]
fn a_key_keeps_its_order_across_routes_and_editing_them_loses_and_doubles_nothing() {
    let manifest = |round: usize| {
        let route = |rest| format!("{{ when = 'value.n % 3 == {rest}', output = 'side-{}' }}", (round + rest) % 3);
        let keys = "input = 'in', output = 'out', model = 'writer', prompt = '{{ value.text }}', max_tokens = 6";
        format!("{}pipelines.p = {{ {keys}, routes = [{}, {}] }}", tiny("writer", "qwen2"), route(0), route(1))
    };
    let record = |n: usize| {
        Message::new(json!({ "n": n, "text": "a ".repeat(n % 11) }).to_string()).with_key(format!("k{}", n % 20))
    };
    let mut node = Node::with_manifest(&manifest(0));
    let mut kafka = node.real_client();
    for round in 0..3 {
        kafka.produce("in", 0, &Vec::from_iter((200 * round..200 * (round + 1)).map(record)));
        kafka.await_records("out", 66 * round + 2);
        node.apply(&manifest(round + 1)).success();
    }
    node.kill();
    node.restart();
    node.drained("p");

    // An outcome is stamped as it is sent, which is after its key's last one has committed.
    let (mut stored, mut sent_ms) = (node.connect(), BTreeMap::new());
    for topic in ["out", "side-0", "side-1", "side-2"] {
        let stamps = stored.batches(topic).into_iter().flat_map(|(_, batch)| batch.records());
        for (source, stamped) in sources(&kafka.records(topic)).into_iter().zip(stamps) {
            assert_eq!(topic == "out", source % 3 == 2);
            assert_eq!(sent_ms.insert(source, stamped.unwrap().timestamp), None, "{source} is doubled");
        }
    }
    assert_eq!(Vec::from_iter(sent_ms.keys().copied()), Vec::from_iter(0..600));
    assert!((20..600).all(|source| sent_ms[&(source - 20)] <= sent_ms[&source]));
}
