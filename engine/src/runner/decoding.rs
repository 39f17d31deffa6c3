//! Runs a decoder: the scheduler plans a step, the network draws a token for each sequence, and the answers grow.
//!
//! On a device that works by itself, a step is started before the tokens of the last one are read, so the device never
//! waits for the host. A sequence that turns out to have ended has then run one token too many, which is ignored.
//! Under a schema those tokens decide which may be drawn next. They are then read, and the masks worked out, between
//! the start of the step and its draw, while the device is busy with its forward pass.
//!
//! Penalties and the likeliest tokens are worked out on the host, from the rows of logits of only those who ask.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::generation::Generation;
use super::{Batcher, Finished, Job, ModelStats, Outcome, Reply, contain_panic};
use crate::backend::{Draw, Drawn, Later, Mask, Sampled};
use crate::constraint::Lanes;
use crate::device_error::DeviceError;
use crate::models::Decoder;
use crate::response::ModelError;
use crate::sampling::Tally;
use crate::scheduler::{Chunk, Limits, Scheduler, SequenceId};
use crate::text::Tokenizer;
use crate::types::TokenId;

pub struct Decoding {
    decoder: Box<dyn Decoder>,
    /// Its place among the model's.
    replica: usize,
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<TokenId>,
    lanes: Lanes,
    scheduler: Scheduler,
    /// One for each sequence in the scheduler.
    requests: BTreeMap<SequenceId, (Generation, Reply)>,
    planned: Vec<Chunk>,
    under_way: Option<Step>,
    finished: Finished,
    totals: ModelStats,
}

struct Step {
    chunks: Vec<Chunk>,
    tokens: Later<Sampled>,
    /// By span.
    rows: BTreeMap<usize, Row>,
}

/// A span's logits as the model gave them, and what was added to them before the draw.
struct Row {
    logits: Later<Vec<f32>>,
    shifts: BTreeMap<TokenId, f32>,
}

impl Decoding {
    pub fn new(decoder: Box<dyn Decoder>, replica: usize, tokenizer: Arc<Tokenizer>, end_tokens: Vec<TokenId>) -> Self {
        let (step, pages, resident) = (decoder.step_size(), decoder.pages(), decoder.cache_is_resident());
        Self {
            decoder,
            replica,
            tokenizer,
            end_tokens,
            lanes: Lanes::for_this_machine(),
            scheduler: Scheduler::new(Limits { pages, resident, running: step.sequences, step_tokens: step.tokens }),
            requests: BTreeMap::new(),
            planned: Vec::new(),
            under_way: None,
            finished: Vec::new(),
            totals: ModelStats::default(),
        }
    }

    /// Starts the planned step, unless it is empty or panics.
    fn start(&mut self) -> Result<Option<Step>, DeviceError> {
        let chunks = mem::take(&mut self.planned);
        if chunks.is_empty() {
            return Ok(None);
        }
        self.totals.count_step(chunks.len());
        let spans = self.scheduler.spans(&chunks, |chunk| {
            let (generation, _) = self.requests.get_mut(&chunk.id).expect("every sequence has a request");
            if chunk.samples { generation.draw(chunk.tokens.end) } else { Draw::GREEDY }
        });
        let computed = contain_panic(|| self.decoder.compute(&spans));
        self.look_ahead(&chunks)?;
        let rows = if computed.is_ok() { self.steer(&chunks)? } else { BTreeMap::new() };
        let masks = chunks.iter().enumerate().filter(|(_, chunk)| chunk.samples).filter_map(|(span, chunk)| {
            Some(Mask { span, allowed: self.requests[&chunk.id].0.cursor.as_ref()?.allowed()? })
        });
        let masks = Vec::from_iter(masks);
        let tokens = match computed.and_then(|()| contain_panic(|| self.decoder.draw(&masks))) {
            Ok(tokens) => tokens,
            Err(error) => {
                self.scheduler.roll_back(&chunks);
                if let [culprit] = &chunks[..] {
                    self.end(culprit.id, Err(error));
                }
                return Ok(None);
            }
        };
        self.scheduler.commit(&chunks);
        for (index, chunk) in chunks.iter().enumerate() {
            if chunk.samples && self.requests[&chunk.id].0.may_go_on_after(chunk.tokens.end) {
                self.scheduler.anticipate(chunk.id, index);
            }
        }
        Ok(Some(Step { chunks, tokens, rows }))
    }

    /// Works out which tokens the schemas of a step allow. Only cursors and tallies move, since the scheduler is
    /// in mid-round.
    fn look_ahead(&mut self, chunks: &[Chunk]) -> Result<(), DeviceError> {
        let is_constrained = |chunk: &&Chunk| chunk.samples && self.requests[&chunk.id].0.cursor.is_some();
        let constrained = BTreeSet::from_iter(chunks.iter().filter(is_constrained).map(|chunk| chunk.id));
        if constrained.is_empty() && !chunks.iter().any(|chunk| self.requests[&chunk.id].0.tally.is_some()) {
            return Ok(());
        }
        if let Some(Step { chunks, tokens, .. }) = &mut self.under_way {
            for (chunk, token) in chunks.iter().zip(tokens.settle()?).filter(|(chunk, _)| chunk.samples) {
                if let Some(((generation, _), Drawn { token, .. })) = self.requests.get_mut(&chunk.id).zip(*token) {
                    generation.foresee(token, self.end_tokens.contains(&token));
                }
            }
        }
        let began = Instant::now();
        let requests = self.requests.iter_mut().filter(|(id, _)| constrained.contains(id));
        Lanes::look_ahead(requests.filter_map(|(_, (generation, _))| generation.cursor.as_mut()));
        self.totals.mask_time += began.elapsed();
        Ok(())
    }

