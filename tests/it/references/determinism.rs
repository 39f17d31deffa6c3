//! An answer depends on its request alone.

use super::*;

fn sampled(seed: u64) -> Request {
    let sampling =
        SamplingOptions { max_tokens: Some(16), temperature: Some(1.2), top_p: Some(0.95), seed, ..Default::default() };
    Request { input: user("Make up a long story about a bicycle."), sampling, truncate: false }
}

async fn check_seeded(precision: Precision) {
    let folder = models::folder(models::CHAT);
    let model = load(&folder, precision, EngineOptions { threads: 1, ..ROOMY });
    let alone = generate(&model, &[sampled(7)]).await.remove(0);
    assert_eq!((alone.tokens.len(), model.stats().cached_prompt_tokens), (16, 0));

    assert_eq!(generate(&model, &[sampled(7)]).await[0], alone, "with a warm prefix cache");
    assert_eq!(model.stats().cached_prompt_tokens, 32);

    // The first neighbour takes most of a step, so the prompts after it are split into chunks.
    let model = load(&folder, precision, EngineOptions { threads: 3, ..ROOMY });
    let long = greedy(Input::Completion(" wheel".repeat(490)), 4);
    let batch = generate(&model, &[long, sampled(7), greedy(user("Hello"), 9), sampled(8), sampled(7)]).await;
    assert_eq!([&batch[1], &batch[4]], [&alone; 2], "in a batch, on three threads");
    assert_ne!(batch[3], alone, "with another seed");
}

#[tokio::test]
async fn a_seeded_request_gives_the_same_tokens_wherever_it_runs_in_f32() {
    check_seeded(Precision::F32).await;
}

#[tokio::test]
async fn a_seeded_request_gives_the_same_tokens_wherever_it_runs_in_bf16() {
    check_seeded(Precision::Bf16).await;
}

#[tokio::test]
async fn a_text_has_the_same_embedding_alone_and_beside_long_ones() {
    for precision in [Precision::F32, Precision::Bf16] {
        let model = load(&models::folder(models::EMBEDDER), precision, ROOMY);
        let (short, long) = (text("Where is my parcel?", false), text(&"wheel ".repeat(198), false));
        let alone = run(&model, std::slice::from_ref(&short)).await.remove(0).unwrap();
        // The first text may start a step by itself. The others arrive while it runs, and share the next.
        assert_eq!(run(&model, &[long.clone(), long.clone(), short, long]).await.remove(2), Ok(alone));
    }
}
