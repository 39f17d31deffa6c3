//! What becomes of each record, whatever the server makes of it.

use std::time::Duration;

use serde_json::json;

use super::mock::Mock;
use super::{KEY, metric, model, options, pipeline};
use crate::pipelines::streaming::{rebuilt, streams};
use crate::support::{Finished, Message, PATIENCE, eventually, fatwood};

/// Longer than a runner, a supervisor or a connection waits for anything else.
const AGES: Duration = Duration::from_secs(16);

#[test]
fn a_server_chats_completes_and_embeds_through_a_restart() {
    let mock = Mock::start();
    let manifest = [
        model("big", &mock, "name = 'shop/big-7b'"),
        model("vectors", &mock, "task = 'embed'"),
        pipeline("ask", "big", "system = 'Be brief.', max_tokens = 9"),
        pipeline("index", "vectors", "format = 'text'"),
    ];
    let mut node = options().start();
    node.apply(&manifest.concat()).success();
    node.restart();
    let mut kafka = node.real_client();
    let chat = json!({"messages": [{"role": "user", "content": "spokes für 바퀴"}], "seed": 7, "stop": "."});
    let completion = json!({"prompt": "once upon", "top_k": 4});
    kafka.produce("ask", 0, &[chat, completion].map(|body| Message::new(body.to_string()).with_key("in order")));
    kafka.produce("index", 0, &[Message::new("four")]);

    let results = Vec::from_iter(kafka.await_records("ask.out", 2).iter().map(|result| result.json()));
    assert_eq!([&results[0]["text"], &results[1]["text"]], ["SPOKES FÜR 바퀴", "ONCE UPON"]);
    assert_eq!(results[0]["usage"], json!({"prompt_tokens": 11, "completion_tokens": 7}));
    let sent = &mock.asked("spokes für 바퀴")[0];
    assert_eq!([&sent.path, &sent.authorization], ["/v1/chat/completions", &format!("Bearer {KEY}")]);
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "spokes für 바퀴"}]);
    let body = json!({
        "model": "shop/big-7b", "messages": messages, "max_tokens": 9, "temperature": 0.0, "top_p": 1.0, "seed": 7,
        "stop": ["."], "stream": true, "stream_options": {"include_usage": true},
    });
    assert_eq!((&sent.body, &results[0]["request"]["messages"]), (&body, &messages));
    let sent = &mock.asked("once upon")[0];
    assert_eq!((sent.path.as_str(), &sent.body["top_k"]), ("/v1/completions", &json!(4)));

    assert_eq!(kafka.await_records("index.out", 1)[0].json()["embedding"], json!([4.0, 0.5]));
    assert_eq!(mock.asked("four")[0].body, json!({"model": "vectors", "input": "four"}));

    let status = node.status_of("models", "big");
    assert_eq!([&status["state"], &status["task"], &status["source"]], ["running", "generate", &mock.url()]);
    assert_eq!((&status["version"], &status["replicas"][0]["device"]), (&results[0]["version"], &json!("remote")));
    assert_eq!(metric(&node, "generation_tokens_total{model=\"big\"}"), 14);
    assert!(!node.apply(&manifest.concat()).success().contains("model big"));
    node.stop();
    node.run(&["verify", "--data", "data"]).success();
}

