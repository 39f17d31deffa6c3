//! Adapters that PEFT saved, against what `tests/references/record_adapters.py` recorded from PEFT.

use std::fs;

use fatwood_engine::adapter::Adapter;
use fatwood_engine::backend::CacheBudget;
use fatwood_engine::backend::cpu::Cpu;
use fatwood_engine::models::{Network, Span};
use fatwood_engine::{Logprobs, PageId, Response};

use super::*;

const DECODERS: [&str; 3] = ["llama", "qwen2", "qwen3"];

#[derive(Deserialize)]
struct Numbers {
    prompt: Prompt,
    prompt_tokens: Vec<TokenId>,
    max_tokens: u32,
    log_probability: f32,
    first_logits: Vec<f32>,
}

fn adapted(base: &Model, name: &str) -> Model {
    base.with_adapter(&reference(&format!("adapters/{name}"))).unwrap()
}

async fn answer(model: &Model, request: &Request) -> Response {
    tokio::time::timeout(PATIENCE, submit(model, request).await).await.unwrap().unwrap()
}

/// The base and its adapter are asked the same prompts at once, so they share steps and could share prefixes.
pub(super) async fn check_decoders(load: impl Fn(&str) -> Model) {
    for name in DECODERS {
        let (base, recorded) = (load(name), format!("adapters/{name}.json"));
        let (model, plain) = (adapted(&base, name), format!("tiny/{name}.json"));
        tokio::join!(check_generation(&base, &plain), check_generation(&model, &recorded));

        for case in cases::<Numbers>(&recorded) {
            let input = match case.prompt {
                Prompt::Chat(messages) => Input::Chat(messages),
                Prompt::Raw(prompt) => Input::Completion(prompt),
            };
            check_first_token(&model, &input, &case.first_logits).await;
            let found = answer(&model, &greedy(input, case.max_tokens)).await.log_probability.unwrap();
            assert!((found - case.log_probability).abs() < 1e-3, "{name}: {found} is not {}", case.log_probability);
        }
    }
}

/// A bias has the likeliest of some one-byte tokens drawn, and changes no log-probability.
async fn check_first_token(model: &Model, input: &Input, logits: &[f32]) {
    const FIRST_BIASED: u32 = 7;
    let total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
    let mut expected = Vec::from_iter(logits.iter().map(|logit| logit - total));
    let biased = FIRST_BIASED..FIRST_BIASED + 26;
    let best = biased.clone().max_by(|&a, &b| expected[a as usize].total_cmp(&expected[b as usize])).unwrap();
    let mut request = greedy(input.clone(), 1);
    request.sampling.logprobs = Some(Logprobs { top: 20 });
    request.sampling.penalties.logit_bias = biased.map(|token| (TokenId(token), 50.0)).collect();

    let output = answer(model, &request).await.output;
    let Output::Text { text, tokens, logprobs: Some(logprobs), .. } = output else { panic!("{output:?}") };
    let [entry] = &logprobs[..] else { panic!("{logprobs:?} are not one") };
    assert_eq!((&tokens[..], &entry.token, &entry.bytes[..]), (&[TokenId(best)][..], &text, text.as_bytes()));
    assert!((entry.logprob - expected[best as usize]).abs() < 1e-3, "{entry:?}");
    expected.sort_by(|a, b| b.total_cmp(a));
    let is_near =
        entry.top_logprobs.iter().zip(&expected).all(|(found, expected)| (found.logprob - expected).abs() < 1e-3);
    assert!(entry.top_logprobs.len() == 20 && is_near, "{entry:?} is not like {expected:?}");
}

