//! Fine-tuning: LoRA for decoders, and heads for classifiers.

mod terms;

use std::convert::Infallible;
use std::path::Path;

pub use terms::{Assessment, Example, Settings, Step, TuneError};

use crate::engine::Engine;
use crate::types::Precision;

/// One run. Every method blocks.
pub struct Tuner(Infallible);

impl Engine {
    /// Starts a run on the model in `base`. It begins at the adapter in `from`, whose shape it keeps.
    pub fn tuner(
        &self,
        _base: &Path,
        _from: Option<&Path>,
        _precision: Option<Precision>,
        examples: &[Example],
        _settings: Settings,
    ) -> Result<Tuner, TuneError> {
        Err(TuneError::NoExamples { given: examples.len() })
    }
}

impl Tuner {
    pub fn steps(&self) -> usize {
        match self.0 {}
    }

    pub fn steps_done(&self) -> usize {
        match self.0 {}
    }

    /// How many of the examples are too long or unusable.
    pub fn skipped(&self) -> usize {
        match self.0 {}
    }

    pub fn step(&mut self) -> Result<Step, TuneError> {
        match self.0 {}
    }

    /// With the present weights, which before the first step answer as `from` does. `None` for an unusable example.
    pub fn assess(&self, _examples: &[Example]) -> Result<Vec<Option<Assessment>>, TuneError> {
        match self.0 {}
    }

    /// Writes the present weights as a PEFT adapter.
    pub fn save(&self, _folder: &Path) -> Result<(), TuneError> {
        match self.0 {}
    }

    /// Replaces `file`, atomically, with all that [`Tuner::resume`] needs.
    pub fn checkpoint(&self, _file: &Path) -> Result<(), TuneError> {
        match self.0 {}
    }

    /// Goes on from a checkpoint of a run with the same examples and settings. After an error nothing has changed.
    pub fn resume(&mut self, _file: &Path) -> Result<(), TuneError> {
        match self.0 {}
    }
}
