//! Runs a decoder: the scheduler plans a step, the network gives logits, and each request samples its next token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::generation::Generation;
use super::{Batcher, Job, ModelStats, Outcome, Reply, contain_panic};
use crate::models::Decoder;
use crate::sampling::Scratch;
use crate::scheduler::{Chunk, Limits, Scheduler, SequenceId};
use crate::text::Tokenizer;
use crate::types::TokenId;

/// A step reads all the weights however few sequences it has, so throughput rises with their number up to about here.
const RUNNING_MAX: usize = 128;
/// Bounds how long a step takes, and so how long a new prompt can hold up the answers under way.
const STEP_TOKENS: usize = 512;

pub struct Decoding {
    decoder: Box<dyn Decoder>,
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<TokenId>,
    scheduler: Scheduler,
    /// One for each sequence in the scheduler.
    requests: BTreeMap<SequenceId, (Generation, Reply)>,
    planned: Vec<Chunk>,
    scratch: Scratch,
    totals: ModelStats,
}

impl Decoding {
    pub fn new(decoder: Box<dyn Decoder>, tokenizer: Arc<Tokenizer>, end_tokens: Vec<TokenId>) -> Self {
        let limits = Limits { pages: decoder.pages(), running: RUNNING_MAX, step_tokens: STEP_TOKENS };
        Self {
            decoder,
            tokenizer,
            end_tokens,
            scheduler: Scheduler::new(limits),
            requests: BTreeMap::new(),
            planned: Vec::new(),
            scratch: Scratch::default(),
            totals: ModelStats::default(),
        }
    }

    /// Runs the step, and gives the outcomes of the sequences that end with it.
    fn forward(&mut self, step: &[Chunk]) -> Vec<(SequenceId, Outcome)> {
        let vocabulary = self.decoder.vocabulary();
        let (decoder, spans) = (&mut self.decoder, self.scheduler.spans(step));
        let logits = match contain_panic(move || { decoder }.forward(&spans)) {
            Ok(logits) => logits,
            Err(error) => {
                self.scheduler.roll_back(step);
                return if let [culprit] = step { vec![(culprit.id, Err(error))] } else { Vec::new() };
            }
        };
        self.scheduler.commit(step);

        let mut ended = Vec::new();
        for (chunk, logits) in step.iter().filter(|chunk| chunk.samples).zip(logits.chunks_exact(vocabulary)) {
            let (generation, _) = self.requests.get_mut(&chunk.id).expect("every sequence has a request");
            let response = generation.sample(logits, &mut self.scratch).and_then(|token| {
                self.totals.generated_tokens += 1;
                match generation.accept(token, self.end_tokens.contains(&token), &self.tokenizer)? {
                    None => self.scheduler.extend(chunk.id, token).map(|()| None),
                    response => Ok(response),
                }
            });
            ended.extend(response.transpose().map(|outcome| (chunk.id, outcome)));
        }
        ended
    }
}

impl Batcher for Decoding {
    fn add(&mut self, Job { prepared, reply }: Job) {
        let sampling = prepared.sampling.expect("a decoder's requests are prepared with sampling");
        let generation = Generation::new(sampling, prepared.tokens.len());
        self.requests.insert(self.scheduler.add(prepared.tokens), (generation, reply));
    }

    fn plan(&mut self) {
        for (id, _) in self.requests.extract_if(.., |_, (_, reply)| reply.is_cancelled()) {
            self.scheduler.remove(id);
        }
        self.planned = self.scheduler.plan();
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

    fn step(&mut self) -> Vec<(Reply, Outcome)> {
        let step = std::mem::take(&mut self.planned);
        if step.is_empty() {
            return Vec::new();
        }
        self.totals.steps += 1;
        let ended = self.forward(&step);
        let finish = |(id, outcome)| {
            self.scheduler.remove(id);
            let (_, reply) = self.requests.remove(&id).expect("every sequence has a request");
            (reply, outcome)
        };
        ended.into_iter().map(finish).collect()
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
