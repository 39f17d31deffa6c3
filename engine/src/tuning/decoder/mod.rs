//! LoRA on a decoder, by SFT or DPO, with the losses that TRL's trainers have by default.

mod attention;
mod feed_forward;
mod modules;
mod network;
mod output;
mod pack;
mod projection;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::OnceLock;

use candle_core::{Device, Tensor};

use self::network::Network;
use self::pack::Pack;
pub use self::tokens::EXAMPLE_TOKENS_MAX;
use self::tokens::{Lesson, Reader};
use super::autograd::softplus;
use super::objective::{Objective, Source};
use super::plan::Pace;
use super::terms::{Assessment, Example, Settings, Step, TuneError};
use crate::adapter::Adapter;
use crate::load_error::LoadError;
use crate::models::DecoderConfig;

const RANK: usize = 8;

/// How firmly DPO holds the model to the one it started from.
const BETA: f64 = 0.1;

pub struct Lessons {
    reader: Reader,
    network: Network,
    lessons: Vec<Lesson>,
    /// Each preference's [`margin`] at the start, from when it is first needed.
    references: Vec<OnceLock<f32>>,
    start: Vec<f32>,
    base: Option<String>,
    /// The most in a micro-batch.
    rows_max: usize,
}

/// What the model makes of one answer.
#[derive(Clone, Copy)]
struct Reading {
    log_probability: f32,
    tokens: usize,
    is_greedy: bool,
}

impl Reading {
    fn per_token(self) -> f32 {
        self.log_probability / self.tokens as f32
    }
}

/// How much likelier the chosen answer is than the rejected one.
fn margin(readings: &[Reading]) -> f32 {
    readings[0].log_probability - readings[1].log_probability
}

impl Lessons {
    pub fn load(
        source: Source,
        config: DecoderConfig,
        examples: &[Example],
        settings: Settings,
    ) -> Result<Self, TuneError> {
        if let [Example::Label { .. } | Example::Score { .. }, ..] = examples {
            return Err(TuneError::WrongExamples { model: "a model that generates", examples: "labels or scores" });
        }
        let reader = Reader::load(source.folder, &config)?;
        let lessons: Vec<_> = examples.iter().filter_map(|example| reader.read(example)).collect();
        if lessons.is_empty() {
            return Err(TuneError::NoExamples { given: examples.len() });
        }
        let loras = match &source.from {
            None => modules::fresh(&config, settings.rank.unwrap_or(RANK), settings.seed)?,
            Some(from) => match modules::misfit(&config, from) {
                None => from.loras.clone(),
                Some(module) => {
                    let reason = format!("the model has no {module} of its size");
                    return Err(LoadError::AdapterMisfit(reason).into());
                }
            },
        };
        let network = Network::load(&source, config, &loras)?;
        Ok(Self {
            reader,
            start: network.flatten(&loras)?,
            network,
            references: vec![OnceLock::new(); lessons.len()],
            lessons,
            base: source.from.and_then(|from| from.base),
            rows_max: EXAMPLE_TOKENS_MAX,
        })
    }

    /// Each with the indices of its lessons.
    fn packs(&self, lessons: &[&Lesson]) -> impl Iterator<Item = (Pack, Vec<usize>)> {
        let groups = pack::divide(lessons, self.rows_max).into_iter();
        groups.map(|group| (Pack::new(group.iter().flat_map(|&index| &lessons[index].sequences)), group))
    }

    /// For each lesson, one for each of its answers.
    fn read(&self, weights: &[f32], lessons: &[&Lesson]) -> Result<Vec<Vec<Reading>>, TuneError> {
        let mut all = vec![Vec::new(); lessons.len()];
        for (pack, group) in self.packs(lessons) {
            let predictions = self.network.predict(weights, &pack)?;
            let mut readings = pack.answers.iter().map(|answer| &predictions[answer.clone()]).map(|answer| Reading {
                log_probability: answer.iter().map(|token| token.log_probability).sum(),
                tokens: answer.len(),
                is_greedy: answer.iter().all(|token| token.is_likeliest),
            });
            for index in group {
                all[index].extend(readings.by_ref().take(lessons[index].sequences.len()));
            }
        }
        Ok(all)
    }

