use std::time::Duration;

use axum::body::to_bytes;
use axum::http::{HeaderMap, HeaderName};
use axum::response::IntoResponse;
use futures::StreamExt;
use futures::channel::mpsc;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::chunks::Chunks;
use super::outlet::{self, Pipe};
use super::refusal::Refusal;
use super::{Endpoint, Heading, Order, SMALL_BYTES_MAX, completion, headers};
use crate::calls::{CallError, CallErrorKind, Event, Piece, Reply};

const MOMENT: Duration = Duration::from_millis(10);
const AGES: Duration = Duration::from_secs(600);

fn heading(endpoint: Endpoint) -> Heading {
    Heading { endpoint, id: "first".into(), created: 1, model: "m".into() }
}

fn token(text: &str) -> Value {
    json!({"token": text, "logprob": -0.5, "bytes": text.as_bytes(), "top_logprobs": []})
}

fn result(choices: &[Vec<&str>]) -> Reply {
    let choice = |words: &Vec<&str>| {
        let logprobs = Vec::from_iter(words.iter().map(|word| token(word)));
        json!({"text": words.concat(), "finish_reason": "stop", "logprobs": logprobs})
    };
    let mut value = choice(&choices[0]);
    value["choices"] = choices.iter().map(choice).collect();
    (value["model"], value["version"]) = (json!("m"), json!("v"));
    value["usage"] = json!({"prompt_tokens": 2, "completion_tokens": 3});
    Reply { id: "first".into(), value: value.to_string().into() }
}

#[test]
fn chunks_join_to_the_whole_however_the_pieces_come() {
    let mut random = StdRng::seed_from_u64(7);
    for round in 0..200 {
        let endpoint = [Endpoint::Chat, Endpoint::Completions][round % 2];
        let mut words = || {
            let count = random.random_range(0..5);
            Vec::from_iter((0..count).map(|_| ["a", " 한", "🔥\n\n", "data: "][random.random_range(0..4)]))
        };
        let choices = [words(), words(), words()];
        let (mut chunks, mut unsent) = (Chunks::new(heading(endpoint), true), choices.each_ref().map(|it| it.iter()));
        let mut events = Vec::new();
        for _ in 0..random.random_range(0..15) {
            let choice = random.random_range(0..3);
            if let Some(word) = unsent[choice].next() {
                let logprobs = vec![serde_json::from_value(token(word)).unwrap()];
                events.extend(chunks.piece(&Piece { choice, text: word.to_string(), logprobs }));
            }
        }
        let replies = [result(&choices)];
        events.extend(chunks.ending(&replies).unwrap());
        let events = String::from_utf8(events).unwrap();
        let events = events.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        let events = Vec::from_iter(events.map(|it| serde_json::from_str::<Value>(&it["data: ".len()..]).unwrap()));

        let whole: Value = serde_json::from_slice(&completion::whole(&heading(endpoint), &replies).unwrap()).unwrap();
        assert_eq!(events.last().unwrap()["usage"], whole["usage"]);
        let (text, tokens) = match endpoint {
            Endpoint::Chat => ("/delta/content", "/logprobs/content"),
            _ => ("/text", "/logprobs/text_offset"),
        };
        for (index, words) in choices.iter().enumerate() {
            let own = Vec::from_iter(events.iter().map(|it| &it["choices"][0]).filter(|it| it["index"] == index));
            assert_eq!(String::from_iter(own.iter().filter_map(|it| it.pointer(text)?.as_str())), words.concat());
            let streamed = own.iter().filter_map(|it| it.pointer(tokens)?.as_array()).flatten().cloned();
            assert_eq!(Some(&Value::from_iter(streamed)), whole["choices"][index].pointer(tokens));
            assert_eq!(own.iter().position(|it| it["finish_reason"] == "stop"), Some(own.len() - 1));
        }
        let opened = events.iter().map(|it| &it["choices"][0]).filter(|it| it["delta"]["role"] == "assistant");
        assert!(
            endpoint != Endpoint::Chat || Value::from_iter(opened.map(|it| it["index"].clone())) == json!([0, 1, 2])
        );
    }
}

