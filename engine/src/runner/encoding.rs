//! Runs an encoder: whole texts, by priority and then arrival, as many to a step as its token budget allows.
//!
//! On a device that works by itself, a step is started before the results of the last one are read.

use std::mem;
use std::time::Instant;

use super::{Batcher, Finished, Job, ModelStats, contain_panic};
use crate::backend::{Later, Span};
use crate::device_error::DeviceError;
use crate::models::Encoder;
use crate::precedence::Precedence;
use crate::response::{ModelError, Output, Response};
use crate::types::Task;

pub struct Encoding {
    encoder: Box<dyn Encoder>,
    /// Its place among the model's.
    replica: usize,
    waiting: Precedence<Job>,
    planned: Vec<Job>,
    under_way: Vec<Step>,
    finished: Finished,
    totals: ModelStats,
}

struct Step {
    jobs: Vec<Job>,
    started: Instant,
    rows: Later<Vec<Vec<f32>>>,
}

impl Encoding {
    pub fn new(encoder: Box<dyn Encoder>, replica: usize) -> Self {
        let (waiting, planned, under_way, finished, totals) = Default::default();
        Self { encoder, replica, waiting, planned, under_way, finished, totals }
    }

    /// If the step panics, each job is run alone so that only the guilty fail.
    fn start(&mut self, mut jobs: Vec<Job>) {
        jobs.sort_by_key(|job| job.adapter_on(self.replica).map(|adapter| adapter.id));
        let spans = Vec::from_iter(jobs.iter().map(|job| Span {
            adapter: job.adapter_on(self.replica).map(|adapter| &**adapter),
            leap: job.prepared.leap,
            ..Span::whole(&job.prepared.tokens, &[])
        }));
        let started = Instant::now();
        self.totals.count_step(jobs.len());
        match contain_panic(|| self.encoder.encode(&spans)) {
            Ok(rows) => self.under_way.push(Step { jobs, started, rows }),
            Err(error) if jobs.len() == 1 => self.finished.push((jobs.remove(0).reply, Err(error))),
            Err(_) => jobs.into_iter().for_each(|job| self.start(vec![job])),
        }
    }

    fn finish(&mut self, Step { jobs, started, rows }: Step) -> Result<(), DeviceError> {
        let (rows, first_token) = (rows.wait()?, Instant::now());
        for (job, row) in jobs.into_iter().zip(rows) {
            let (prompt_tokens, output) = (job.prepared.prompt_tokens(), self.output(&job, row));
            let outcome = output.map(|output| {
                let log_probability = log_probability(&output);
                Response { output, prompt_tokens, started, first_token, log_probability }
            });
            self.finished.push((job.reply, outcome));
        }
        Ok(())
    }

    fn output(&self, job: &Job, row: Vec<f32>) -> Result<Output, ModelError> {
        if !row.iter().all(|value| value.is_finite()) {
            Err(ModelError::NotFinite)
        } else if self.encoder.task() == Task::Classify {
            let labels = job.adapter.as_ref().map_or(self.encoder.labels(), |adapter| &adapter.labels);
            Ok(Output::Scores(labels.iter().cloned().zip(row).collect()))
        } else {
            Ok(Output::Embedding(row))
        }
    }
}

/// That of the likeliest label. A lone label's probability can round to 0, which has no logarithm.
fn log_probability(output: &Output) -> Option<f32> {
    let Output::Scores(scores) = output else { return None };
    Some(scores.iter().map(|(_, probability)| *probability).fold(f32::MIN_POSITIVE, f32::max).ln())
}

impl Batcher for Encoding {
    fn room(&self) -> usize {
        self.batch_size().saturating_sub(self.waiting.len())
    }

    fn batch_size(&self) -> usize {
        self.encoder.step_size().sequences
    }

    fn priorities(&self) -> Box<dyn Iterator<Item = i32> + '_> {
        Box::new(self.waiting.priorities())
    }

    fn add(&mut self, job: Job) {
        self.waiting.push(job.priority(), job);
    }

    fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || !self.under_way.is_empty()
    }

    fn plan(&mut self) {
        self.waiting.retain(|job| !job.reply.is_cancelled());
        let (budget, mut tokens) = (self.encoder.step_size().tokens, 0);
        let highest = self.waiting.highest();
        // The first text goes in even if it is over the budget alone. Urgent ones wait for no padding.
        while self.waiting.highest() == highest
            && self.planned.len() < self.batch_size()
            && let Some(job) = self.waiting.pop_if(|job| tokens == 0 || tokens + job.prepared.prompt_tokens() <= budget)
        {
            tokens += job.prepared.prompt_tokens();
            self.planned.push(job);
        }
        self.totals.prompt_tokens += tokens as u64;
    }

    fn step(&mut self) -> Result<Finished, DeviceError> {
        let (mut due, planned) = (mem::take(&mut self.under_way), mem::take(&mut self.planned));
        if !planned.is_empty() {
            self.start(planned);
        }
        due.extend(self.under_way.extract_if(.., |step| step.rows.is_ready()));
        due.into_iter().try_for_each(|step| self.finish(step))?;
        Ok(mem::take(&mut self.finished))
    }

    fn stats(&self) -> ModelStats {
        let running = self.planned.len() + self.under_way.iter().map(|step| step.jobs.len()).sum::<usize>();
        ModelStats { running: running as u64, waiting: self.waiting.len() as u64, ..self.totals }
    }
}