    fn references(&self, batch: &[usize]) -> Result<Vec<f32>, TuneError> {
        let new: Vec<_> = batch.iter().copied().filter(|&index| self.references[index].get().is_none()).collect();
        let readings = self.read(&self.start, &Vec::from_iter(new.iter().map(|&index| &self.lessons[index])))?;
        new.iter().zip(readings).for_each(|(&index, readings)| _ = self.references[index].set(margin(&readings)));
        Ok(batch.iter().filter_map(|&index| self.references[index].get().copied()).collect())
    }
}

impl Objective for Lessons {
    fn examples(&self) -> usize {
        self.lessons.len()
    }

    fn start(&self) -> &[f32] {
        &self.start
    }

    fn pace(&self) -> Pace {
        let examples = self.lessons.len();
        // A few examples need many passes to add up to enough steps. A wider model moves further at the same rate.
        let (passes, rate) = if self.lessons[0].is_preference() { (100.0, 0.2) } else { (500.0, 1.0) };
        Pace {
            batch: if examples <= 128 { 4 } else { 8 },
            epochs: ((passes / examples as f32).sqrt().ceil() as usize).min(12),
            learning_rate: rate / self.network.hidden().max(256) as f32,
        }
    }

    fn differentiate(&self, weights: &[f32], batch: &[usize], gradient: &mut [f32]) -> Result<Step, TuneError> {
        let lessons: Vec<_> = batch.iter().map(|&index| &self.lessons[index]).collect();
        let references = lessons[0].is_preference().then(|| self.references(batch)).transpose()?;
        let answer_tokens: usize = lessons.iter().map(|lesson| lesson.sequences[0].answer().len()).sum();
        let mut total = 0.0;
        for (pack, group) in self.packs(&lessons) {
            // Each pack's share of the whole batch's mean: over the answers' tokens, or over the preferences.
            let loss = |log_probabilities: Tensor| {
                let Some(references) = &references else {
                    return log_probabilities.sum_all()? / -(answer_tokens as f64);
                };
                let sum = |nth: usize| {
                    log_probabilities.narrow(0, pack.answers[nth].start, pack.answers[nth].len())?.sum_all()
                };
                let margins = (0..group.len()).map(|nth| sum(2 * nth)? - sum(2 * nth + 1)?);
                let margins = Tensor::stack(&margins.collect::<Result<Vec<_>, _>>()?, 0)?;
                let references = Tensor::from_iter(group.iter().map(|&index| references[index]), &Device::Cpu)?;
                preference_losses(&margins, &references)?.sum_all()? / batch.len() as f64
            };
            total += self.network.differentiate(weights, &pack, loss, gradient)?;
        }
        Ok(Step { loss: total, tokens: lessons.iter().map(|lesson| lesson.tokens()).sum() })
    }

    fn assess(&self, weights: &[f32], examples: &[Example]) -> Result<Vec<Option<Assessment>>, TuneError> {
        let read: Vec<_> = examples.iter().map(|example| self.reader.read(example)).collect();
        let lessons: Vec<_> = read.iter().flatten().collect();
        let now = self.read(weights, &lessons)?;
        let needs_start = weights != self.start && lessons.iter().any(|lesson| lesson.is_preference());
        let at_start = if needs_start { self.read(&self.start, &lessons)? } else { now.clone() };
        let mut assessments = now.iter().zip(&at_start).map(|(now, at_start)| match now[..] {
            [chosen, rejected] => {
                let [now, at_start] = [now, at_start].map(|readings| Tensor::new(margin(readings), &Device::Cpu));
                let loss = preference_losses(&now?, &at_start?)?.to_scalar()?;
                Ok(Assessment { loss, is_right: Some(chosen.per_token() > rejected.per_token()) })
            }
            _ => Ok(Assessment { loss: -now[0].per_token(), is_right: Some(now[0].is_greedy) }),
        });
        read.iter().map(|lesson| lesson.as_ref().and_then(|_| assessments.next()).transpose()).collect()
    }

    fn adapter(&self, weights: &[f32]) -> Result<Adapter, TuneError> {
        Ok(Adapter { base: self.base.clone(), loras: self.network.unflatten(weights)?, ..Adapter::default() })
    }
}

/// `−ln σ(β × (margin − reference))`.
fn preference_losses(margins: &Tensor, references: &Tensor) -> candle_core::Result<Tensor> {
    softplus(&((references - margins)? * BETA)?)
}
