//! A pipeline's figures of the last few seconds.

use serde::{Deserialize, Serialize};

use crate::pipeline::{Durations, RECENT_SECONDS, Tally};

/// What all nodes have done for a pipeline in the last `seconds`.
#[derive(Default, Serialize, Deserialize)]
pub struct RecentWork {
    pub seconds: i64,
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
    /// Both count from when a record is read, and are `None` if the model answered none.
    pub first_token_ms: Option<Percentiles>,
    pub latency_ms: Option<Percentiles>,
}

#[derive(Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

impl From<Tally> for RecentWork {
    fn from(tally: Tally) -> RecentWork {
        let percentiles = |of: Durations| {
            Some(Percentiles { p50: of.percentile_ms(50)?, p95: of.percentile_ms(95)?, p99: of.percentile_ms(99)? })
        };
        RecentWork {
            seconds: RECENT_SECONDS,
            results: tally.results,
            dead_letters: tally.dead_letters,
            cache_hits: tally.cache_hits,
            cache_similar_hits: tally.cache_similar_hits,
            cache_misses: tally.cache_misses,
            prompt_tokens: tally.prompt_tokens,
            completion_tokens: tally.completion_tokens,
            first_token_ms: percentiles(tally.first_token),
            latency_ms: percentiles(tally.latency),
        }
    }
}
