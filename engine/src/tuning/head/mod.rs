//! The head of a classifier, from corrected labels, or that of a reward model, from scores. The encoder is frozen, so
//! each text goes through it once.

mod features;
mod scorer;

use std::collections::HashMap;

use candle_core::{Device, Tensor, Var};
use serde::Deserialize;

use self::features::Features;
use self::scorer::Scorer;
use super::autograd::{self, softplus};
use super::kernels::add;
use super::objective::{Objective, Source};
use super::plan::Pace;
use super::terms::{Assessment, Example, Step, TuneError};
use crate::adapter::{Adapter, CLASSIFIER, LABELS_MAX};
use crate::load_error::LoadError;
use crate::models::{self, ConfigFile};
use crate::types::{Task, TokenId};

/// A longer correction is a remark, and no label.
const LABEL_BYTES_MAX: usize = 256;

/// `−ln 0.0001`: the most that one label costs in an assessment, and what one costs that the head does not have.
const ASSESSED_LOSS_MAX: f32 = 9.210_34;

/// How many texts are assessed at once.
const ASSESSED_TEXTS: usize = 256;

#[derive(Clone, Copy)]
enum Target {
    Label(usize),
    Score(f32),
}

pub struct Corrections {
    features: Features,
    scorer: Scorer,
    /// The live head's, and then the new ones in the order of the examples.
    labels: Labels,
    /// For each example: a row of features, its target and its length.
    rows: Vec<f32>,
    targets: Vec<Target>,
    tokens: Vec<usize>,
    start: Vec<f32>,
}

#[derive(Default)]
struct Labels {
    names: Vec<String>,
    places: HashMap<String, usize>,
}

impl Labels {
    fn push(&mut self, name: &str) {
        self.places.entry(name.to_owned()).or_insert(self.names.len());
        self.names.push(name.to_owned());
    }

    /// Adds it if it is new and there is room.
    fn admit(&mut self, name: &str) -> Option<usize> {
        if !self.places.contains_key(name) && self.names.len() < LABELS_MAX {
            self.push(name);
        }
        self.places.get(name).copied()
    }
}

impl Corrections {
    pub fn load(source: Source, examples: &[Example]) -> Result<Self, TuneError> {
        check_task(&source, &examples[0])?;
        let (cores, features) = (source.cores, Features::load(source)?);
        let wrong = |model, examples| Err(TuneError::WrongExamples { model, examples });
        match (&examples[0], features.labels.len()) {
            (Example::Label { .. }, 1) => return wrong("a reward model, which has one label,", "labels"),
            (Example::Score { .. }, 2..) => return wrong("a classifier with several labels", "scores"),
            _ => {}
        }

        let mut labels = Labels::default();
        features.labels.iter().for_each(|name| labels.push(name));
        let read = examples.iter().filter_map(|example| read(&features, example, |name| labels.admit(name)));
        let (texts, targets): (Vec<_>, Vec<_>) = read.unzip();
        if texts.is_empty() {
            return Err(TuneError::NoExamples { given: examples.len() });
        }
        let rows = features.compute(&Vec::from_iter(texts.iter().map(Vec::as_slice)))?;
        let scorer = Scorer::new(cores, &features.adapter.replaced[CLASSIFIER], labels.names.len(), &rows)?;
        let (tokens, start) = (texts.iter().map(Vec::len).collect(), vec![0.0; scorer.weights()]);
        Ok(Self { features, scorer, labels, rows, targets, tokens, start })
    }

    /// A head that has learnt nothing is the live one, which has none of the new labels.
    fn labels_of(&self, weights: &[f32]) -> usize {
        if weights == self.start { self.features.labels.len() } else { self.labels.names.len() }
    }

    fn assess_few(&self, weights: &[f32], few: &[&(Vec<TokenId>, Target)]) -> Result<Vec<Assessment>, TuneError> {
        let rows = self.features.compute(&Vec::from_iter(few.iter().map(|(text, _)| text.as_slice())))?;
        let (change, labels) = (Tensor::new(weights, &Device::Cpu)?, self.labels_of(weights));
        let logits = self.scorer.logits(&change, &rows)?.narrow(1, 0, labels)?.contiguous()?;
        let assess = |(row, &&(_, target)): (usize, &&(Vec<TokenId>, Target))| {
            let logits = logits.narrow(0, row, 1)?;
            let loss = || losses(&logits, &[target])?.sum_all()?.to_scalar::<f32>();
            Ok(match target {
                Target::Score(_) => Assessment { loss: loss()?, is_right: None },
                Target::Label(label) if label >= labels => {
                    Assessment { loss: ASSESSED_LOSS_MAX, is_right: Some(false) }
                }
                Target::Label(label) => Assessment {
                    loss: loss()?.clamp(0.0, ASSESSED_LOSS_MAX),
                    is_right: Some(logits.flatten_all()?.argmax(0)?.to_scalar::<u32>()? as usize == label),
                },
            })
        };
        few.iter().enumerate().map(assess).collect()
    }
}

