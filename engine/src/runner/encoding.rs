//! Runs an encoder: whole texts, in order of arrival, as many to a step as its token budget allows.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Batcher, Job, ModelStats, Outcome, Reply, contain_panic};
use crate::models::Encoder;
use crate::response::{ModelError, Output, Response};
use crate::types::Task;

/// Enough rows to keep the matmuls busy, and few enough that other models soon get their turn.
const STEP_TOKENS: usize = 512;

pub struct Encoding {
    encoder: Box<dyn Encoder>,
    waiting: VecDeque<Job>,
    batch: Vec<Job>,
    totals: ModelStats,
}

impl Encoding {
    pub fn new(encoder: Box<dyn Encoder>) -> Self {
        Self { encoder, waiting: VecDeque::new(), batch: Vec::new(), totals: ModelStats::default() }
    }

    /// One result for each job. If the batch panics, each is run alone so that only the guilty fail.
    fn forward(&mut self, jobs: &[Job]) -> Vec<Result<Output, ModelError>> {
        let sequences: Vec<_> = jobs.iter().map(|job| job.prepared.tokens.as_slice()).collect();
        self.totals.steps += 1;
        match contain_panic(|| self.encoder.forward(&sequences)) {
            Ok(rows) => rows.into_iter().map(|row| self.output(row)).collect(),
            Err(error) if jobs.len() == 1 => vec![Err(error)],
            Err(_) => jobs.chunks(1).flat_map(|job| self.forward(job)).collect(),
        }
    }

    fn output(&self, row: Vec<f32>) -> Result<Output, ModelError> {
        if !row.iter().all(|value| value.is_finite()) {
            Err(ModelError::NotFinite)
        } else if self.encoder.task() == Task::Classify {
            Ok(Output::Scores(self.encoder.labels().iter().cloned().zip(row).collect()))
        } else {
            Ok(Output::Embedding(row))
        }
    }
}

impl Batcher for Encoding {
    fn add(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    fn plan(&mut self) {
        self.waiting.retain(|job| !job.reply.is_cancelled());
        let mut tokens = 0;
        // The first text goes in even if it is over the budget alone.
        while let Some(job) =
            self.waiting.pop_front_if(|job| tokens == 0 || tokens + job.prepared.prompt_tokens() <= STEP_TOKENS)
        {
            tokens += job.prepared.prompt_tokens();
            self.batch.push(job);
        }
        self.totals.prompt_tokens += tokens as u64;
    }

    fn step(&mut self) -> Vec<(Reply, Outcome)> {
        let batch = std::mem::take(&mut self.batch);
        if batch.is_empty() {
            return Vec::new();
        }
        let started = Instant::now();
        let outputs = self.forward(&batch);
        let first_token = Instant::now();
        let respond = |(job, output): (Job, Result<Output, ModelError>)| {
            let prompt_tokens = job.prepared.prompt_tokens();
            (job.reply, output.map(|output| Response { output, prompt_tokens, started, first_token }))
        };
        batch.into_iter().zip(outputs).map(respond).collect()
    }

    fn stats(&self) -> ModelStats {
        ModelStats { running: self.batch.len() as u64, waiting: self.waiting.len() as u64, ..self.totals }
    }
}
