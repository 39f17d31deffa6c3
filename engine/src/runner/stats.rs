//! What a model reports about itself.

use std::ops::Add;
use std::time::Duration;

/// A model's load now, and its totals since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelStats {
    pub running: u64,
    pub waiting: u64,
    /// Pages that running requests hold. Those that only cache a prefix do not count.
    pub kv_pages_used: u64,
    pub kv_pages_total: u64,
    pub steps: u64,
    pub prompt_tokens: u64,
    /// The part of `prompt_tokens` that was found in the prefix cache.
    pub cached_prompt_tokens: u64,
    pub generated_tokens: u64,
    /// The part of `generated_tokens` that was drawn under a schema.
    pub constrained_tokens: u64,
    /// How long it took to work out which tokens their schemas allowed.
    pub mask_time: Duration,
    pub preemptions: u64,
    pub batch_sizes: BatchSizes,
}

/// A histogram of how many requests each step has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchSizes {
    /// At `i`, the steps that ran at most 2^i requests and more than half that. The last also has all larger ones.
    pub steps: [u64; 13],
    /// The sum of all steps' sizes.
    pub requests: u64,
}

impl ModelStats {
    pub(super) fn count_step(&mut self, requests: usize) {
        let BatchSizes { steps, requests: sum } = &mut self.batch_sizes;
        steps[(requests.next_power_of_two().ilog2() as usize).min(steps.len() - 1)] += 1;
        *sum += requests as u64;
        self.steps += 1;
    }
}

impl Add for ModelStats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            running: self.running + other.running,
            waiting: self.waiting + other.waiting,
            kv_pages_used: self.kv_pages_used + other.kv_pages_used,
            kv_pages_total: self.kv_pages_total + other.kv_pages_total,
            steps: self.steps + other.steps,
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            cached_prompt_tokens: self.cached_prompt_tokens + other.cached_prompt_tokens,
            generated_tokens: self.generated_tokens + other.generated_tokens,
            constrained_tokens: self.constrained_tokens + other.constrained_tokens,
            mask_time: self.mask_time + other.mask_time,
            preemptions: self.preemptions + other.preemptions,
            batch_sizes: BatchSizes {
                steps: std::array::from_fn(|size| self.batch_sizes.steps[size] + other.batch_sizes.steps[size]),
                requests: self.batch_sizes.requests + other.batch_sizes.requests,
            },
        }
    }
}

/// A model's copy on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Such as `cpu` or `cuda:0`.
    pub device: String,
    /// Why it has stopped, if it has.
    pub failure: Option<String>,
    pub stats: ModelStats,
}
