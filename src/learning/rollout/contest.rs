//! A candidate against the live version, on the scores of their results.
//!
//! A key stays with one version, and its scores are alike for reasons of their own. So each key is one sample: the first
//! of its results to be scored, with the newest feedback on that.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fatwood_storage::batch::Record;

use super::betting::Duel;
use crate::cluster::catalog::VariantId;
use crate::record::{Judged, Postmark};

/// Later keys are left out, since a test that forgot its first samples would not be valid.
const KEYS_MAX: usize = 200_000;

/// A piece of feedback, as far as it matters here. Ids and keys are hashed.
#[derive(Clone, Copy, Debug)]
pub struct Grade {
    pub variant: VariantId,
    pub result: u64,
    /// The result's own if it has no key.
    pub key: u64,
    pub answered_ms: i64,
    pub postmark: Postmark,
    pub score: Option<f64>,
}

#[derive(Clone)]
pub struct Contest {
    live: VariantId,
    pub candidate: VariantId,
    /// Results from before then do not count.
    pub since_ms: i64,
    samples: Vec<Grade>,
    /// The place of each key's sample.
    places: HashMap<u64, usize>,
    duel: Duel,
    /// How many samples the duel has had.
    fought: usize,
}

impl Grade {
    /// A correction without a score says that the answer was wrong, unless it only repeats it.
    pub fn of(record: Record) -> Option<Grade> {
        let Judged { id, key, variant, time_ms, feedback, score, correction, text, label, .. } = Judged::read(&record)?;
        let hash = |text: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
        let answer = text.or(label);
        let confirms = |correction: String| answer.as_deref().map(str::trim) == Some(correction.trim());
        let score = score.or(correction.map(confirms).map(f64::from)).filter(|score| (0.0..=1.0).contains(score));
        let (result, key) = (hash(&id), hash(key.as_ref().unwrap_or(&id)));
        Some(Grade { variant: variant?, result, key, answered_ms: time_ms, postmark: feedback, score })
    }

    #[cfg(test)]
    pub fn example(variant: u32, result: u64, key: u64, time_ms: i64, score: Option<f64>) -> Grade {
        let postmark = Postmark { time_ms, partition: 0, offset: 0 };
        Grade { variant: VariantId(variant), result, key, answered_ms: time_ms, postmark, score }
    }
}

impl Contest {
    pub fn new(live: VariantId, candidate: VariantId, since_ms: i64) -> Contest {
        let (samples, places, duel) = Default::default();
        Contest { live, candidate, since_ms, samples, places, duel, fought: 0 }
    }

    pub fn add(&mut self, grades: &[Grade]) {
        for grade in grades {
            if grade.answered_ms >= self.since_ms && [self.live, self.candidate].contains(&grade.variant) {
                self.note(*grade);
            }
        }
        for sample in &self.samples[self.fought..] {
            sample.score.into_iter().for_each(|score| self.duel.add(sample.variant == self.candidate, score));
        }
        self.fought = self.samples.len();
    }

    pub fn duel(&self) -> &Duel {
        &self.duel
    }

    /// One for each key.
    pub fn scores(&self, variant: VariantId) -> Vec<f64> {
        self.samples.iter().filter(|sample| sample.variant == variant).filter_map(|sample| sample.score).collect()
    }

    fn note(&mut self, grade: Grade) {
        match self.places.entry(grade.key) {
            Entry::Vacant(_) if grade.score.is_none() || self.samples.len() == KEYS_MAX => {}
            Entry::Vacant(vacancy) => {
                vacancy.insert(self.samples.len());
                self.samples.push(grade);
            }
            Entry::Occupied(place) => {
                let known = &mut self.samples[*place.get()];
                if (known.result == grade.result || known.score.is_none()) && known.postmark < grade.postmark {
                    // The bets are made again, as if it had been so from the start.
                    if known.score != grade.score && *place.get() < self.fought {
                        (self.duel, self.fought) = (Duel::default(), 0);
                    }
                    *known = grade;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::learning::rollout::betting::RISK;

    fn contest() -> Contest {
        Contest::new(VariantId(1), VariantId(2), 100)
    }

    /// Forty results, each with a key of its own, of which the candidate's score `score` and the others 0.
    fn grades(time_ms: i64, score: f64) -> Vec<Grade> {
        (0..40).map(|id| Grade::example(1 + id as u32 % 2, id, id, time_ms, Some(score * (id % 2) as f64))).collect()
    }

    #[test]
    fn only_the_newest_feedback_on_results_since_it_began_counts() {
        let mut contest = contest();
        let mut wins_after = |grades: &[Grade]| {
            contest.add(grades);
            contest.duel().evidence() * RISK >= 1.0
        };
        let rounds = [(99, 1.0), (101, 1.0), (103, 0.0), (102, 1.0), (104, 1.0)];
        assert_eq!(
            rounds.map(|(time_ms, score)| wins_after(&grades(time_ms, score))),
            [false, true, false, false, true]
        );
        assert_eq!(contest.scores(VariantId(2)), [1.0; 20]);
    }

    #[test]
    fn keys_that_always_praise_or_always_blame_promote_no_equal_variant() {
        let promotes = |&seed: &u64| {
            let (mut random, mut contest) = (StdRng::seed_from_u64(seed), contest());
            let keys =
                Vec::from_iter((0..30).map(|_| (random.random_range(1..=2), f64::from(random.random_bool(0.5)))));
            (0..500).any(|result| {
                let key = random.random_range(0..keys.len());
                contest.add(&[Grade::example(keys[key].0, result, key as u64, 100 + result as i64, Some(keys[key].1))]);
                contest.duel().evidence() * RISK >= 1.0
            })
        };
        assert!((0..200).filter(promotes).count() <= 10);
    }
}
