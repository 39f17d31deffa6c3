mod histories;
mod priorities;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::fake_decoder::{FakeDecoder, POISON};
use super::*;
use crate::backend::Sampled;
use crate::models::Decoder;

/// A scheduler on a fake decoder, with every answer and the scheduler's own books checked as it goes.
struct Rig {
    scheduler: Scheduler,
    decoder: FakeDecoder,
    /// The tokens that each unfinished sequence has yet to generate.
    expected: BTreeMap<SequenceId, VecDeque<TokenId>>,
    /// Whether each step is started before the tokens of the last are read.
    runs_ahead: bool,
    unread: Vec<(SequenceId, TokenId)>,
    /// How long each sequence is once it has all its answer.
    lengths: BTreeMap<SequenceId, usize>,
    crashed: Vec<SequenceId>,
    tokens_run: usize,
    highest_page: u32,
}

impl Rig {
    fn new(pages: usize, running: usize, step_tokens: usize) -> Self {
        Self {
            scheduler: Scheduler::new(Limits { pages, resident: false, running, step_tokens }),
            decoder: FakeDecoder::new(pages),
            expected: BTreeMap::new(),
            runs_ahead: false,
            unread: Vec::new(),
            lengths: BTreeMap::new(),
            crashed: Vec::new(),
            tokens_run: 0,
            highest_page: 0,
        }
    }

    fn running_ahead(self, runs_ahead: bool) -> Self {
        Self { runs_ahead, decoder: self.decoder.queueing(runs_ahead), ..self }
    }

    fn add(&mut self, prompt: Vec<TokenId>, answer_tokens: usize) -> SequenceId {
        self.add_at(0, prompt, answer_tokens)
    }

    fn add_at(&mut self, priority: i32, prompt: Vec<TokenId>, answer_tokens: usize) -> SequenceId {
        let answer = FakeDecoder::continuation(&prompt, answer_tokens);
        let length = prompt.len() + answer_tokens;
        let id = self.scheduler.add(prompt, priority, None);
        // Every other answer ends as if at an end token, which cannot be foreseen.
        self.lengths.insert(id, length + id.0 as usize % 2);
        self.expected.insert(id, answer.into());
        id
    }

    fn remove(&mut self, id: SequenceId) {
        self.expected.remove(&id);
        self.scheduler.remove(id);
    }

    fn step(&mut self) -> Vec<Chunk> {
        let step = self.scheduler.plan();
        self.check_plan(&step);
        let spans = self.scheduler.spans(&step, |_| Draw::GREEDY);
        self.tokens_run += spans.iter().map(|span| span.tokens.len()).sum::<usize>();
        self.highest_page = spans.iter().flat_map(|span| span.pages).fold(self.highest_page, |a, page| a.max(page.0));
        let outcome = catch_unwind(AssertUnwindSafe(|| self.decoder.forward(&spans).wait().unwrap()));
        let mut due = std::mem::take(&mut self.unread);
        match outcome {
            Ok(tokens) => self.commit(&step, tokens),
            Err(payload) => {
                assert_eq!(payload.downcast_ref::<&str>(), Some(&"poison"));
                self.scheduler.roll_back(&step);
                if let [culprit] = &step[..] {
                    self.crashed.push(culprit.id);
                    self.remove(culprit.id);
                }
            }
        }
        if !self.runs_ahead {
            due.append(&mut self.unread);
        }
        due.into_iter().for_each(|(id, token)| self.accept(id, token));
        step
    }

    fn commit(&mut self, step: &[Chunk], tokens: Sampled) {
        self.scheduler.commit(step);
        for (index, (chunk, token)) in step.iter().zip(tokens).enumerate().filter(|(_, (chunk, _))| chunk.samples) {
            if chunk.tokens.end + 1 < self.lengths[&chunk.id] {
                self.scheduler.anticipate(chunk.id, index);
            }
            self.unread.push((chunk.id, token.unwrap().token));
        }
    }