#[test]
fn a_list_becomes_records_of_one_line() {
    let body = b"{\"input\": [\"a\\n\", \"b\"], \"encoding_format\": \"base64\", \"metadata\": {\r\n\"n\": 1e400}}";
    let records = [r#"{"input":"a\n","metadata":{"n": 1e400}}"#, r#"{"input":"b","metadata":{"n": 1e400}}"#];
    assert_eq!(Endpoint::Embeddings.records(body).unwrap(), records);
}

#[test]
fn a_body_that_is_wrong_or_would_swell_is_refused() {
    let nested = |depth: usize| format!(r#""input": "[[", "x": {}{}"#, "[".repeat(depth), "]".repeat(depth));
    let listed = |count: usize| format!(r#""input": {}"#, json!(vec!["a"; count]));
    let parse = |fields: &str| Order::parse(Endpoint::Embeddings, format!(r#"{{"model": "m", {fields}}}"#).as_bytes());
    assert!(parse(&nested(99)).is_ok() && parse(&listed(2048)).is_ok());
    let cases = [
        (nested(100), "nested over 100 deep"),
        (listed(0), "input: a list has 1 to 2048 texts"),
        (listed(2049), "not 2049"),
        (listed(250_000), "over 250000 values"),
        (format!(r#"{}, "user": "{}""#, listed(2000), "x".repeat(9000)), "over 16 MiB"),
        (r#""input": [[1, 2]]"#.into(), "token ids"),
        (r#""input": null"#.into(), "input: /v1/embeddings needs it"),
        (r#""input": "a", "stream": true"#.into(), "stream: only completions"),
        (r#""input": "a", "encoding_format": "int8""#.into(), "encoding_format: expected"),
        (r#""input": "a", "model": 7"#.into(), "model: expected"),
        (r#""input": "a"#.into(), "not JSON"),
    ];
    for (fields, advice) in cases {
        let error = parse(&fields).unwrap_err();
        assert!(error.message.contains(advice), "{error}");
    }
}

#[test]
fn headers_name_a_record_s_key_and_headers() {
    let read = |pairs: &[(&'static str, &str)]| {
        let pairs = pairs.iter().map(|&(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        headers::of_records(&HeaderMap::from_iter(pairs))
    };
    let given = [("fatwood-key", "k"), ("fatwood-header-tenant", "a"), ("fatwood-priority", "-3"), ("accept", "*")];
    let (key, headers) = read(&given).unwrap();
    let headers = Vec::from_iter(headers.into_iter().map(|it| [it.key, it.value.unwrap()]));
    assert_eq!(key.unwrap(), "k");
    assert_eq!(headers, [["tenant", "a"], ["fatwood.priority", "-3"]]);
    let long = "k".repeat(9000);
    for wrong in [("fatwood-priority", "high"), ("fatwood-tenant", "a"), ("fatwood-key", &long)] {
        assert_eq!(read(&[wrong]).unwrap_err().kind, CallErrorKind::Invalid);
    }
}

#[test]
fn clients_are_told_not_to_repeat_a_record_that_is_in_the_log() {
    let advice = |error: CallError| Refusal::from(error).into_response().headers()["x-should-retry"].clone();
    let unavailable = CallError::new(CallErrorKind::Unavailable, "no");
    assert_eq!(advice(unavailable.clone()), "true");
    assert_eq!(advice(CallError { id: Some("id".into()), ..unavailable.clone() }), "false");
    assert_eq!(advice(CallError { is_in_doubt: true, ..unavailable }), "false");
    assert_eq!(advice(CallError::new(CallErrorKind::Model, "no")), "false");
}

#[tokio::test]
async fn a_reader_that_stalls_is_given_up_and_sees_that_its_answer_is_cut() {
    let answer = vec![b'x'; 10 * SMALL_BYTES_MAX];
    let (pipe, body) = Pipe::open(MOMENT);
    pipe.end(&answer).await;
    let held = body.into_data_stream().map(|piece| piece.is_ok()).collect::<Vec<_>>().await;
    assert_eq!(held, [true, true, false]);

    let (pipe, body) = Pipe::open(AGES);
    let ((), read) = tokio::join!(pipe.end(&answer), to_bytes(body, usize::MAX));
    assert_eq!(read.unwrap(), answer);
}

#[tokio::test]
async fn a_stream_that_waits_is_kept_alive_until_its_client_leaves() {
    let (call, events) = mpsc::unbounded();
    let chunks = Chunks::new(heading(Endpoint::Completions), false);
    let response = outlet::begin(events.boxed(), chunks, MOMENT).await.unwrap();
    let mut body = response.into_body().into_data_stream().map(Result::unwrap);
    for _ in 0..2 {
        assert_eq!(body.next().await.unwrap(), ": waiting\n\n");
    }
    call.unbounded_send(Ok(Event::Piece(Piece { choice: 0, text: "a".into(), logprobs: Vec::new() }))).unwrap();
    while !body.next().await.unwrap().starts_with(b"data: ") {}
    assert_eq!(body.next().await.unwrap(), ": waiting\n\n");
    drop(body);
    while !call.is_closed() {
        tokio::task::yield_now().await;
    }
}