#[test]
fn each_misdeed_of_a_server_costs_only_its_own_record() {
    let mock = Mock::start();
    let manifest = [model("big", &mock, ""), pipeline("ask", "big", "format = 'text'")];
    let node = options().manifest(&manifest.concat()).start();
    let mut kafka = node.real_client();

    let answered = [("fails twice", 3), ("too many", 5), ("overloaded", 2), ("unstreamed", 1)];
    kafka.produce("ask", 0, &answered.map(|(text, _)| Message::new(text).with_key("in order")));
    for (result, (text, attempts)) in kafka.await_records("ask.out", answered.len()).iter().zip(answered) {
        assert_eq!((&result.json()["text"], mock.asked(text).len()), (&json!(text.to_uppercase()), attempts));
    }
    let overloaded = mock.asked("overloaded");
    assert!(overloaded[1].time - overloaded[0].time >= Duration::from_secs(1));

    let dead = [
        ("too long", "too_long", "maximum context length is 8", 1),
        ("over quota", "too_long", "Request too large", 1),
        ("refused", "request", "422 Unprocessable Entity: not even for Bearer [the key]", 1),
        ("fails always", "model", "500 Internal Server Error: out of luck", 3),
        ("moved", "model", "307", 3),
        ("hangs up", "model", "the connection to the server failed", 3),
        ("garbled", "model", "not in OpenAI's format", 3),
        ("cut short", "model", "without a finish_reason", 3),
        ("breaks off", "model", "the worker died", 3),
        ("endless", "model", "larger than 8.0 MiB", 3),
    ];
    // Too few at a time to open the breaker, and an answer after them.
    for (round, cases) in (1..).zip(dead.chunks(3)) {
        kafka.produce("ask", 0, &Vec::from_iter(cases.iter().map(|(text, ..)| Message::new(text))));
        kafka.await_records("ask.dlq", dead.len().min(3 * round));
        kafka.produce("ask", 0, &[Message::new("fine")]);
        kafka.await_records("ask.out", answered.len() + round);
    }
    let letters = kafka.records("ask.dlq");
    for (text, kind, words, attempts) in dead {
        let letter = letters.iter().find(|letter| letter.text() == text).unwrap();
        assert_eq!((text, letter.header("fatwood.error.kind"), mock.asked(text).len()), (text, kind, attempts));
        assert!(letter.header("fatwood.error.message").contains(words), "{letter:?}");
    }
    assert_eq!(metric(&node, "breaker_openings_total{model=\"big\"}"), 0);

    let hasty = [
        model("hasty", &mock, "timeout = '1s'"),
        pipeline("hurry", "hasty", "format = 'text', retries = 0"),
        pipeline("insist", "hasty", "format = 'text', retries = 100"),
    ];
    eventually(PATIENCE, "a probe to be quick enough", || (node.apply(&hasty.concat()).code == Some(0)).then_some(()));
    kafka.produce("hurry", 0, &[Message::new("hold on")]);
    assert!(kafka.await_records("hurry.dlq", 1)[0].header("fatwood.error.message").contains("the model's timeout"));

    // A 429 that does not say that it is about the record.
    kafka.produce("insist", 0, &["fine", "never welcome", "fine"].map(Message::new));
    node.drained("insist");
    let [letter] = &kafka.records("insist.dlq")[..] else { panic!("not one dead letter") };
    assert_eq!((letter.text(), letter.header("fatwood.error.kind")), ("never welcome", "request"));
    assert!(letter.header("fatwood.error.message").contains("keeps asking this request to wait"), "{letter:?}");
    assert_eq!(kafka.count("insist.out"), 2);
}

#[test]
fn a_slow_request_keeps_its_slot_and_its_version_unless_it_is_cancelled() {
    let mock = Mock::start();
    let named = |name: &str| model("big", &mock, &format!("name = '{name}', concurrency = 4"));
    let node = options().manifest(&(named("old") + &pipeline("ask", "big", "format = 'text'"))).start();
    let mut kafka = node.real_client();
    let old = node.status_of("models", "big")["version"].clone();
    let await_asked = |count| {
        eventually(PATIENCE, "the requests to arrive", || Some(mock.asked("hold on")).filter(|it| it.len() >= count))
    };

    kafka.produce("ask", 0, &vec![Message::new("hold on"); 5]);
    await_asked(4);
    let is_waiting = || (metric(&node, "num_requests_waiting{model=\"big\"}") == 1).then_some(());
    eventually(PATIENCE, "the fifth request to wait for a slot", is_waiting);
    assert_eq!(mock.asked("hold on").len(), 4);
    node.run(&["pipeline", "pause", "ask"]).success();
    eventually(PATIENCE, "the requests to be cancelled", || {
        let is_idle = metric(&node, "num_requests_running{model=\"big\"}") == 0;
        (is_idle && mock.asked("hold on").len() == mock.books().hangups).then_some(())
    });

    node.apply(&pipeline("slow", "big", "format = 'text', token_output = 'slow.tokens'")).success();
    kafka.produce("slow", 0, &[Message::new("hold for ages")]);
    let began = eventually(PATIENCE, "the request to arrive", || mock.asked("hold for ages").pop()).time;
    eventually(PATIENCE, "its text so far to be streamed", || {
        let chunks = kafka.records("slow.tokens");
        let text = String::from_iter(chunks.iter().map(|chunk| chunk.json()["text"].as_str().unwrap().to_owned()));
        (text == "HOLD FOR AGES").then_some(())
    });
    node.apply(&named("new")).success();
    kafka.produce("slow", 0, &[Message::new("quick")]);
    let new = kafka.await_records("slow.out", 1)[0].json()["version"].clone();
    assert_eq!((&mock.asked("quick")[0].body["model"], new != old), (&json!("new"), true));

    eventually(PATIENCE, "ages to pass", || (began.elapsed() > AGES).then_some(()));
    mock.books().releases = true;
    node.drained("slow");
    let results = kafka.records("slow.out");
    assert_eq!(Vec::from_iter(results.iter().map(|result| result.json()["version"].clone())), [new, old]);
    assert_eq!(mock.asked("hold for ages").len(), 1);
}

