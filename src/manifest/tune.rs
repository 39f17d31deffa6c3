//! The key of a pipeline that says when and how it learns from its feedback.

use std::fmt;
use std::num::NonZeroU32;

use fatwood_engine::Task;
use serde::{Deserialize, Serialize};

const EPOCHS_MAX: u32 = 1000;
const RANK_MAX: u32 = 64;
const MIN_SCORE_DEFAULT: f64 = 0.8;

/// The `tune` key, and the flags of `fatwood tune`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in { every_examples = 500 }")]
pub struct TuneSpec {
    /// By default `sft` for a model that generates, and `head` for one that classifies.
    pub method: Option<Method>,
    /// How many new examples start a run. Without it, only the command does.
    pub every_examples: Option<NonZeroU32>,
    pub min_score: Option<f64>,
    pub epochs: Option<NonZeroU32>,
    pub learning_rate: Option<f64>,
    pub rank: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Learn the corrections, and the answers that scored well
    Sft,
    /// Learn to prefer each correction to the answer that it corrects
    Dpo,
    /// Train a classifier's or a reward model's head
    Head,
}

impl TuneSpec {
    /// The score from which an answer is an example as it stands.
    pub fn min_score(&self) -> f64 {
        self.min_score.unwrap_or(MIN_SCORE_DEFAULT)
    }

    pub fn method_for(&self, task: Task) -> Result<Method, String> {
        match (task, self.method) {
            (Task::Generate, None) => Ok(Method::Sft),
            (Task::Generate, Some(method @ (Method::Sft | Method::Dpo))) => Ok(method),
            (Task::Classify, None | Some(Method::Head)) => Ok(Method::Head),
            (Task::Embed, _) => Err("a model that embeds cannot be tuned".to_owned()),
            (task, Some(method)) => Err(format!("the method {method} is not for a model whose task is {task}")),
        }
    }

    /// What this leaves open comes from `others`.
    pub fn or(self, others: TuneSpec) -> TuneSpec {
        TuneSpec {
            method: self.method.or(others.method),
            every_examples: self.every_examples.or(others.every_examples),
            min_score: self.min_score.or(others.min_score),
            epochs: self.epochs.or(others.epochs),
            learning_rate: self.learning_rate.or(others.learning_rate),
            rank: self.rank.or(others.rank),
        }
    }

    /// The first key that is out of range, and its problem.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        if !(0.0..=1.0).contains(&self.min_score()) {
            Some(("min_score", "this is a score, from 0 to 1".to_owned()))
        } else if self.learning_rate.is_some_and(|rate| !(rate > 0.0 && rate <= 1.0)) {
            Some(("learning_rate", "this is above 0 and at most 1, such as 0.0005".to_owned()))
        } else if self.epochs.is_some_and(|epochs| epochs.get() > EPOCHS_MAX) {
            Some(("epochs", format!("the limit is {EPOCHS_MAX}")))
        } else if self.rank.is_some_and(|rank| rank.get() > RANK_MAX) {
            Some(("rank", format!("the limit is {RANK_MAX}")))
        } else {
            None
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Method::Sft => "sft",
            Method::Dpo => "dpo",
            Method::Head => "head",
        })
    }
}
