//! Decides what each step of a decoder runs. A plain state machine, with no tensors, threads or clock.
//!
//! Sequences are ranked by priority, then by arrival. The first ones run and hold pages, and the rest wait. When pages
//! or places run out, the last running sequence gives its own up and waits again, so the first always makes progress.
//! One that sees too many of a higher priority end while it gains no token joins their line, so none starves.
//!
//! A round is [`Scheduler::plan`], the model's forward pass, then [`Scheduler::commit`] or [`Scheduler::roll_back`].
//! Sequences are added, extended and removed only between rounds.
//!
//! A round may be planned before the tokens of the last one are known: [`Scheduler::anticipate`] holds their places.

mod page_pool;
mod planning;
mod sequence;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use page_pool::PagePool;
use sequence::Sequence;
pub use sequence::SequenceId;

use crate::backend::{Draw, Fitted, Span};
use crate::precedence::OVERTAKES_MAX;
use crate::response::ModelError;
use crate::types::{PAGE_TOKENS, TokenId};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub pages: usize,
    /// Whether a page takes memory even if it is never used, so that there is no gain in leaving any untouched.
    pub resident: bool,
    /// Sequences that hold pages at once.
    pub running: usize,
    /// Tokens in one step. A longer prompt is run in chunks.
    pub step_tokens: usize,
}

/// One sequence's part in a step.
#[derive(Debug)]
pub struct Chunk {
    pub id: SequenceId,
    /// Which of its tokens are run. Those before are in its pages.
    pub tokens: Range<usize>,
    /// Whether the chunk reaches the sequence's end, so that its logits give the next token.
    pub samples: bool,
    /// Whether the sequence was waiting until this step.
    admitted: bool,
}

