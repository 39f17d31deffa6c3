//! One request's tokens, and the pages that hold their keys and values.

use std::cmp::Reverse;
use std::sync::Arc;

use super::page_pool::{Content, PagePool, PrefixId};
use crate::backend::Fitted;
use crate::types::{AdapterId, PAGE_TOKENS, PageId, TokenId};

/// Ids rise in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId(pub(super) u64);

pub struct Sequence {
    pub id: SequenceId,
    pub priority: i32,
    pub adapter: Option<Arc<Fitted>>,
    /// When it joined the line of its priority.
    pub arrival: u64,
    /// How many sequences of a higher priority have ended since its last token, while it was the next in age.
    pub overtakes: u32,
    /// Whether a later prompt is expected to begin with all its tokens.
    pub has_sequel: bool,
    prompt_tokens: usize,
    /// The prompt, then what has been generated.
    pub tokens: Vec<TokenId>,
    /// How many of `tokens` are real. The rest are [`TokenId::awaited`].
    pub known: usize,
    /// How many of `tokens` have their keys and values in `pages`.
    pub computed: usize,
    /// Empty while the sequence waits.
    pub pages: Vec<PageId>,
    /// One for each page that is full, or that the planned step will fill.
    prefixes: Vec<PrefixId>,
}

impl Sequence {
    pub fn new(id: SequenceId, prompt: Vec<TokenId>, priority: i32, adapter: Option<Arc<Fitted>>) -> Self {
        Self {
            id,
            priority,
            adapter,
            arrival: id.0,
            overtakes: 0,
            has_sequel: false,
            prompt_tokens: prompt.len(),
            known: prompt.len(),
            tokens: prompt,
            computed: 0,
            pages: Vec::new(),
            prefixes: Vec::new(),
        }
    }

    pub fn adapter_id(&self) -> Option<AdapterId> {
        self.adapter.as_ref().map(|adapter| adapter.id)
    }

    /// The least goes first.
    pub fn rank(&self) -> (Reverse<i32>, u64) {
        (Reverse(self.priority), self.arrival)
    }

    pub fn is_running(&self) -> bool {
        !self.pages.is_empty()
    }

    /// Whether it has nothing to run until its next token is known.
    pub fn is_computed(&self) -> bool {
        self.computed == self.tokens.len()
    }

    /// Whether it has its prompt to run, or what it lost when it was preempted.
    pub fn is_prefilling(&self) -> bool {
        self.computed < self.prompt_tokens || self.computed + 1 < self.tokens.len()
    }

    pub fn missing_pages(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS) - self.pages.len()
    }

    /// How many of the available pages it would take if it were admitted.
    pub fn pages_wanted(&self, pool: &PagePool) -> usize {
        self.pages_besides(&self.cached_prefix(pool), pool)
    }

    /// Takes pages for all its tokens, sharing the longest cached prefix, if that leaves `spare` pages available.
    pub fn admit(&mut self, pool: &mut PagePool, spare: usize) -> bool {
        let cached = self.cached_prefix(pool);
        if self.pages_besides(&cached, pool) + spare > pool.available() {
            return false;
        }
        (self.pages, self.prefixes) = cached.into_iter().unzip();
        self.pages.iter().for_each(|&page| pool.share(page));
        self.computed = self.pages.len() * PAGE_TOKENS;
        self.grow(pool)
    }

    /// Takes the pages it lacks, and says whether the pool had them all.
    pub fn grow(&mut self, pool: &mut PagePool) -> bool {
        self.pages.extend((0..self.missing_pages()).map_while(|_| pool.allocate()));
        self.missing_pages() == 0
    }

    /// Offers the pages that will be full once `end` tokens are computed, as far as their tokens are known.
    pub fn publish(&mut self, end: usize, pool: &mut PagePool) {
        let adapter = self.adapter_id();
        let full_pages = self.tokens[..end.min(self.known)].as_chunks().0.iter().zip(&self.pages);
        for (&tokens, &page) in full_pages.skip(self.prefixes.len()) {
            self.prefixes.push(pool.publish(page, Content { adapter, after: self.prefixes.last().copied(), tokens }));
        }
    }

    /// Withdraws the pages that were offered but not filled.
    pub fn unpublish_unfilled(&mut self, pool: &mut PagePool) {
        let filled = self.computed / PAGE_TOKENS;
        self.pages[filled..].iter().for_each(|&page| pool.unpublish(page));
        self.prefixes.truncate(filled);
    }

    /// Gives up its pages, the last first: a page is of no use without those before it, so it should be evicted sooner.
    pub fn release(&mut self, pool: &mut PagePool) {
        self.pages.drain(..).rev().for_each(|page| pool.release(page, self.has_sequel));
        self.prefixes.clear();
        self.computed = 0;
    }

    fn pages_besides(&self, cached: &[(PageId, PrefixId)], pool: &PagePool) -> usize {
        self.missing_pages() - cached.iter().filter(|(page, _)| pool.is_held(*page)).count()
    }

    /// Never includes the last token, which must be run for its logits.
    fn cached_prefix(&self, pool: &PagePool) -> Vec<(PageId, PrefixId)> {
        let (adapter, mut after) = (self.adapter_id(), None);
        let find =
            |&tokens| pool.find(&Content { adapter, after, tokens }).inspect(|&(_, prefix)| after = Some(prefix));
        self.tokens[..self.tokens.len() - 1].as_chunks().0.iter().map_while(find).collect()
    }
}
