//! What a run minimises. Its trainable weights are one flat list, whose layout only it knows.

use std::path::Path;
use std::sync::Arc;

use super::kernels::Cores;
use super::plan::Pace;
use super::terms::{Assessment, Example, Step, TuneError};
use crate::adapter::Adapter;
use crate::types::Precision;

/// The model that a run starts from.
pub struct Source<'a> {
    pub cores: &'a Arc<Cores>,
    pub folder: &'a Path,
    pub precision: Precision,
    pub from: Option<Adapter>,
}

pub trait Objective: Send + Sync {
    /// How many usable examples it has.
    fn examples(&self) -> usize;

    /// The weights that answer as the model did before the run.
    fn start(&self) -> &[f32];

    /// What suits its examples.
    fn pace(&self) -> Pace;

    /// The loss on the examples at these indices. Its slope for each weight is added to `gradient`.
    fn differentiate(&self, weights: &[f32], batch: &[usize], gradient: &mut [f32]) -> Result<Step, TuneError>;

    fn assess(&self, weights: &[f32], examples: &[Example]) -> Result<Vec<Option<Assessment>>, TuneError>;

    fn adapter(&self, weights: &[f32]) -> Result<Adapter, TuneError>;
}
