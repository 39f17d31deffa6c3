//! What turns an encoder's rows into an answer: a classifier, or the pooling of sentence-transformers.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::config::Config;
use crate::backend::{Activation, Backend, Later, Pooling};
use crate::load_error::LoadError;
use crate::models::config::ConfigFile;
use crate::models::weights::{Bias, Weights};
use crate::types::Task;

const POOLING_FOLDER: &str = "1_Pooling";

pub enum Head<B: Backend> {
    Classifier {
        pooler: B::Linear,
        scorer: B::Linear,
        labels: Vec<String>,
        /// Whether each label has a probability of its own, rather than a share of one.
        independent: bool,
    },
    Embedder {
        pooling: Pooling,
        normalize: bool,
        max_tokens: Option<usize>,
    },
}

impl<B: Backend> Head<B> {
    pub fn classifier(config: &Config, file: &ConfigFile, weights: &Weights<B>) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Options {
            id2label: Option<BTreeMap<usize, String>>,
            problem_type: Option<String>,
        }

        let Options { id2label, problem_type } = file.parse()?;
        // `transformers` leaves the labels out when they are its default.
        let labels = id2label.unwrap_or_else(|| (0..2).map(|id| (id, format!("LABEL_{id}"))).collect());
        if labels.is_empty() || !labels.keys().copied().eq(0..labels.len()) {
            return Err(file.invalid("id2label must number its labels from 0, without gaps"));
        }
        let independent = match problem_type.as_deref() {
            None | Some("single_label_classification") => labels.len() == 1,
            Some("multi_label_classification") => true,
            Some(other) => return Err(file.unsupported("problem_type", format!("{other:?}"), "classification")),
        };
        let (hidden, (pooler, activation)) = (config.hidden, config.names.pooler);
        Ok(Self::Classifier {
            pooler: weights.linear(&[(pooler, hidden)], hidden, Bias::With, activation)?,
            scorer: weights.linear(&[("classifier", labels.len())], hidden, Bias::With, Activation::Identity)?,
            labels: labels.into_values().collect(),
            independent,
        })
    }

    /// Follows the files of sentence-transformers. Without them it takes the mean, as that library does.
    pub fn embedder(folder: &Path) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Module {
            path: String,
            r#type: String,
        }

        let (mut pooling, mut normalize, mut max_tokens) = (Pooling::Mean, false, None);
        if let Some(file) = ConfigFile::read_if_present(folder.join("modules.json"))? {
            for Module { path, r#type } in file.parse::<Vec<Module>>()? {
                match (r#type.rsplit('.').next(), path.as_str()) {
                    (Some("Transformer"), "") => {}
                    (Some("Pooling"), POOLING_FOLDER) => pooling = read_pooling(folder)?,
                    (Some("Normalize"), _) => normalize = true,
                    _ => {
                        let supported = "only Transformer, Pooling (in 1_Pooling) and Normalize";
                        return Err(file.unsupported("a module", format!("{type} in {path:?}"), supported));
                    }
                }
            }
        }
        if let Some(file) = ConfigFile::read_if_present(folder.join("sentence_bert_config.json"))? {
            file.require("do_lower_case", "false")?;
            max_tokens = file.optional_size("max_seq_length")?;
        }
        Ok(Self::Embedder { pooling, normalize, max_tokens })
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Classifier { .. } => Task::Classify,
            Self::Embedder { .. } => Task::Embed,
        }
    }

    pub fn pooling(&self) -> Pooling {
        match self {
            Self::Classifier { .. } => Pooling::First,
            Self::Embedder { pooling, .. } => *pooling,
        }
    }

    pub fn max_tokens(&self) -> Option<usize> {
        match self {
            Self::Classifier { .. } => None,
            Self::Embedder { max_tokens, .. } => *max_tokens,
        }
    }

    pub fn labels(&self) -> &[String] {
        match self {
            Self::Classifier { labels, .. } => labels,
            Self::Embedder { .. } => &[],
        }
    }

    /// Takes one pooled row per sequence. The other two matrices are working space.
    pub fn finish(
        &self,
        backend: &B,
        pooled: &B::Matrix,
        spare: &mut B::Matrix,
        scores: &mut B::Matrix,
    ) -> Later<Vec<Vec<f32>>> {
        let (rows, convert): (_, fn(&mut [f32])) = match self {
            Self::Classifier { pooler, scorer, independent, .. } => {
                backend.linear(pooled, pooler, spare);
                backend.linear(spare, scorer, scores);
                (&*scores, if *independent { sigmoid } else { softmax })
            }
            Self::Embedder { normalize: true, .. } => (pooled, scale_to_unit_length),
            Self::Embedder { normalize: false, .. } => return backend.to_host(pooled),
        };
        backend.to_host(rows).map(move |mut answers| {
            answers.iter_mut().for_each(|answer| convert(answer));
            answers
        })
    }
}

fn read_pooling(folder: &Path) -> Result<Pooling, LoadError> {
    /// Newer versions of the library write `pooling_mode`, and older ones a flag for each mode.
    #[derive(Deserialize)]
    struct Options {
        pooling_mode: Option<String>,
        #[serde(flatten)]
        others: BTreeMap<String, serde_json::Value>,
    }

    let file = ConfigFile::read(folder.join(POOLING_FOLDER).join("config.json"))?;
    let Options { pooling_mode, others } = file.parse()?;
    let flagged = others.iter().filter(|(_, on)| **on == true).filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
    let mode = pooling_mode.unwrap_or_else(|| flagged.collect::<Vec<_>>().join(" and "));
    match mode.as_str() {
        "mean" | "mean_tokens" | "" => Ok(Pooling::Mean),
        "cls" | "cls_token" => Ok(Pooling::First),
        "max" | "max_tokens" => Ok(Pooling::Max),
        _ => Err(file.unsupported("the pooling mode", mode, "one of mean, cls and max")),
    }
}

fn sigmoid(logits: &mut [f32]) {
    logits.iter_mut().for_each(|logit| *logit = (1.0 + (-*logit).exp()).recip());
}

fn softmax(logits: &mut [f32]) {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - highest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|weight| *weight /= total);
}

fn scale_to_unit_length(embedding: &mut [f32]) {
    let length = embedding.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    embedding.iter_mut().for_each(|value| *value /= length);
}
