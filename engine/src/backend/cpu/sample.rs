//! Picks the next token from a row of logits: temperature, then top-k, then top-p.
//!
//! A row has tens of thousands of entries and is read once per generated token, so the passes over it are written
//! for the compiler to vectorise, and only the few likeliest entries are ever sorted.

use crate::backend::Draw;
use crate::types::TokenId;

/// How many tokens top-p looks at first. It looks at eight times as many whenever they fall short.
const NUCLEUS_FIRST_GUESS: usize = 64;
const LANES: usize = 16;
const BLOCK: usize = 32 * LANES;

/// Buffers of at most a vocabulary's length, which one row after another uses.
#[derive(Default)]
pub struct Scratch {
    weights: Vec<f32>,
    candidates: Vec<Candidate>,
}

#[derive(Clone, Copy)]
struct Candidate {
    token: TokenId,
    weight: f32,
}

pub fn sample(logits: &[f32], draw: Draw, scratch: &mut Scratch) -> Option<TokenId> {
    let (best, peak) = argmax(logits)?;
    if draw.temperature == 0.0 {
        return Some(best);
    }
    let Scratch { weights, candidates } = scratch;
    let scale = std::f32::consts::LOG2_E / draw.temperature;
    weights.clear();
    weights.extend(logits.iter().map(|logit| exp2((logit - peak) * scale)));

    let fraction = f64::from(draw.point) / 2_f64.powi(32);
    let drawn = if draw.top_k == 0 && draw.top_p >= 1.0 {
        covering(all_candidates(weights), fraction * sum(weights))
    } else {
        let mass = shortlist(weights, draw, candidates);
        candidates.sort_unstable_by_key(|candidate| candidate.token);
        covering(candidates.iter().copied(), fraction * mass)
    };
    // Rounding can leave the point a hair past the last candidate.
    drawn.or(Some(best))
}

/// Leaves in `candidates` the tokens that top-k and top-p allow, and returns their total weight.
fn shortlist(weights: &[f32], draw: Draw, candidates: &mut Vec<Candidate>) -> f64 {
    let wanted = if draw.top_k > 0 {
        heaviest(weights, draw.top_k as usize, candidates);
        f64::from(draw.top_p) * mass(candidates)
    } else {
        let wanted = f64::from(draw.top_p) * sum(weights);
        let mut count = NUCLEUS_FIRST_GUESS;
        heaviest(weights, count, candidates);
        while candidates.len() == count && mass(candidates) < wanted {
            count *= 8;
            heaviest(weights, count, candidates);
        }
        wanted
    };
    let mut kept = 0.0;
    candidates.retain(|candidate| {
        let needed = kept < wanted;
        if needed {
            kept += f64::from(candidate.weight);
        }
        needed
    });
    kept
}

/// The first of the largest logits, unless it is infinite or any logit is NaN.
fn argmax(logits: &[f32]) -> Option<(TokenId, f32)> {
    if logits.iter().fold(false, |found, logit| found | logit.is_nan()) {
        return None;
    }
    let blocks = logits.chunks(BLOCK).map(maximum).enumerate();
    let (block, peak) = blocks.reduce(|best, next| if next.1 > best.1 { next } else { best })?;
    let index = block * BLOCK + logits[block * BLOCK..].iter().position(|&logit| logit == peak)?;
    peak.is_finite().then_some((TokenId(index as u32), peak))
}

fn maximum(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    fold_lanes(values, f32::NEG_INFINITY, larger).into_iter().fold(f32::NEG_INFINITY, larger)
}

fn sum(values: &[f32]) -> f64 {
    values.chunks(BLOCK).flat_map(|block| fold_lanes(block, 0.0, |a, b| a + b)).map(f64::from).sum()
}

/// Folds every `LANES`th value together. The lanes are independent, which is what lets this vectorise.
fn fold_lanes(values: &[f32], identity: f32, combine: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let (rows, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    lanes[..rest.len()].copy_from_slice(rest);
    rows.iter().fold(lanes, |lanes, row| std::array::from_fn(|lane| combine(lanes[lane], row[lane])))
}

/// 2^x for x ≤ 0, to six digits, and 0 below 2^-100. Unlike the C library's it vectorises, and gives the same bits
/// on every machine.
fn exp2(x: f32) -> f32 {
    /// Adding this rounds to a whole number, which is then found in the low bits.
    const ROUND: f32 = (3 << 22) as f32;
    let rounded = x + ROUND;
    let whole = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    let y = (x - (rounded - ROUND)) * std::f32::consts::LN_2;
    let taylor = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let fraction = taylor.into_iter().fold(0.0, |sum, coefficient| sum * y + coefficient);
    if x < -100.0 { 0.0 } else { whole * fraction }
}

fn all_candidates(weights: &[f32]) -> impl Iterator<Item = Candidate> {
    weights.iter().zip(0..).map(|(&weight, id)| Candidate { token: TokenId(id), weight })
}

/// Leaves in `kept` the `count` heaviest tokens that have any weight, heaviest first, with ties going to the lower id.
fn heaviest(weights: &[f32], count: usize, kept: &mut Vec<Candidate>) {
    let order = |a: &Candidate, b: &Candidate| b.weight.total_cmp(&a.weight).then(a.token.cmp(&b.token));
    let mut floor = 0.0;
    kept.clear();
    for candidate in all_candidates(weights) {
        if candidate.weight > floor {
            kept.push(candidate);
            if kept.len() / 2 == count {
                floor = kept.select_nth_unstable_by(count - 1, order).1.weight;
                kept.truncate(count);
            }
        }
    }
    kept.sort_unstable_by(order);
    kept.truncate(count);
}

fn mass(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(candidate.weight)).sum()
}

