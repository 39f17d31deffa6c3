//! How much of a GPU's free memory a KV cache takes.

use crate::backend::CacheBudget;
use crate::types::PAGE_TOKENS;

/// By default, the caches take this much of what is free between them. The rest is left for a model that is added.
const PERCENT_OF_FREE: usize = 80;
/// A request that does not fit the cache is a dead letter for good. So a model is refused sooner than it is given less
/// than this, or its context, by chance.
const TOKENS_MIN: usize = 8192;
/// For the small buffers that a model makes after its cache, and for the driver's rounding.
const SLACK_BYTES: usize = 64 << 20;
/// About what a model takes besides its weights and its cache.
const WORKING_BYTES: usize = 512 << 20;

pub struct Sizing<'a> {
    pub page_bytes: usize,
    pub context_tokens: usize,
    /// The most in a step.
    pub sequences: usize,
    pub budget: &'a CacheBudget,
}

impl Sizing<'_> {
    pub fn room_needed(&self) -> usize {
        self.least_bytes() + SLACK_BYTES
    }

    /// `room` is at least [`Sizing::room_needed`].
    pub fn bytes(&self, room: usize) -> usize {
        let (mut left, mut caches) = (room - SLACK_BYTES, 1);
        for model in &self.budget.later {
            // One that cannot fit whatever this cache does must not squeeze it.
            if model.weight_bytes + self.least_bytes() <= left {
                left = left.saturating_sub(model.weight_bytes + WORKING_BYTES);
                caches += usize::from(model.has_kv_cache);
            }
        }
        // More than a full batch of full contexts could only ever hold prefixes that nobody is using.
        let useful = self.sequences * self.bytes_for(self.context_tokens);
        let wanted = self.budget.bytes_max.unwrap_or((left / 100 * PERCENT_OF_FREE / caches).min(useful));
        wanted.min(left / caches).max(self.least_bytes())
    }

    fn least_bytes(&self) -> usize {
        self.bytes_for(self.context_tokens.min(TOKENS_MIN)).min(self.budget.bytes_max.unwrap_or(usize::MAX))
    }

    fn bytes_for(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS) * self.page_bytes
    }
}