pub struct Scheduler {
    limits: Limits,
    pool: PagePool,
    /// In order of arrival.
    sequences: VecDeque<Sequence>,
    /// How many of them hold pages.
    running: usize,
    /// The sequences of a failed step that have yet to be tried alone.
    suspects: VecDeque<SequenceId>,
    /// Whether the last plan left a sequence waiting for pages.
    short_of_pages: bool,
    arrivals: u64,
    preemptions: u64,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            pool: PagePool::new(limits.pages, limits.resident),
            sequences: VecDeque::new(),
            running: 0,
            suspects: VecDeque::new(),
            short_of_pages: false,
            arrivals: 0,
            preemptions: 0,
        }
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn waiting(&self) -> usize {
        self.sequences.len() - self.running
    }

    pub fn is_short_of_pages(&self) -> bool {
        self.short_of_pages && self.waiting() > 0
    }

    pub fn pages_held(&self) -> usize {
        self.pool.held()
    }

    pub fn pages_total(&self) -> usize {
        self.pool.capacity()
    }

    pub fn preemptions(&self) -> u64 {
        self.preemptions
    }

    pub fn priorities(&self) -> impl Iterator<Item = i32> {
        self.sequences.iter().map(|sequence| sequence.priority)
    }

    pub fn add(&mut self, prompt: Vec<TokenId>, priority: i32, adapter: Option<Arc<Fitted>>) -> SequenceId {
        assert!((1..=self.cache_tokens()).contains(&prompt.len()), "a prompt is prepared to fit the pool");
        self.arrivals += 1;
        let id = SequenceId(self.arrivals);
        self.sequences.push_back(Sequence::new(id, prompt, priority, adapter));
        id
    }

    /// Has the sequence's pages stay cached until the pool needs them, as for a conversation's next turn.
    pub fn expect_sequel(&mut self, id: SequenceId) {
        let index = self.index_of(id);
        self.sequences[index].has_sequel = true;
    }

    /// Lets the next step go on from a token that is still being drawn, for the chunk at `index` of the last one.
    pub fn anticipate(&mut self, id: SequenceId, index: usize) {
        let (place, cache_tokens) = (self.index_of(id), self.cache_tokens());
        let tokens = &mut self.sequences[place].tokens;
        if tokens.len() < cache_tokens {
            tokens.push(TokenId::awaited(index));
        }
    }

    /// Adds the token that was drawn for a sequence, unless the whole pool is too small to go on with it.
    pub fn extend(&mut self, id: SequenceId, token: TokenId) -> Result<(), ModelError> {
        let (index, cache_tokens) = (self.index_of(id), self.cache_tokens());
        let Sequence { tokens, known, overtakes, .. } = &mut self.sequences[index];
        match tokens.get_mut(*known) {
            Some(anticipated) => *anticipated = token,
            None if *known == cache_tokens => return Err(ModelError::OutgrewCache { cache_tokens }),
            None => tokens.push(token),
        }
        *known += 1;
        *overtakes = 0;
        Ok(())
    }

    /// Forgets a sequence that has finished, failed or been cancelled.
    pub fn remove(&mut self, id: SequenceId) {
        let index = self.index_of(id);
        self.suspend(index);
        self.note_overtake(self.sequences[index].priority);
        self.sequences.remove(index);
    }

    /// The next step. It is empty only if there are no sequences, or they wait for the step before.
    pub fn plan(&mut self) -> Vec<Chunk> {
        while let Some(suspect) = self.suspects.pop_front() {
            let step = self.plan_among(|id| id == suspect);
            if !step.is_empty() {
                return step;
            }
        }
        self.plan_among(|_| true)
    }

    /// Puts the chunks of each adapter side by side. Only those can share pages, and they keep their order.
    pub fn group_by_adapter(&self, step: &mut [Chunk]) {
        step.sort_by_key(|chunk| self.sequences[self.index_of(chunk.id)].adapter_id());
    }

    pub fn spans(&self, step: &[Chunk], mut draw: impl FnMut(&Chunk) -> Draw) -> Vec<Span<'_>> {
        let span = |chunk: &Chunk| {
            let sequence = &self.sequences[self.index_of(chunk.id)];
            let pages = &sequence.pages[..chunk.tokens.end.div_ceil(PAGE_TOKENS)];
            Span {
                position: chunk.tokens.start,
                draw: draw(chunk),
                adapter: sequence.adapter.as_deref(),
                ..Span::whole(&sequence.tokens[chunk.tokens.clone()], pages)
            }
        };
        step.iter().map(span).collect()
    }

    /// Records that the step has started. Each sequence that samples must be extended or removed, before the step
    /// after the next is planned.
    pub fn commit(&mut self, step: &[Chunk]) {
        for chunk in step {
            let index = self.index_of(chunk.id);
            self.sequences[index].computed = chunk.tokens.end;
        }
    }

    /// Records that the step failed. The next steps try its sequences one at a time, to show which is to blame.
    pub fn roll_back(&mut self, step: &[Chunk]) {
        for chunk in step.iter().rev() {
            let index = self.index_of(chunk.id);
            self.sequences[index].unpublish_unfilled(&mut self.pool);
            // A newcomer may be sharing pages that another sequence was to fill in this very step.
            if chunk.admitted {
                self.suspend(index);
            }
            if step.len() > 1 {
                self.suspects.push_front(chunk.id);
            }
        }
    }

    /// Counts against the oldest sequence that the one which has ended outranked.
    fn note_overtake(&mut self, priority: i32) {
        let Some(oldest) = self.sequences.iter_mut().find(|sequence| sequence.priority < priority) else { return };
        oldest.overtakes += 1;
        if oldest.overtakes >= OVERTAKES_MAX {
            self.arrivals += 1;
            (oldest.priority, oldest.arrival, oldest.overtakes) = (priority, self.arrivals, 0);
        }
    }

    fn suspend(&mut self, index: usize) {
        self.running -= usize::from(self.sequences[index].is_running());
        self.sequences[index].release(&mut self.pool);
    }

    fn cache_tokens(&self) -> usize {
        self.pool.capacity() * PAGE_TOKENS
    }

    fn index_of(&self, id: SequenceId) -> usize {
        self.sequences.binary_search_by_key(&id, |sequence| sequence.id).expect("the sequence has not been removed")
    }
}

#[cfg(test)]
pub mod fake_decoder;
#[cfg(test)]
mod tests;
