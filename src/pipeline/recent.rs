//! What a pipeline has done in the last few seconds, in a form that adds up over nodes. It reads no clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const RECENT_SECONDS: i64 = 10;
/// So the middle of a bucket is within 5% of all that is in it.
const BUCKETS_PER_DOUBLING: f64 = 8.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub results: u64,
    pub dead_letters: u64,
    #[serde(default)]
    pub cache_hits: u64,
    #[serde(default)]
    pub cache_similar_hits: u64,
    #[serde(default)]
    pub cache_misses: u64,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub first_token: Durations,
    pub latency: Durations,
}

/// How many fell into each bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Durations(BTreeMap<u16, u64>);

/// A tally for each recent second in which something happened, oldest first.
#[derive(Default)]
pub struct Recent(VecDeque<(i64, Tally)>);

impl Recent {
    pub fn at(&mut self, now_ms: i64) -> &mut Tally {
        let now = now_ms / 1000;
        if self.0.back().is_none_or(|&(second, _)| second != now) {
            self.0.retain(|&(second, _)| (now - RECENT_SECONDS..now).contains(&second));
            self.0.push_back((now, Tally::default()));
        }
        &mut self.0.back_mut().expect("the current second is there").1
    }

    /// Of the last whole seconds, so that readings [`RECENT_SECONDS`] apart count everything once.
    pub fn total(&self, now_ms: i64) -> Tally {
        let now = now_ms / 1000;
        self.0.iter().filter(|(second, _)| (now - RECENT_SECONDS..now).contains(second)).map(|(_, tally)| tally).sum()
    }
}

impl<'a> std::iter::Sum<&'a Tally> for Tally {
    fn sum<I: Iterator<Item = &'a Tally>>(tallies: I) -> Tally {
        let mut sum = Tally::default();
        for tally in tallies {
            sum.results += tally.results;
            sum.dead_letters += tally.dead_letters;
            sum.cache_hits += tally.cache_hits;
            sum.cache_similar_hits += tally.cache_similar_hits;
            sum.cache_misses += tally.cache_misses;
            sum.prompt_tokens += tally.prompt_tokens;
            sum.completion_tokens += tally.completion_tokens;
            sum.first_token.merge(&tally.first_token);
            sum.latency.merge(&tally.latency);
        }
        sum
    }
}

impl Durations {
    pub fn add(&mut self, duration: Duration) {
        let bucket = (duration.as_micros().max(1) as f64).log2() * BUCKETS_PER_DOUBLING;
        *self.0.entry(bucket as u16).or_default() += 1;
    }

    /// In milliseconds, what `percent` of them do not exceed. `None` if there are none.
    pub fn percentile_ms(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.0.values().sum::<u64>() * percent).div_ceil(100), 0);
        let (&bucket, _) = self.0.iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(((f64::from(bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2().round() / 1000.0)
    }

    fn merge(&mut self, other: &Durations) {
        other.0.iter().for_each(|(&bucket, count)| *self.0.entry(bucket).or_default() += count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_ten_seconds_apart_count_everything_once() {
        let (mut recent, mut readings) = (Recent::default(), Vec::new());
        for now_ms in (1_000_000..=1_030_250).step_by(250) {
            recent.at(now_ms).results += 1;
            if now_ms % 10_000 == 250 {
                readings.push(recent.total(now_ms).results);
            }
        }
        assert_eq!(readings, [0, 40, 40, 40]);
        assert_eq!(recent.0.len(), 11);
        assert_eq!(recent.total(1_041_000), Tally::default());
    }

    #[test]
    fn percentiles_over_two_nodes_are_within_five_percent() {
        let mut nodes = [Tally::default(), Tally::default()];
        (1..=1000).for_each(|ms| nodes[usize::from(ms > 100)].latency.add(Duration::from_millis(ms)));
        let all: Tally = nodes.iter().sum();
        for (percent, exact) in [(50, 500.0), (95, 950.0), (99, 990.0)] {
            let found = all.latency.percentile_ms(percent).unwrap();
            assert!((found / exact - 1.0).abs() < 0.05, "p{percent} is {found}");
        }
        assert_eq!(all.first_token.percentile_ms(50), None);
    }
}
