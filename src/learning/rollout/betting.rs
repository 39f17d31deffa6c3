//! Tests and intervals that stay valid however often they are looked at, for values from 0 to 1.
//!
//! A gambler stakes a part of their wealth on each value being above some mean, at odds that are fair if that is the true
//! mean. If it is, or the true one is lower, the chance that the wealth *ever* grows `1 / risk` times is at most `risk`
//! (Ville's inequality). The best stake depends on the unknown gain, so the wealth is spread over several.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Of a wrong promotion, and that one end of an interval is ever wrong.
pub const RISK: f64 = 0.05;
const STAKES: [f64; 5] = [0.9, 0.55, 0.3, 0.15, 0.05];
/// An end of an interval is found to a thousandth.
const HALVINGS: usize = 10;
/// A round takes this part of the scores that wait, so that it uses all of the commoner version's as a rule, and yet
/// leaves some for the next rounds if they have come in a heap.
const DRAIN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub samples: usize,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

/// For each stake, the logarithm of what it has made of 1.
#[derive(Clone, Default)]
struct Wealth([f64; STAKES.len()]);

/// Bets on a candidate's scores being above the live version's. Each round sets some of one against some of the other,
/// chosen by their order alone. So it needs no knowledge of the shares, and what changes with time affects both alike.
#[derive(Clone, Default)]
pub struct Duel {
    /// The live version's, and the candidate's. One is empty.
    waiting: [VecDeque<f64>; 2],
    /// From 0 for the candidate's worst loss to 1 for its best win.
    rounds: Vec<f64>,
    wealth: Wealth,
}

impl Wealth {
    fn bet(&mut self, value: f64, mean: f64) {
        for (log, stake) in self.0.iter_mut().zip(STAKES) {
            *log += (stake * (value / mean - 1.0)).ln_1p();
        }
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|log| log.exp()).sum::<f64>() / STAKES.len() as f64
    }
}

impl Duel {
    pub fn add(&mut self, is_candidate: bool, score: f64) {
        self.waiting[usize::from(is_candidate)].push_back(score);
        if self.waiting.iter().all(|scores| !scores.is_empty()) {
            let [live, candidate] = self.waiting.each_mut().map(|scores| {
                let count = scores.len().div_ceil(DRAIN);
                scores.drain(..count).sum::<f64>() / count as f64
            });
            let round = 0.5 + (candidate - live) / 2.0;
            self.rounds.push(round);
            self.wealth.bet(round, 0.5);
        }
    }

    /// The candidate has won once this reaches `1 / risk`.
    pub fn evidence(&self) -> f64 {
        self.wealth.total()
    }

    /// For the candidate's mean score less the live version's. It lies above 0 when the candidate has won.
    pub fn gain(&self, risk: f64) -> Option<Interval> {
        let Interval { samples, mean, low, high } = Interval::of(&self.rounds, risk)?;
        let [mean, low, high] = [mean, low, high].map(|round| 2.0 * round - 1.0);
        Some(Interval { samples, mean, low, high })
    }
}

impl Interval {
    /// The means against which no gambler has got rich. `risk` is for each end.
    pub fn of(values: &[f64], risk: f64) -> Option<Interval> {
        let low = |mirror: fn(f64) -> f64| {
            let (mut refuted, mut possible) = (0.0_f64, 1.0);
            for _ in 0..HALVINGS {
                let (mean, mut wealth) = (refuted.midpoint(possible), Wealth::default());
                values.iter().for_each(|&value| wealth.bet(mirror(value), mean));
                *if wealth.total() * risk >= 1.0 { &mut refuted } else { &mut possible } = mean;
            }
            refuted
        };
        let (samples, mean) = (values.len(), values.iter().sum::<f64>() / values.len() as f64);
        (samples > 0).then(|| Interval { samples, mean, low: low(|value| value), high: 1.0 - low(|value| 1.0 - value) })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const SAMPLES_MAX: usize = 3000;

    /// For each experiment that promotes, after how many samples. It looks after every one. Scores are 0 or 1.
    fn promotions(experiments: u64, share: f64, live: f64, candidate: f64) -> Vec<usize> {
        let run = |seed| {
            let (mut random, mut duel) = (StdRng::seed_from_u64(seed), Duel::default());
            (1..=SAMPLES_MAX).find(|_| {
                let is_candidate = random.random_bool(share);
                duel.add(is_candidate, f64::from(random.random_bool(if is_candidate { candidate } else { live })));
                duel.evidence() * RISK >= 1.0
            })
        };
        let mut samples = Vec::from_iter((0..experiments).filter_map(run));
        samples.sort_unstable();
        let median = samples.get(experiments as usize / 2);
        println!(
            "{live} against {candidate} at a share of {share}: {} of {experiments}, median {median:?}",
            samples.len()
        );
        samples
    }

    #[test]
    fn of_a_thousand_experiments_between_equal_variants_at_most_fifty_promote() {
        assert!(promotions(1000, 0.5, 0.5, 0.5).len() <= 50);
    }

    #[test]
    fn so_it_is_for_a_canary() {
        assert!(promotions(1000, 0.1, 0.8, 0.8).len() <= 50);
    }

    #[test]
    fn a_gain_of_ten_points_is_found_in_most() {
        assert!(promotions(1000, 0.5, 0.5, 0.6).len() >= 950);
        assert!(promotions(1000, 0.1, 0.7, 0.8).len() > 500);
    }

    #[test]
    fn a_sure_winner_takes_a_few_dozen_samples_and_a_loser_never_wins() {
        assert!(promotions(1000, 0.5, 0.0, 1.0)[990] <= 36);
        assert!(promotions(1000, 0.1, 0.0, 1.0)[500] <= 72);
        assert!(promotions(100, 0.5, 0.6, 0.3).is_empty());
    }

    #[test]
    fn scores_that_come_in_two_heaps_still_make_rounds() {
        let mut duel = Duel::default();
        (0..24).for_each(|place| duel.add(place >= 12, f64::from(place >= 12)));
        let gain = duel.gain(RISK).unwrap();
        assert!(duel.evidence() * RISK >= 1.0 && gain.low > 0.0 && (gain.mean, gain.high) == (1.0, 1.0), "{gain:?}");
    }

    #[test]
    fn intervals_hold_the_mean_and_narrow() {
        let mut random = StdRng::seed_from_u64(1);
        let mut interval =
            |count| Interval::of(&Vec::from_iter((0..count).map(|_| 0.6 * random.random::<f64>())), RISK);
        let misses = (0..100).filter_map(|_| interval(100)).filter(|it| !(it.low..it.high).contains(&0.3)).count();
        let narrow = interval(5000).unwrap();
        assert!(misses <= 10 && narrow.high - narrow.low < 0.03, "{misses} {narrow:?}");
        assert_eq!(interval(0), None);
    }
}
