//! The engine, through its public API, against what `tests/references/generate.py` recorded from `transformers` and
//! sentence-transformers.

mod adapters;
mod determinism;
#[cfg(feature = "cuda")]
mod gpu;
mod limits;
mod pairs;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fatwood_engine::{
    DeviceChoice, Engine, EngineOptions, FinishReason, Input, Message, Model, ModelError, Output, Pending, Precision,
    Request, Role, SamplingOptions, TokenId,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::support::{PATIENCE, models};

const ROOMY: EngineOptions = EngineOptions { threads: 2, kv_cache_bytes: Some(512 << 20) };

const TINY_DECODERS: [&str; 5] = ["llama", "llama3", "mistral", "qwen2", "qwen3"];

/// Shared by the tests that do not depend on what else the model is doing.
static CHAT: LazyLock<Model> = LazyLock::new(|| load(&models::folder(models::CHAT), Precision::F32, ROOMY));

#[derive(Deserialize)]
struct GenerationCase {
    prompt: Prompt,
    max_tokens: u32,
    prompt_tokens: Vec<TokenId>,
    tokens: Vec<TokenId>,
    text: String,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Prompt {
    Chat(Vec<Message>),
    Raw(String),
}

#[derive(Deserialize)]
struct EncodingCase {
    text: String,
    prompt_tokens: Vec<TokenId>,
    truncated: bool,
    values: Vec<f32>,
    #[serde(default)]
    labels: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Generated {
    text: String,
    tokens: Vec<TokenId>,
    finish_reason: FinishReason,
}

pub fn reference(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/references").join(name)
}

fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let cases: Vec<T> = serde_json::from_slice(&std::fs::read(reference(name)).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

fn load(folder: &Path, precision: Precision, options: EngineOptions) -> Model {
    Engine::start(&DeviceChoice::Cpu, options).unwrap().load(folder, Some(precision)).unwrap()
}

fn user(content: &str) -> Input {
    Input::Chat(vec![Message::new(Role::User, content)])
}

fn greedy(input: Input, max_tokens: u32) -> Request {
    Request { input, sampling: SamplingOptions { max_tokens: Some(max_tokens), ..Default::default() }, truncate: false }
}

fn text(text: &str, truncate: bool) -> Request {
    Request { input: Input::Text(text.into()), sampling: SamplingOptions::default(), truncate }
}

async fn submit(model: &Model, request: &Request) -> Pending {
    model.reserve().await.submit(model.prepare(request).unwrap())
}

/// Submits all the requests before it waits for any, so that they share steps.
async fn run(model: &Model, requests: &[Request]) -> Vec<Result<Output, ModelError>> {
    let prepared: Vec<_> = requests.iter().map(|request| model.prepare(request).unwrap()).collect();
    let mut pending = Vec::new();
    for prepared in prepared {
        pending.push(model.reserve().await.submit(prepared));
    }
    let responses = tokio::time::timeout(PATIENCE, futures::future::join_all(pending)).await.unwrap();
    responses.into_iter().map(|response| response.map(|response| response.output)).collect()
}

async fn generate(model: &Model, requests: &[Request]) -> Vec<Generated> {
    let generated = |output| match output {
        Ok(Output::Text { text, tokens, finish_reason, .. }) => Generated { text, tokens, finish_reason },
        other => panic!("expected text, got {other:?}"),
    };
    run(model, requests).await.into_iter().map(generated).collect()
}

async fn check_generation(model: &Model, name: &str) {
    let cases: Vec<GenerationCase> = cases(name);
    let request = |case: &GenerationCase| match case.prompt.clone() {
        Prompt::Chat(messages) => greedy(Input::Chat(messages), case.max_tokens),
        Prompt::Raw(prompt) => greedy(Input::Completion(prompt), case.max_tokens),
    };
    let requests: Vec<_> = cases.iter().map(request).collect();
    for ((case, request), generated) in cases.iter().zip(&requests).zip(generate(model, &requests).await) {
        assert_eq!(model.prepare(request).unwrap().tokens(), case.prompt_tokens, "{request:?}");
        let ended_early = case.tokens.len() < case.max_tokens as usize;
        let finish_reason = if ended_early { FinishReason::Stop } else { FinishReason::Length };
        assert_eq!(generated, Generated { text: case.text.clone(), tokens: case.tokens.clone(), finish_reason });
    }
}

async fn check_encoding(folder: &Path, name: &str) {
    for precision in [Precision::F32, Precision::Bf16] {
        check_encoding_by(&load(folder, precision, ROOMY), name).await;
    }
}

async fn check_encoding_by(model: &Model, name: &str) {
    let (precision, cases) = (model.precision(), cases::<EncodingCase>(name));
    let requests: Vec<_> = cases.iter().map(|case| text(&case.text, true)).collect();
    for ((case, request), output) in cases.iter().zip(&requests).zip(run(model, &requests).await) {
        let prepared = model.prepare(request).unwrap();
        assert_eq!((prepared.tokens(), prepared.truncated()), (&case.prompt_tokens[..], case.truncated), "{request:?}");
        let (labels, values): (Vec<String>, Vec<f32>) = match output {
            Ok(Output::Scores(scores)) => scores.into_iter().unzip(),
            Ok(Output::Embedding(values)) => (Vec::new(), values),
            other => panic!("expected numbers, got {other:?}"),
        };
        assert_eq!((&labels, values.len()), (&case.labels, case.values.len()));
        // The rounding of bf16 grows with the numbers, and not every embedder normalises them.
        let length = case.values.iter().map(|value| value * value).sum::<f32>().sqrt();
        let tolerance = if precision == Precision::F32 { 1e-3 } else { 2e-2 * length };
        for (value, expected) in values.iter().zip(&case.values) {
            assert!(
                (value - expected).abs() < tolerance,
                "{value} is not {expected} in {precision} for {:?}",
                case.text
            );
        }
    }
}

#[tokio::test]
async fn smollm2_generates_the_tokens_of_transformers() {
    check_generation(&CHAT, "smollm2.json").await;
}

#[tokio::test]
async fn each_decoder_architecture_generates_the_tokens_of_transformers() {
    for name in TINY_DECODERS {
        let model = load(&reference(&format!("tiny/{name}")), Precision::F32, ROOMY);
        check_generation(&model, &format!("tiny/{name}.json")).await;
    }
}

#[tokio::test]
async fn sst2_gives_the_scores_of_transformers() {
    check_encoding(&models::folder(models::SENTIMENT), "sst2.json").await;
}

#[tokio::test]
async fn a_bert_classifier_gives_the_scores_of_transformers() {
    check_encoding(&reference("tiny/bert-classifier"), "tiny/bert-classifier.json").await;
}

#[tokio::test]
async fn minilm_gives_the_embeddings_of_sentence_transformers() {
    check_encoding(&models::folder(models::EMBEDDER), "minilm.json").await;
}

#[tokio::test]
async fn a_distilbert_embedder_gives_the_embeddings_of_sentence_transformers() {
    check_encoding(&reference("tiny/distilbert-embedder"), "tiny/distilbert-embedder.json").await;
}
