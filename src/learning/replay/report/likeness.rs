//! How alike two answers are. Each measure is 1 for equal ones.

use std::collections::{BTreeMap, HashMap};

use super::Neighbours;

/// The share of their words that two texts have in common, in any order and case.
pub fn of_texts(a: &str, b: &str) -> f64 {
    let mut balance = HashMap::<String, i64>::new();
    let mut total = 0;
    for (text, sign) in [(a, 1), (b, -1)] {
        for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            *balance.entry(word.to_lowercase()).or_default() += sign;
            total += 1;
        }
    }
    let unmatched: i64 = balance.values().map(|count| count.abs()).sum();
    if total == 0 { f64::from(a == b) } else { 1.0 - unmatched as f64 / f64::from(total) }
}

/// Whether they differ in nothing but case and spacing.
pub fn matches(a: &str, b: &str) -> bool {
    a.split_whitespace().map(str::to_lowercase).eq(b.split_whitespace().map(str::to_lowercase))
}

/// The share of their scores that two classifiers give to the same labels.
pub fn of_scores(a: &BTreeMap<String, f32>, b: &BTreeMap<String, f32>) -> f64 {
    let sum = |scores: &BTreeMap<String, f32>| scores.values().map(|score| f64::from(score.abs())).sum::<f64>();
    let shared = a.iter().filter_map(|(label, score)| Some(f64::from(score.min(*b.get(label)?).max(0.0))));
    if a == b { 1.0 } else { shared.sum::<f64>() / sum(a).max(sum(b)).max(f64::MIN_POSITIVE) }
}

/// The cosine. `None` if they have different lengths.
pub fn of_embeddings(a: &[f32], b: &[f32]) -> Option<f64> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
    let cosine = || dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE);
    (a.len() == b.len()).then(|| if a == b { 1.0 } else { cosine() })
}

/// Two embedders have spaces of their own, so what can be compared is which texts each puts together.
pub fn neighbours(sample: &[[Vec<f32>; 2]]) -> Option<Neighbours> {
    let nearest = |own: usize, side: usize| {
        let others = (0..sample.len()).filter(|&other| other != own);
        let near = others.filter_map(|other| Some((of_embeddings(&sample[own][side], &sample[other][side])?, other)));
        near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
    };
    let agreed = (0..sample.len()).filter(|&own| nearest(own, 0) == nearest(own, 1)).count() as u64;
    (sample.len() > 2).then_some(Neighbours { sampled: sample.len() as u64, agreed })
}
