//! Cross-encoders, which read a query and a passage together.

use super::*;

#[derive(Deserialize)]
struct PairCase {
    query: String,
    passage: String,
    prompt_tokens: Vec<TokenId>,
    truncated: bool,
    logit: f32,
}

pub async fn check(model: &Model, name: &str) {
    assert!(model.is_cross_encoder());
    let (cases, mut pending) = (cases::<PairCase>(name), Vec::new());
    for case in &cases {
        let prepared = model.prepare_pair(&case.query, &case.passage).unwrap();
        assert_eq!((prepared.tokens(), prepared.truncated()), (&case.prompt_tokens[..], case.truncated));
        pending.push(model.reserve().await.submit(prepared));
    }
    for (case, pending) in cases.iter().zip(pending) {
        let output = tokio::time::timeout(PATIENCE, pending).await.unwrap().unwrap().output;
        let Output::Scores(scores) = output else { panic!("expected a score, got {output:?}") };
        // Most scores are so near 0 or 1 that they would pass for one another.
        let logit = (scores[0].1 / (1.0 - scores[0].1)).ln();
        let tolerance = if model.precision() == Precision::F32 { 5e-3 } else { 0.15 };
        assert!((logit - case.logit).abs() < tolerance, "{logit} is not {} for {:?}", case.logit, case.query);
    }
}

#[tokio::test]
async fn cross_encoders_give_the_scores_of_transformers() {
    for precision in [Precision::F32, Precision::Bf16] {
        check(&load(&reference("tiny/bert-ranker"), precision, ROOMY), "tiny/bert-ranker.json").await;
        check(&load(&models::folder(models::RANKER), precision, ROOMY), "ms-marco.json").await;
    }
}

#[test]
fn a_pair_is_text_however_it_is_spelt_and_only_a_classifier_takes_one() {
    const SEPARATOR: TokenId = TokenId(3);
    let ranker = load(&reference("tiny/bert-ranker"), Precision::F32, ROOMY);
    let prepared = ranker.prepare_pair("a [SEP] b", &"[SEP]".repeat(1 << 20)).unwrap();
    let separators = prepared.tokens().iter().filter(|&&token| token == SEPARATOR).count();
    assert_eq!((separators, prepared.prompt_tokens(), prepared.truncated()), (2, 48, true));

    let embedder = load(&reference("tiny/distilbert-embedder"), Precision::F32, ROOMY);
    assert_eq!((embedder.is_cross_encoder(), embedder.text_tokens_max()), (false, 30));
    let refusal = embedder.prepare_pair("a", "b").unwrap_err().to_string();
    assert_eq!(refusal, "the model's task is embed, so it cannot take a pair of texts");
}