impl Objective for Corrections {
    fn examples(&self) -> usize {
        self.targets.len()
    }

    fn start(&self) -> &[f32] {
        &self.start
    }

    fn pace(&self) -> Pace {
        // Some hundreds of steps, however few the examples.
        let examples = self.examples();
        let batch = examples.div_ceil(16).min(32);
        Pace { batch, epochs: 320_usize.div_ceil(examples.div_ceil(batch)).clamp(4, 40), learning_rate: 0.1 }
    }

    fn differentiate(&self, weights: &[f32], batch: &[usize], gradient: &mut [f32]) -> Result<Step, TuneError> {
        let (change, width) = (Var::new(weights, &Device::Cpu)?, self.scorer.width());
        let rows = Vec::from_iter(batch.iter().map(|index| &self.rows[index * width..][..width])).concat();
        let targets = Vec::from_iter(batch.iter().map(|&index| self.targets[index]));
        let loss = losses(&self.scorer.logits(&change, &rows)?, &targets)?.mean_all()?;
        let gradients = loss.backward()?;
        autograd::read(gradients.get(&change).expect("the loss depends on it"), |slopes| add(gradient, slopes))?;
        Ok(Step { loss: loss.to_scalar()?, tokens: batch.iter().map(|&index| self.tokens[index]).sum() })
    }

    fn assess(&self, weights: &[f32], examples: &[Example]) -> Result<Vec<Option<Assessment>>, TuneError> {
        let place = |name: &str| Some(self.labels.places.get(name).copied().unwrap_or(usize::MAX));
        let is_its_kind =
            |(_, target): &(_, Target)| matches!(target, Target::Score(_)) == (self.labels.names.len() == 1);
        let read: Vec<_> = examples.iter().map(|it| read(&self.features, it, place).filter(is_its_kind)).collect();
        let usable: Vec<_> = read.iter().flatten().collect();
        let assessed: Vec<_> =
            usable.chunks(ASSESSED_TEXTS).map(|few| self.assess_few(weights, few)).collect::<Result<_, _>>()?;
        let mut assessments = assessed.into_iter().flatten();
        Ok(read.iter().map(|example| example.as_ref().and_then(|_| assessments.next())).collect())
    }

    fn adapter(&self, weights: &[f32]) -> Result<Adapter, TuneError> {
        let (mut adapter, labels) = (self.features.adapter.clone(), self.labels_of(weights));
        adapter.replaced.insert(CLASSIFIER.to_owned(), self.scorer.fold(weights, labels)?);
        adapter.labels = Some(self.labels.names[..labels].to_vec());
        Ok(adapter)
    }
}

/// Refuses what it can before any weights are read.
fn check_task(source: &Source, example: &Example) -> Result<(), TuneError> {
    #[derive(Deserialize)]
    struct Options {
        problem_type: Option<String>,
    }

    let is_multi_label = || -> Result<_, LoadError> {
        let Options { problem_type } = ConfigFile::read(source.folder.join("config.json"))?.parse()?;
        Ok(problem_type.as_deref() == Some("multi_label_classification"))
    };
    let (model, examples) = match example {
        _ if models::inspect(source.folder)? == Task::Embed => ("a model that embeds", "feedback"),
        Example::Answer { .. } | Example::Preference { .. } => ("a classifier", "answers or preferences"),
        Example::Label { .. } if is_multi_label()? => ("a multi-label classifier", "a single label for each text"),
        _ => return Ok(()),
    };
    Err(TuneError::WrongExamples { model, examples })
}

/// `None` if the example is unusable, or its label has no `place`.
fn read(
    features: &Features,
    example: &Example,
    place: impl FnOnce(&str) -> Option<usize>,
) -> Option<(Vec<TokenId>, Target)> {
    match example {
        Example::Label { text, label } if (1..=LABEL_BYTES_MAX).contains(&label.len()) => {
            Some((features.tokenize(text)?, Target::Label(place(label)?)))
        }
        Example::Score { text, score } if (0.0..=1.0).contains(score) => {
            Some((features.tokenize(text)?, Target::Score(*score)))
        }
        _ => None,
    }
}

/// The cross-entropy of each row with its target: through a sigmoid if it has one logit, and otherwise a softmax.
fn losses(logits: &Tensor, targets: &[Target]) -> candle_core::Result<Tensor> {
    let labels = logits.dim(1)?;
    let mut wanted = vec![0.0; logits.elem_count()];
    for (row, target) in wanted.chunks_mut(labels).zip(targets) {
        match *target {
            Target::Label(label) => row[label] = 1.0,
            Target::Score(score) => row[0] = score,
        }
    }
    let normaliser = if labels == 1 { softplus(logits)?.sum(1)? } else { logits.log_sum_exp(1)? };
    normaliser - (logits * Tensor::from_vec(wanted, logits.shape(), &Device::Cpu)?)?.sum(1)?
}
