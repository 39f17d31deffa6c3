//! Which results an export has, and in what format.

use serde::{Deserialize, Serialize};

use crate::manifest::{Name, TuneSpec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// The corrections, and the answers that scored well
    Sft,
    /// Each correction, with the answer that it corrects
    Dpo,
    /// Answers, each marked as desirable or not
    Kto,
    /// Every result, with its feedback if it has any
    Jsonl,
}

/// TRL has a layout for each, and reads only one in a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Prompts {
    /// Lists of messages
    Chat,
    /// Texts to continue or to classify
    Raw,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub format: Format,
    /// When the results were written: from this on, and before the next.
    pub from_ms: Option<i64>,
    pub to_ms: Option<i64>,
    /// A result's `version`, or its `model`.
    pub version: Option<String>,
    pub min_score: Option<f64>,
    pub max_score: Option<f64>,
    pub prompts: Option<Prompts>,
    /// Whether an empty line and a summary follow the rows.
    #[serde(default)]
    pub summary: bool,
}

impl Selection {
    pub fn fault(&self) -> Option<&'static str> {
        if [self.min_score, self.max_score].iter().flatten().any(|score| !(0.0..=1.0).contains(score)) {
            Some("a score is from 0 to 1")
        } else if self.min_score.zip(self.max_score).is_some_and(|(min, max)| min > max) {
            Some("the least score is above the greatest")
        } else if self.from_ms.zip(self.to_ms).is_some_and(|(from, to)| from > to) {
            Some("the time to export from is after the time to export to")
        } else if self.format == Format::Jsonl && self.prompts.is_some() {
            Some("jsonl has every kind of prompt; choose one only for sft, dpo or kto")
        } else {
            None
        }
    }

    /// The score from which an answer is an SFT example as it stands.
    pub fn example_score(&self) -> f64 {
        self.min_score.unwrap_or_else(|| TuneSpec::default().min_score())
    }

    pub(super) fn has_result(&self, time_ms: i64, model: &Name, version: &str) -> bool {
        self.from_ms.is_none_or(|from| from <= time_ms)
            && self.to_ms.is_none_or(|to| time_ms < to)
            && self.version.as_deref().is_none_or(|wanted| wanted == version || wanted == model.as_str())
    }

    /// Without a score, a result is within no bound.
    pub(super) fn has_score(&self, score: Option<f64>) -> bool {
        self.min_score.is_none_or(|min| score.is_some_and(|score| min <= score))
            && self.max_score.is_none_or(|max| score.is_some_and(|score| score <= max))
    }
}
