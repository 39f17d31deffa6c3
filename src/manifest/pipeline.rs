//! A pipeline as a manifest declares it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Name, NameError};

/// `[pipelines.NAME]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineSpec {
    pub input: Name,
    pub output: Name,
    pub model: Name,
    pub dead_letter: Option<Name>,
    #[serde(default)]
    pub format: Format,
    #[serde(default)]
    pub start: Start,
    pub system: Option<String>,
    pub prompt: Option<String>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub seed: Option<u64>,
    pub stop: Option<Stop>,
    /// The default depends on the model's task.
    pub too_long: Option<TooLong>,
    #[serde(default = "Included::all")]
    pub include: Vec<Included>,
    /// Labels. It runs only on nodes that have one of them, or anywhere if there are none.
    #[serde(default)]
    pub nodes: BTreeSet<Name>,
}

impl PipelineSpec {
    pub fn may_run_on(&self, labels: &BTreeSet<Name>) -> bool {
        self.nodes.is_empty() || !self.nodes.is_disjoint(labels)
    }

    pub fn dead_letter_topic(&self, pipeline: &Name) -> Result<Name, NameError> {
        self.dead_letter.clone().map_or_else(|| format!("{pipeline}.dlq").parse(), Ok)
    }
}

/// How a record's value is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Text,
}

/// Where a new pipeline begins in its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

/// What becomes of a prompt that does not fit the model's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TooLong {
    DeadLetter,
    Truncate,
}

/// The optional parts of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Included {
    Input,
    Request,
}

impl Included {
    fn all() -> Vec<Included> {
        vec![Included::Input, Included::Request]
    }
}

/// One stop string or several, as OpenAI's requests write them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Stop {
    One(String),
    Several(Vec<String>),
}

impl From<Stop> for Vec<String> {
    fn from(stop: Stop) -> Vec<String> {
        match stop {
            Stop::One(text) => vec![text],
            Stop::Several(texts) => texts,
        }
    }
}
