//! Answers under a schema, from a model that takes whitespace whenever it may.

use serde_json::{Value, json};

use super::*;
use crate::constraint::JsonSchema;
use crate::models::tiny::Tiny;
use crate::response::Listener;
use crate::text::fixture::END;

fn ticket() -> Value {
    let properties = json!({
        "team": {"enum": ["billing", "repairs"]},
        "code": {"type": "string", "pattern": "^[a-z]{20}$"},
        "parts": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 99}, "maxItems": 4},
    });
    json!({"type": "object", "properties": properties, "required": ["team", "code", "parts"], "additionalProperties": false})
}

fn is_ticket(json: &Value) -> bool {
    let is_part = |part: &Value| part.as_u64().is_some_and(|number| number < 100);
    json.as_object().is_some_and(|object| object.keys().eq(["team", "code", "parts"]))
        && (json["team"] == "billing" || json["team"] == "repairs")
        && json["code"].as_str().is_some_and(|code| code.len() == 20 && code.bytes().all(|it| it.is_ascii_lowercase()))
        && json["parts"].as_array().is_some_and(|parts| parts.len() <= 4 && parts.iter().all(is_part))
}

fn constrained(model: &Model, prompt: &str, schema: &Value) -> Request {
    let mut request = request(model, prompt, 200);
    request.sampling.response_format = Some(JsonSchema::new(schema).unwrap().into());
    request
}

fn ask(model: &Model, request: &Request) -> Pending {
    wait(model.reserve()).submit(model.prepare(request).unwrap())
}

fn text(pending: Pending) -> (String, Vec<TokenId>, FinishReason) {
    let Output::Text { text, tokens, finish_reason, .. } = output(pending).unwrap() else { panic!("it is text") };
    (text, tokens, finish_reason)
}

#[test]
fn an_answer_is_the_same_alone_and_through_preemption_panics_and_steps_that_run_ahead() {
    let prompts = Vec::from_iter((0..12).map(|number| format!("a prefix that takes up more than two pages {number}")));
    let calm = generator(&start(), FakeDecoder::new(64));
    let alone = Vec::from_iter(prompts.iter().map(|prompt| text(ask(&calm, &constrained(&calm, prompt, &ticket())))));
    for (text, _, finish_reason) in &alone {
        assert!(is_ticket(&serde_json::from_str(text).unwrap()) && *finish_reason == FinishReason::Stop, "{text}");
        assert!(text.starts_with("{\"team\": \"") && !text.contains("  "), "{text}");
    }

    for queues in [false, true] {
        // Two steps in mid-answer panic, through no fault of any request.
        let (engine, mut steps) = (start(), 0);
        let decoder = FakeDecoder::with_hook(24, move || {
            steps += 1;
            if [25, 50].contains(&steps) {
                panic::resume_unwind(Box::new("passing"));
            }
        });
        let model = generator(&engine, decoder.queueing(queues));
        let held = hold(&engine);
        let (free, poisoned) = (submit(&model, "free", 60), ask(&model, &constrained(&model, "!", &ticket())));
        let listen = |prompt: &String| {
            let (sender, pieces) = mpsc::channel();
            let listener: Listener = Arc::new(move |piece| sender.send(piece.text.to_owned()).unwrap());
            let prepared = model.prepare(&constrained(&model, prompt, &ticket())).unwrap();
            (wait(model.reserve()).submit_with(prepared, Some(listener)), pieces)
        };
        let asked = Vec::from_iter(prompts.iter().map(listen));
        drop(held);

        assert_eq!(
            (output(free), output(poisoned)),
            (expected("free", 60), Err(ModelError::Panicked("poison".into())))
        );
        for ((pending, pieces), alone) in asked.into_iter().zip(&alone) {
            assert_eq!(&text(pending), alone);
            assert_eq!(pieces.try_iter().collect::<String>(), alone.0);
        }
        let stats = model.stats();
        assert!(stats.preemptions > 0 && stats.cached_prompt_tokens > 0, "{stats:?}");
        assert_eq!(stats.constrained_tokens, stats.generated_tokens - 60);
    }
}

