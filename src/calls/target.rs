//! What a call can name: a pipeline, or a model.

use std::sync::Arc;

use fatwood_engine::Task;

use crate::manifest::{Format, Name};

#[derive(Clone, Debug)]
pub struct Target {
    /// What to call it by. That is `models/<name>` for a model whose name a pipeline has too.
    pub name: String,
    pub kind: TargetKind,
    /// The model itself, or the pipeline's live one. `None` for a pipeline without a model.
    pub model: Option<Name>,
    /// `None` without a model, and until some node has loaded it. So is the version.
    pub task: Option<Task>,
    pub version: Option<Arc<str>>,
    /// In the order of its scores. Empty unless it classifies on a node's own engine.
    pub labels: Vec<String>,
    /// That of a pipeline's input. A model takes JSON.
    pub format: Format,
    /// Whether a `prompt` makes the request of a record.
    pub has_prompt: bool,
    /// Whether a node can answer for it now.
    pub is_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TargetKind {
    Pipeline,
    Model,
}