    fn check_plan(&self, step: &[Chunk]) {
        let Scheduler { limits, sequences, running, pool, .. } = &self.scheduler;
        assert!(!step.is_empty() || sequences.is_empty() || !self.unread.is_empty());
        assert!(step.iter().all(|chunk| !chunk.tokens.is_empty()));
        assert!(step.iter().map(|chunk| chunk.tokens.len()).sum::<usize>() <= limits.step_tokens);
        assert!(*running <= limits.running);
        assert_eq!(*running, sequences.iter().filter(|sequence| sequence.is_running()).count());
        let of = |chunk: &Chunk| &sequences[self.scheduler.index_of(chunk.id)];
        assert!(step.is_sorted_by_key(|chunk| of(chunk).rank()));
        let prompts: Vec<_> = step.iter().map(of).filter(|sequence| sequence.is_prefilling()).collect();
        assert!(prompts.iter().all(|sequence| sequence.priority == prompts[0].priority), "an urgent step is padded");
        let mut held: Vec<_> = sequences.iter().flat_map(|sequence| &sequence.pages).collect();
        held.sort();
        held.dedup();
        assert_eq!(held.len(), pool.held());
    }

    fn accept(&mut self, id: SequenceId, token: TokenId) {
        let Some(expected) = self.expected.get_mut(&id) else { return };
        assert_eq!(expected.pop_front(), Some(token));
        if expected.is_empty() { self.remove(id) } else { self.scheduler.extend(id, token).unwrap() }
    }

    fn finish(&mut self) {
        assert!(
            (0..100_000).any(|_| self.step().is_empty() && self.expected.is_empty()),
            "the scheduler makes no progress"
        );
        assert_eq!((self.scheduler.pages_held(), self.scheduler.running(), self.scheduler.waiting()), (0, 0, 0));
    }

    /// Runs one prompt to its first token, and says how much of it was not cached.
    fn cost(&mut self, prompt: Vec<TokenId>) -> usize {
        let before = self.tokens_run;
        self.add(prompt, 1);
        self.finish();
        self.tokens_run - before
    }
}

/// A prompt made of runs, each `(token, length)`.
fn prompt(runs: &[(u32, usize)]) -> Vec<TokenId> {
    runs.iter().flat_map(|&(token, length)| vec![TokenId(1000 + token); length]).collect()
}

fn ranges(step: &[Chunk]) -> Vec<(usize, usize)> {
    step.iter().map(|chunk| (chunk.tokens.start, chunk.tokens.end)).collect()
}

#[test]
fn a_long_prompt_runs_in_chunks_beside_an_answer_under_way() {
    let mut rig = Rig::new(100, 8, 40);
    rig.add(prompt(&[(0, 5)]), 10);
    rig.add(prompt(&[(1, 100)]), 10);
    assert_eq!(ranges(&rig.step()), [(0, 5), (0, 35)]);
    assert_eq!(ranges(&rig.step()), [(5, 6), (35, 74)]);
    assert_eq!(ranges(&rig.step()), [(6, 7), (74, 100)]);
    assert_eq!(ranges(&rig.step()), [(7, 8), (100, 101)]);
    rig.finish();
}

#[test]
fn a_backlog_computes_its_system_prompt_once_and_soon_decodes_together() {
    let mut rig = Rig::new(1000, 128, 512);
    for question in 1..=96 {
        rig.add(prompt(&[(0, 32), (question, 20)]), 64);
    }
    assert_eq!(ranges(&rig.step())[..3], [(0, 52), (32, 52), (32, 52)]);
    assert_eq!((0..4).map(|_| rig.step().len()).max(), Some(96));
    rig.finish();
    assert_eq!(rig.tokens_run, 32 + 96 * (20 + 63));
}

#[test]
fn a_page_is_shared_only_after_the_same_prefix() {
    let mut rig = Rig::new(100, 8, 512);
    assert_eq!(rig.cost(prompt(&[(0, 16), (1, 17)])), 33);
    assert_eq!(rig.cost(prompt(&[(2, 16), (1, 17)])), 33);
    assert_eq!(rig.cost(prompt(&[(0, 16), (1, 17)])), 1);
    assert_eq!(rig.cost(prompt(&[(0, 16), (1, 16)])), 16, "the last token must run for its logits");
}

