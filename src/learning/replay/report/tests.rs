use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// A replay's result, from what each side has beside the usual fields.
fn result(id: usize, original: Value, replayed: Value) -> Value {
    let whole = |model: &str, ms: usize, mut own: Value| {
        let usual = json!({"id": format!("{model}-{id:02}"), "model": model, "version": "1",
            "usage": {"prompt_tokens": 3, "completion_tokens": ms}, "timing_ms": {"prefill": ms, "decode": id, "total": 9999}});
        own.as_object_mut().unwrap().extend(usual.as_object().cloned().unwrap());
        own
    };
    let mut result = whole("new", 2, replayed);
    result["original"] = whole("old", 1, original);
    result
}

fn report(results: &[Value], corrections: &[(&str, &str)]) -> Report {
    let corrections = corrections.iter().map(|&(id, text)| (id.to_owned(), text.to_owned())).collect();
    let mut tally = Tally::default();
    results.iter().for_each(|it| tally.add(Pair::read(it.to_string().as_bytes(), &corrections).unwrap()));
    tally.report()
}

#[test]
fn texts_are_compared_with_each_other_their_corrections_and_by_the_judge() {
    let verdict = |original: f32, replayed: f32| json!({"original": original, "replayed": replayed});
    let asked =
        json!({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "é".repeat(600)}]});
    let results = [
        result(0, json!({"text": "Yes.", "cached": true}), json!({"text": "Yes.", "verdict": verdict(0.5, 0.5)})),
        result(1, json!({"text": "red bike"}), json!({"text": "Blue  bike", "verdict": verdict(0.25, 1.0)})),
        result(2, json!({"text": "no"}), json!({"text": "never", "request": asked})),
    ];
    let report = report(&results, &[("old-01", "blue bike"), ("old-09", "unrelated")]);
    assert_eq!((report.task, report.compared, report.agreed), (Some(Task::Generate), 3, 1));
    assert_eq!((report.similarity, report.corrected, report.judged), (Some(0.5), 1, 2));
    let figures = |it: &Side| (it.corrections_matched, it.corrections_similarity, it.judge_wins, it.judge_score);
    assert_eq!(figures(&report.original), (0, Some(0.5), 0, Some(0.375)));
    assert_eq!(figures(&report.replayed), (1, Some(1.0), 1, Some(0.75)));
    assert_eq!(report.original.latency_ms, Some(Percentiles { p50: 2, p95: 3, p99: 3 }), "the cache is not the model");
    assert_eq!((report.replayed.prompt_tokens, report.replayed.completion_tokens), (9, 6));
    let [worst, next] = &report.examples[..] else { panic!("{report:?}") };
    assert_eq!((&*worst.id, worst.question.clone()), ("old-02", Some("é".repeat(500) + "…")));
    assert_eq!(next.correction.as_deref(), Some("blue bike"));
}

#[test]
fn classifiers_agree_by_label_and_embedders_by_direction_or_by_neighbour() {
    let scored = |a: f32| json!({"label": if a > 0.5 { "a" } else { "b" }, "scores": {"a": a, "b": 1.0 - a}});
    let labels =
        report(&[result(0, scored(0.75), scored(1.0)), result(1, scored(0.75), scored(0.0))], &[("old-01", "B")]);
    assert_eq!((labels.task, labels.agreed, labels.similarity), (Some(Task::Classify), 1, Some(0.5)));
    assert_eq!((labels.replayed.corrections_matched, labels.original.corrections_similarity), (1, Some(0.25)));

    let points = [[1.0, 0.0], [1.0, 0.1], [0.0, 1.0], [0.1, 1.0]];
    let embedded = |turn: fn([f32; 2]) -> Vec<f32>| {
        let pair = |(id, &point)| result(id, json!({"embedding": point}), json!({"embedding": turn(point)}));
        let report = report(&Vec::from_iter(points.iter().enumerate().map(pair)), &[]);
        (report.agreed, report.similarity, report.neighbours.unwrap().agreed)
    };
    assert_eq!(embedded(|[x, y]| vec![x, y]), (4, Some(1.0), 4));
    assert_eq!(embedded(|[x, y]| vec![-y, x]), (0, Some(0.0), 4));
    assert_eq!(embedded(|[x, y]| vec![x, y, 0.0]), (0, None, 4));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn the_examples_are_the_least_alike_in_whatever_order_they_are_read(
        texts in prop::collection::vec(["[ab ]{0,6}", "[ab ]{0,6}"], 0..30),
    ) {
        let pair = |(id, [a, b]): (usize, &[String; 2])| result(id, json!({"text": a}), json!({"text": b}));
        let mut results = Vec::from_iter(texts.iter().enumerate().map(pair));
        let forwards = report(&results, &[]).examples;
        results.reverse();
        prop_assert_eq!(&forwards, &report(&results, &[]).examples);
        let mut least = Vec::from_iter(texts.iter().filter(|[a, b]| a != b).map(|[a, b]| likeness::of_texts(a, b)));
        least.sort_by(f64::total_cmp);
        least.truncate(10);
        prop_assert_eq!(Vec::from_iter(forwards.iter().filter_map(|it| it.similarity)), least);
    }
}