pub(super) async fn check_encoders(load: impl Fn(&str) -> Model) {
    let base = load("bert-classifier");
    let (intents, pooler) = (adapted(&base, "bert-intents"), adapted(&base, "bert-pooler"));
    assert_eq!(intents.labels(), ["buy", "sell", "mend", "hire", "moan"]);
    assert_eq!(pooler.labels(), base.labels());
    tokio::join!(
        check_encoding_by(&intents, "adapters/bert-intents.json"),
        check_encoding_by(&base, "tiny/bert-classifier.json"),
        check_encoding_by(&pooler, "adapters/bert-pooler.json"),
    );
    let response = answer(&intents, &text("The tin hat.", false)).await;
    let Output::Scores(scores) = response.output else { panic!("a classifier gives scores") };
    assert_eq!(response.log_probability, scores.iter().map(|(_, score)| score.ln()).reduce(f32::max));

    let embedder = adapted(&load("distilbert-embedder"), "distilbert-embedder");
    check_encoding_by(&embedder, "adapters/distilbert-embedder.json").await;
}

fn on_cpu(name: &str) -> Model {
    load(&reference(&format!("tiny/{name}")), Precision::F32, ROOMY)
}

#[test]
fn decoders_give_the_logits_of_peft() {
    let (cpu, pages) = (Cpu::new(2).unwrap(), Vec::from_iter((0..8).map(PageId)));
    for name in DECODERS {
        let folder = reference(&format!("tiny/{name}"));
        let network = fatwood_engine::models::load(&cpu, &folder, Precision::F32, &CacheBudget::of(1 << 20));
        let Network::Decoder(mut decoder) = network.unwrap() else { panic!("{name} generates") };
        let fitted = decoder.fitter()(&Adapter::read(&reference(&format!("adapters/{name}"))).unwrap()).unwrap();
        for case in cases::<Numbers>(&format!("adapters/{name}.json")) {
            decoder.compute(&[Span { adapter: Some(&fitted), ..Span::whole(&case.prompt_tokens, &pages) }]);
            let found = decoder.logits().wait().unwrap().concat();
            assert_eq!(found.len(), case.first_logits.len());
            for (found, expected) in found.iter().zip(&case.first_logits) {
                assert!((found - expected).abs() < 2e-4, "{name}: {found} is not {expected}");
            }
        }
    }
}

#[tokio::test]
async fn decoders_give_the_tokens_and_log_probabilities_of_peft() {
    check_decoders(on_cpu).await;
}

#[tokio::test]
async fn encoders_give_the_labels_and_numbers_of_peft() {
    check_encoders(on_cpu).await;
}

#[tokio::test]
async fn new_weights_in_the_same_folder_share_no_prefix_with_the_old_which_serve_on() {
    let (base, folder) = (on_cpu("llama"), tempfile::tempdir().unwrap());
    let mut adapter = Adapter::read(&reference("adapters/llama")).unwrap();
    let request = greedy(Input::Completion("the rain in the north ".repeat(4)), 8);
    let ask = async |model: &Model| {
        let cached_before = model.stats().cached_prompt_tokens;
        let Response { output, log_probability, .. } = answer(model, &request).await;
        ((output, log_probability), model.stats().cached_prompt_tokens > cached_before)
    };

    adapter.write(folder.path()).unwrap();
    let old = base.with_adapter(folder.path()).unwrap();
    let [(plain, false), (first, false)] = [ask(&base).await, ask(&old).await] else { panic!("a prefix was shared") };
    assert_ne!(plain, first);

    adapter.loras.values_mut().for_each(|lora| lora.scale *= -1.0);
    adapter.write(folder.path()).unwrap();
    let (second, was_cached) = ask(&old.with_adapter(folder.path()).unwrap()).await;
    assert!(!was_cached && second != first);
    assert_eq!(ask(&on_cpu("llama").with_adapter(folder.path()).unwrap()).await.0, second);

    fs::write(folder.path().join("adapter_model.safetensors"), "cut").unwrap();
    assert!(base.with_adapter(folder.path()).is_err());
    assert_eq!(ask(&base).await, (plain, true));
    drop(base);
    let pending = submit(&old, &request).await;
    drop(old);
    assert_eq!(pending.await.unwrap().output, first.0);
}