    /// Fetches the rows of logits that requests read, and puts them back with their penalties.
    fn steer(&mut self, chunks: &[Chunk]) -> Result<BTreeMap<usize, Row>, DeviceError> {
        let mut rows = BTreeMap::new();
        for (span, chunk) in chunks.iter().enumerate().filter(|(_, chunk)| chunk.samples) {
            let (generation, _) = &self.requests[&chunk.id];
            if generation.reads_logits() {
                let shifts = generation.tally.as_ref().map(Tally::shifts).unwrap_or_default();
                rows.insert(span, Row { logits: self.decoder.logits_of(span), shifts });
            }
        }
        for (&span, Row { logits, shifts }) in rows.iter_mut().filter(|(_, row)| !row.shifts.is_empty()) {
            let mut shifted = logits.settle()?.clone();
            shifts.iter().for_each(|(token, shift)| shifted[token.0 as usize] += shift);
            self.decoder.set_logits(span, &shifted);
        }
        Ok(rows)
    }

    fn finish(&mut self, Step { chunks, tokens, mut rows }: Step) -> Result<(), DeviceError> {
        for (span, (chunk, token)) in chunks.iter().zip(tokens.wait()?).enumerate().filter(|(_, (it, _))| it.samples) {
            let (logits, shifts) = match rows.remove(&span) {
                Some(Row { logits, shifts }) => (logits.wait()?, shifts),
                None => Default::default(),
            };
            let Some((generation, _)) = self.requests.get_mut(&chunk.id) else { continue };
            let response = token.ok_or(ModelError::NotFinite).and_then(|mut drawn @ Drawn { token, .. }| {
                drawn.log_probability -= shifts.get(&token).unwrap_or(&0.0);
                self.totals.generated_tokens += 1;
                self.totals.constrained_tokens += u64::from(generation.cursor.is_some());
                match generation.accept(drawn, &logits, self.end_tokens.contains(&token), &self.tokenizer)? {
                    None => self.scheduler.extend(chunk.id, token).map(|()| None),
                    response => Ok(response),
                }
            });
            if let Some(outcome) = response.transpose() {
                self.end(chunk.id, outcome);
            }
        }
        Ok(())
    }

    fn end(&mut self, id: SequenceId, outcome: Outcome) {
        self.scheduler.remove(id);
        let (_, reply) = self.requests.remove(&id).expect("every sequence has a request");
        self.finished.push((reply, outcome));
    }
}

impl Batcher for Decoding {
    fn room(&self) -> usize {
        // While a request waits for pages, more would only wait behind it, and another replica may have pages to spare.
        if self.scheduler.is_short_of_pages() { 0 } else { self.batch_size().saturating_sub(self.requests.len()) }
    }

    fn batch_size(&self) -> usize {
        self.decoder.step_size().sequences
    }

    fn priorities(&self) -> Box<dyn Iterator<Item = i32> + '_> {
        Box::new(self.scheduler.priorities())
    }

    fn add(&mut self, job: Job) {
        let (priority, adapter) = (job.priority(), job.adapter_on(self.replica).cloned());
        let Job { prepared, listener, reply, .. } = job;
        let cursor = prepared.grammar.clone().map(|grammar| self.lanes.cursor(grammar));
        let generation = Generation::new(&prepared, cursor, listener);
        let id = self.scheduler.add(prepared.tokens, priority, adapter);
        if prepared.has_sequel {
            self.scheduler.expect_sequel(id);
        }
        self.requests.insert(id, (generation, reply));
    }

    fn is_busy(&self) -> bool {
        !self.requests.is_empty() || self.under_way.is_some()
    }

    fn plan(&mut self) {
        for (id, _) in self.requests.extract_if(.., |_, (_, reply)| reply.is_cancelled()) {
            self.scheduler.remove(id);
        }
        self.planned = self.scheduler.plan();
        self.scheduler.group_by_adapter(&mut self.planned);
        let now = Instant::now();
        for chunk in &self.planned {
            let (generation, _) = self.requests.get_mut(&chunk.id).expect("every sequence has a request");
            if generation.started.is_none() {
                generation.started = Some(now);
                self.totals.prompt_tokens += generation.prompt_tokens as u64;
                self.totals.cached_prompt_tokens += chunk.tokens.start as u64;
            }
        }
    }

    fn step(&mut self) -> Result<Finished, DeviceError> {
        let started = self.start()?;
        let earlier = mem::replace(&mut self.under_way, started);
        for step in [earlier, self.under_way.take_if(|step| step.tokens.is_ready())].into_iter().flatten() {
            self.finish(step)?;
        }
        Ok(mem::take(&mut self.finished))
    }

    fn stats(&self) -> ModelStats {
        ModelStats {
            running: self.scheduler.running() as u64,
            waiting: self.scheduler.waiting() as u64,
            kv_pages_used: self.scheduler.pages_held() as u64,
            kv_pages_total: self.scheduler.pages_total() as u64,
            preemptions: self.scheduler.preemptions(),
            ..self.totals
        }
    }
}
