//! The same references on the CUDA backend, through its scheduler, graphs and sampling.

use super::*;

fn on_gpu(name: &str, precision: Precision, options: EngineOptions) -> Model {
    let engine = Engine::start(&DeviceChoice::Cuda(vec![0]), options).unwrap();
    engine.load(&reference(&format!("tiny/{name}")), Some(precision)).unwrap()
}

#[tokio::test]
async fn each_decoder_architecture_generates_the_tokens_of_transformers() {
    for name in TINY_DECODERS {
        check_generation(&on_gpu(name, Precision::F32, ROOMY), &format!("tiny/{name}.json")).await;
    }
}

#[tokio::test]
async fn each_encoder_architecture_gives_the_numbers_of_transformers() {
    for name in ["bert-classifier", "distilbert-embedder"] {
        for precision in [Precision::F32, Precision::Bf16] {
            check_encoding_by(&on_gpu(name, precision, ROOMY), &format!("tiny/{name}.json")).await;
        }
    }
}

#[tokio::test]
async fn a_cross_encoder_gives_the_scores_of_transformers() {
    for precision in [Precision::F32, Precision::Bf16] {
        pairs::check(&on_gpu("bert-ranker", precision, ROOMY), "tiny/bert-ranker.json").await;
    }
}

#[tokio::test]
async fn minilm_gives_the_embeddings_of_sentence_transformers() {
    let engine = Engine::start(&DeviceChoice::Cuda(vec![0]), ROOMY).unwrap();
    check_encoding_by(&engine.load(&models::folder(models::EMBEDDER), None).unwrap(), "minilm.json").await;
}

#[tokio::test]
async fn sampled_answers_are_the_cpus_through_shared_prefixes_and_preemption() {
    /// 16 tokens, with keys and values for 2 layers of 2 heads of 32, in four bytes each.
    const PAGE_BYTES: usize = 16 * 2 * 2 * 2 * 32 * 4;
    let request = |seed: u64| {
        let mut request = greedy(Input::Completion(format!("{}{seed}", "the same start ".repeat(2))), 40);
        // Among few tokens, a draw is most unlikely to fall so near an edge that rounding moves it.
        let (top_k, top_p) = [(Some(12), None), (Some(5), None), (Some(12), Some(0.8))][seed as usize % 3];
        request.sampling = SamplingOptions { temperature: Some(0.9), top_k, top_p, seed, ..request.sampling };
        request
    };
    let requests: Vec<_> = (0..9).map(request).collect();
    let expected = generate(&load(&reference("tiny/qwen3"), Precision::F32, ROOMY), &requests).await;
    assert_ne!(expected[0].tokens, expected[3].tokens);

    let model = on_gpu("qwen3", Precision::F32, EngineOptions { kv_cache_bytes: Some(14 * PAGE_BYTES), ..ROOMY });
    assert_eq!(generate(&model, &requests).await, expected);
    let stats = model.stats();
    assert!(stats.preemptions > 0 && stats.cached_prompt_tokens > 0, "{stats:?}");
    assert_eq!((stats.kv_pages_used, stats.kv_pages_total), (0, 14));
}

#[tokio::test]
async fn adapters_give_the_answers_of_peft() {
    adapters::check_decoders(|name| on_gpu(name, Precision::F32, ROOMY)).await;
    adapters::check_encoders(|name| on_gpu(name, Precision::F32, ROOMY)).await;
}