#[test]
fn the_longest_idle_prefix_is_evicted_first_and_from_its_end() {
    let mut rig = Rig::new(5, 8, 512);
    rig.cost(prompt(&[(0, 33)]));
    rig.cost(prompt(&[(1, 33)]));
    rig.cost(prompt(&[(2, 17)]));
    assert_eq!(rig.cost(prompt(&[(1, 33)])), 1);
    assert_eq!(rig.cost(prompt(&[(0, 33)])), 17);
}

#[test]
fn a_long_backlog_reuses_pages_and_keeps_the_shared_ones() {
    for repeats in [1, 2] {
        let mut rig = Rig::new(10_000, 4, 512);
        for question in 1..=1000 {
            for _ in 0..repeats {
                rig.add(prompt(&[(0, 32), (question, 40)]), 2);
            }
        }
        rig.finish();
        assert!(rig.highest_page < if repeats == 1 { 90 } else { 350 }, "{} pages touched", rig.highest_page);
        assert_eq!(rig.cost(prompt(&[(0, 33)])), 1);
    }
}

#[test]
fn conversations_keep_their_prompts_and_answers_cached_beside_a_backlog_until_the_pool_is_full() {
    let mut rig = Rig::new(1000, 4, 512);
    let mut converse = |topic| {
        let opening = prompt(&[(topic, 300)]);
        let id = rig.add(opening.clone(), 21);
        rig.scheduler.expect_sequel(id);
        rig.finish();
        [opening.clone(), FakeDecoder::continuation(&opening, 21)].concat()
    };
    // Each leaves 20 pages, so the first ones have had to make way.
    let conversations = Vec::from_iter((1..=55).map(&mut converse));
    for question in 100..400 {
        rig.add(prompt(&[(question, 40)]), 2);
    }
    rig.finish();
    assert!(conversations[10..].iter().all(|said| rig.cost(said.clone()) == 1));
    assert_eq!(rig.cost(conversations[0].clone()), 321);
}

#[test]
fn a_resident_cache_keeps_every_prefix_that_it_has_room_for() {
    for (resident, cost) in [(false, 33), (true, 1)] {
        let scheduler = Scheduler::new(Limits { pages: 1000, resident, running: 4, step_tokens: 512 });
        let mut rig = Rig { scheduler, ..Rig::new(1000, 4, 512) };
        (0..300).for_each(|question| _ = rig.cost(prompt(&[(question, 33)])));
        assert_eq!(rig.cost(prompt(&[(0, 33)])), cost);
    }
}

#[test]
fn a_page_that_an_awaited_token_fills_is_shared_under_its_real_token() {
    let mut rig = Rig::new(100, 8, 512).running_ahead(true);
    let start = prompt(&[(0, 15)]);
    rig.add(start.clone(), 4);
    rig.finish();
    assert_eq!(rig.cost([start.clone(), FakeDecoder::continuation(&start, 3)].concat()), 2);
}

#[test]
fn sequences_that_oversubscribe_the_pool_are_preempted_and_all_finish() {
    let mut rig = Rig::new(12, 128, 512);
    for question in 0..16 {
        rig.add(prompt(&[(question, 10)]), 100);
    }
    rig.finish();
    assert!(rig.scheduler.preemptions() > 0);
}

#[test]
fn a_sequence_may_fill_the_whole_pool_and_no_more() {
    let mut scheduler = Scheduler::new(Limits { pages: 2, resident: false, running: 8, step_tokens: 512 });
    let id = scheduler.add(prompt(&[(0, 31)]), 0, None);
    for expected in [Ok(()), Err(ModelError::OutgrewCache { cache_tokens: 32 })] {
        let step = scheduler.plan();
        scheduler.commit(&step);
        assert_eq!(scheduler.extend(id, TokenId(0)), expected);
    }
}

#[test]
fn pages_that_a_failed_step_never_filled_are_not_shared() {
    let mut rig = Rig::new(100, 8, 512);
    let guilty = rig.add([prompt(&[(0, 40)]), vec![POISON]].concat(), 5);
    rig.add(prompt(&[(0, 45)]), 5);
    assert_eq!(ranges(&rig.step()), [(0, 41), (32, 45)]);
    assert_eq!(ranges(&rig.step()), [(0, 41)]);
    assert_eq!(ranges(&rig.step()), [(0, 45)]);
    rig.finish();
    assert_eq!(rig.crashed, [guilty]);
}