/// The candidate that covers `point` when their weights are laid end to end.
fn covering(mut candidates: impl Iterator<Item = Candidate>, mut point: f64) -> Option<TokenId> {
    candidates.find_map(|candidate| {
        point -= f64::from(candidate.weight);
        (point < 0.0).then_some(candidate.token)
    })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn draw(temperature: f32, top_k: u32, top_p: f32) -> Draw {
        Draw { temperature, top_k, top_p, point: 0 }
    }

    #[test]
    fn greedy_takes_the_first_of_the_largest_wherever_it_is() {
        for index in [0, 15, 511, 512, 1040, 1042] {
            let mut logits = vec![f32::NEG_INFINITY; 1043];
            logits[index] = -3.0;
            logits[1042] = -3.0;
            assert_eq!(sample(&logits, Draw::GREEDY, &mut Scratch::default()), Some(TokenId(index as u32)));
        }
    }

    #[test]
    fn logits_that_are_not_numbers_fail() {
        for logits in [[1.0, f32::NAN], [1.0, f32::INFINITY], [f32::NEG_INFINITY; 2]] {
            assert_eq!(sample(&logits, draw(1.0, 0, 1.0), &mut Scratch::default()), None);
        }
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_settings_say() {
        const DRAWS: u32 = 1 << 12;
        let logits = [0.1_f32, 0.4, 0.0, 0.2, 0.3].map(f32::ln);
        for (settings, expected) in [
            (draw(1.0, 0, 1.0), [1.0, 4.0, 0.0, 2.0, 3.0]),
            (draw(0.5, 0, 1.0), [1.0, 16.0, 0.0, 4.0, 9.0]),
            (draw(1.0, 2, 1.0), [0.0, 4.0, 0.0, 0.0, 3.0]),
            (draw(1.0, u32::MAX, 1.0), [1.0, 4.0, 0.0, 2.0, 3.0]),
            (draw(1.0, 0, 0.75), [0.0, 4.0, 0.0, 2.0, 3.0]),
            (draw(1.0, 3, 0.75), [0.0, 4.0, 0.0, 0.0, 3.0]),
            (draw(1.0, 0, 1e-9), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ] {
            let (mut shares, mut scratch) = ([0.0; 5], Scratch::default());
            for point in (0..DRAWS).map(|step| step << 20) {
                let token = sample(&logits, Draw { point, ..settings }, &mut scratch).unwrap();
                shares[token.0 as usize] += 1.0 / f64::from(DRAWS);
            }
            let total: f64 = expected.iter().sum();
            for (share, weight) in shares.iter().zip(expected) {
                let tolerance = if weight == 0.0 { 0.0 } else { 0.001 };
                assert!((share - weight / total).abs() <= tolerance, "{shares:?} is not like {expected:?}");
            }
        }
    }

    #[test]
    fn the_shortlist_is_the_head_of_a_full_sort() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let weights: Vec<f32> = (0..5000).map(|_| f32::from(random.random_range(1..200_u8))).collect();
        let mut sorted: Vec<Candidate> = all_candidates(&weights).collect();
        sorted.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        let nucleus = (1..).find(|&count| mass(&sorted[..count]) >= 0.5 * mass(&sorted)).unwrap();

        for (settings, count) in [(draw(1.0, 1, 1.0), 1), (draw(1.0, 40, 1.0), 40), (draw(1.0, 0, 0.5), nucleus)] {
            let mut kept = Vec::new();
            assert_eq!(shortlist(&weights, settings, &mut kept), mass(&sorted[..count]));
            assert!(kept.iter().map(|kept| kept.token).eq(sorted[..count].iter().map(|kept| kept.token)));
        }
    }

    #[test]
    fn exp2_has_six_digits() {
        for x in (0..10_000_i16).map(|step| f32::from(step) * -0.01) {
            assert!((exp2(x) / x.exp2() - 1.0).abs() < 1e-6, "2^{x}");
        }
        assert_eq!(exp2(f32::NEG_INFINITY), 0.0);
    }
}