#[test]
fn whole_json_ends_the_answer_at_once_and_limits_still_cut_it() {
    let model = generator(&start(), FakeDecoder::new(64));
    let mut request = constrained(&model, "hello", &json!({"const": {"a": [1, 2]}}));
    let whole = r#"{"a": [1, 2]}"#;
    assert_eq!(text(ask(&model, &request)), (whole.into(), byte_tokens(whole), FinishReason::Stop));
    assert_eq!(model.stats().steps, whole.len() as u64);

    for (max_tokens, stop, expected, reason) in [
        (13, None, whole, FinishReason::Stop),
        (5, None, "{\"a\":", FinishReason::Length),
        (99, Some("\n"), whole, FinishReason::Stop),
        (99, Some(", 2"), "{\"a\": [1", FinishReason::Stop),
    ] {
        (request.sampling.max_tokens, request.sampling.stop) =
            (Some(max_tokens), Vec::from_iter(stop.map(String::from)));
        let (text, _, finish_reason) = text(ask(&model, &request));
        assert_eq!((text.as_str(), finish_reason), (expected, reason));
    }
}

#[test]
fn every_answer_of_a_random_model_fits_its_schema_with_either_kind_of_tokenizer() {
    const OTHER_END: TokenId = TokenId(299);
    type Check = fn(&Value) -> bool;
    let link =
        json!({"type": "array", "prefixItems": [{"type": "boolean"}, {"$ref": "#/$defs/a%20list"}], "items": false});
    let schemas: [(Value, Check); 5] = [
        (ticket(), is_ticket),
        (json!({"type": "string", "minLength": 2, "maxLength": 9}), |json| {
            json.as_str().is_some_and(|text| (2..=9).contains(&text.chars().count()))
        }),
        (json!({"enum": ["한 a", " a", null]}), |json| [json!("한 a"), json!(" a"), json!(null)].contains(json)),
        (json!({"type": "integer", "minimum": 1, "maximum": 5000}), |json| {
            json.as_u64().is_some_and(|number| (1..=5000).contains(&number))
        }),
        (json!({"$ref": "#/$defs/a%20list", "$defs": {"a list": link}}), |json| {
            let mut links = std::iter::successors(Some(json), |link| link.get(1));
            links
                .all(|link| link.as_array().is_some_and(|it| it.len() <= 2 && it.first().is_none_or(Value::is_boolean)))
        }),
    ];
    let options = crate::EngineOptions { threads: 1, kv_cache_bytes: Some(4 << 20) };
    let engine = crate::Engine::start(&crate::DeviceChoice::Cpu, options).unwrap();
    for tokenizer in [fixture::byte_tokenizer(), fixture::sentence_piece_tokenizer()] {
        let heads = crate::backend::Heads { query: 2, key_value: 1, size: 32 };
        let mut tiny = Tiny::decoder("LlamaForCausalLM", heads).with_vocabulary(333);
        tiny.files.insert("tokenizer.json", tokenizer);
        tiny.files.insert("generation_config.json", json!({"eos_token_id": [END, OTHER_END, 5000]}));
        let model = engine.load(tiny.write().unwrap().path(), None).unwrap();
        let mut last_tokens = Vec::new();
        for (schema, fits) in &schemas {
            let seeded = |seed| {
                let mut request = constrained(&model, "a", schema);
                let (top_k, top_p) = ([None, Some(40)][seed as usize % 2], [None, None, Some(0.9)][seed as usize % 3]);
                request.sampling = SamplingOptions { temperature: Some(2.0), top_k, top_p, seed, ..request.sampling };
                ask(&model, &request)
            };
            let answers = Vec::from_iter(Vec::from_iter((0..60).map(seeded)).into_iter().map(text));
            for (text, tokens, finish_reason) in &answers {
                assert!(*finish_reason == FinishReason::Stop && fits(&serde_json::from_str(text).unwrap()), "{text}");
                last_tokens.extend(tokens.last().copied());
            }
            assert!(answers.iter().any(|answer| answer.0 != answers[0].0));
            assert_eq!(text(seeded(7)), answers[7]);
        }
        assert!(last_tokens.contains(&END) && last_tokens.contains(&OTHER_END));
    }
}