#[test]
fn a_retry_after_some_text_streams_a_new_attempt() {
    let mock = Mock::start();
    let manifest = model("big", &mock, "") + &pipeline("ask", "big", "format = 'text', token_output = 'tokens'");
    let node = options().manifest(&manifest).start();
    let mut kafka = node.real_client();
    kafka.produce("ask", 0, &[Message::new("hold, then falter")]);
    let first = kafka.await_records("tokens", 1)[0].json();
    mock.books().releases = true;

    let result = kafka.await_records("ask.out", 1).remove(0);
    assert_eq!(rebuilt(&streams(&kafka.records("tokens")), &result), "HOLD, THEN FALTER");
    assert!(result.json()["attempt"].as_u64() > first["attempt"].as_u64(), "{result:?} after {first}");
    assert_eq!(mock.asked("hold, then falter").len(), 2);
}

#[test]
fn a_wrong_endpoint_is_refused_without_a_node_and_no_key_is_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let check = |manifest: &str| {
        std::fs::write(folder.path().join("m.toml"), manifest).unwrap();
        Finished::run(fatwood().current_dir(folder.path()).args(["check", "m.toml"]), b"")
    };
    let good = "[models.m]\nendpoint = 'http://127.0.0.1:8000/v1/'\n";
    assert!(check(good).success().contains("+ model m"));
    for (manifest, words) in [
        (good.replace("http://", ""), "not an address like"),
        (good.replace("//", &format!("//me:{KEY}@")), "no user, password or query"),
        (good.replace("v1/", "v1/chat/completions"), "ends in /v1"),
        (good.replace("endpoint", "source"), "has an endpoint in its place"),
        (format!("{good}source = 'shop/tiny'"), "either a source or an endpoint"),
        (format!("{good}precision = 'f32'"), "\"precision\" is for a model with a source"),
        ("models.m = { source = 'shop/tiny', timeout = '1s' }".to_owned(), "is for a model with an endpoint"),
        (format!("{good}api_key_env = '{KEY}'"), "not the key itself"),
        (format!("{good}concurrency = 0"), "from 1 to 1024"),
        (format!("{good}timeout = '0s'"), "above zero"),
        (format!("{good}task = 'classify'"), "\"generate\" or \"embed\""),
        (pipeline("p", "m", "too_long = 'truncate'") + good, "pipelines.p.too_long"),
        (pipeline("p", "m", "max_tokens = 5") + good + "task = 'embed'", "pipelines.p.max_tokens"),
        (pipeline("p", "m", "guards = [{ model = 'm', label = 'bad' }]") + good, "pipelines.p.guards"),
    ] {
        let Finished { code, stderr, .. } = check(&manifest);
        assert!(code == Some(2) && stderr.contains(words) && !stderr.contains(KEY), "{manifest}: {code:?} {stderr}");
    }
    let pulled = Finished::run(fatwood().args(["model", "pull", "http://127.0.0.1:8000/v1"]), b"");
    assert!(pulled.code == Some(1) && pulled.stderr.contains("no files to pull"), "{pulled:?}");
}

#[test]
fn a_server_is_sent_the_schema_and_an_answer_that_ignores_it_is_no_result() {
    let mock = Mock::start();
    let keys = "format = 'text', output_schema = { type = 'object', required = ['A'] }";
    let node = options().manifest(&(model("big", &mock, "concurrency = 4") + &pipeline("ask", "big", keys))).start();
    let mut kafka = node.real_client();
    kafka.produce("ask", 0, &["{\n\"a\": 1}", "{\"b\": 1}", "words", "unstreamed"].map(Message::new));

    let letters = kafka.await_records("ask.dlq", 3);
    assert!(letters.iter().all(|letter| letter.header("fatwood.error.kind") == "schema"), "{letters:?}");
    let result = kafka.await_records("ask.out", 1).remove(0);
    assert!(result.json()["json"] == json!({"A": 1}) && !result.text().contains('\n'), "{result:?}");
    let sent = json!({"name": "output", "schema": {"type": "object", "required": ["A"]}});
    assert_eq!(mock.asked("words")[0].body["response_format"], json!({"type": "json_schema", "json_schema": sent}));
}
