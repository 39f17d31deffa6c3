//! What a tuning run takes and gives.

use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;

use crate::adapter::RANK_MAX;
use crate::load_error::LoadError;
use crate::request::Input;

pub const EPOCHS_MAX: usize = 1000;
pub const LEARNING_RATE_MAX: f32 = 10.0;

/// Something to learn from. The examples of one run are all of one kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Example {
    /// What a generator should answer (SFT).
    Answer { input: Input, answer: String },
    /// Which of two answers a generator should prefer (DPO).
    Preference { input: Input, chosen: String, rejected: String },
    /// What a classifier should say. A label that it lacks is added to its head.
    Label { text: String, label: String },
    /// What a reward model, which is a classifier with one label, should give: from 0 to 1.
    Score { text: String, score: f32 },
}

/// What is `None` is chosen from the kind and number of the examples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    /// Of a new LoRA adapter. One that is tuned further keeps its own, and a head has none.
    pub rank: Option<usize>,
    pub epochs: Option<usize>,
    /// At its peak.
    pub learning_rate: Option<f32>,
    pub seed: u64,
}

impl Settings {
    pub fn check(&self) -> Result<(), TuneError> {
        for (setting, value, max) in [("rank", self.rank, RANK_MAX), ("epochs", self.epochs, EPOCHS_MAX)] {
            if let Some(value) = value.filter(|value| !(1..=max).contains(value)) {
                return Err(TuneError::OutOfRange {
                    setting,
                    value: value.to_string(),
                    expected: format!("1 to {max}"),
                });
            }
        }
        match self.learning_rate {
            Some(rate) if !(rate > 0.0 && rate <= LEARNING_RATE_MAX) => Err(TuneError::OutOfRange {
                setting: "learning_rate",
                value: rate.to_string(),
                expected: format!("above 0, and at most {LEARNING_RATE_MAX}"),
            }),
            _ => Ok(()),
        }
    }
}

/// One update of the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// On its batch, before the update. Finite.
    pub loss: f32,
    /// Of the batch's prompts and answers, or of its texts.
    pub tokens: usize,
}

/// How the weights do on one example.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    /// Finite, and lower is better.
    pub loss: f32,
    /// Whether greedy decoding gives the answer, the chosen answer is the likelier by the token, or the label comes
    /// first. `None` for a score.
    pub is_right: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum TuneError {
    #[error(transparent)]
    Load(#[from] LoadError),

    #[error("{setting} is {value}, but must be {expected}")]
    OutOfRange { setting: &'static str, value: String, expected: String },

    #[error("{model} cannot learn from {examples}")]
    WrongExamples { model: &'static str, examples: &'static str },

    #[error("none of the {given} examples can be used: each is empty, or too long, or not an input for this model")]
    NoExamples { given: usize },

    #[error("tuning runs on the CPU, where this model's weights would take {needed}, and {free} of memory is free")]
    DoesNotFit { needed: ByteSize, free: ByteSize },

    #[error("the run diverged at step {step}; use a lower learning rate")]
    Diverged { step: usize },

    #[error("the run has taken all of its {steps} steps")]
    Finished { steps: usize },

    #[error("cannot resume from {}: {reason}", path.display())]
    Checkpoint { path: PathBuf, reason: String },

    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },

    #[error("tuning failed: {0}")]
    Failed(String),
}

impl From<candle_core::Error> for TuneError {
    fn from(error: candle_core::Error) -> Self {
        // Later lines are a backtrace.
        Self::Failed(error.to_string().lines().next().unwrap_or_default().to_owned())
    }
}
