//! What turns an encoder's rows into an answer: a classifier, or the pooling of sentence-transformers.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::classifier::Classifier;
use crate::backend::{Backend, Pooling};
use crate::load_error::LoadError;
use crate::models::config::ConfigFile;
use crate::types::Task;

const POOLING_FOLDER: &str = "1_Pooling";

pub enum Head<B: Backend> {
    Classifier(Classifier<B>),
    Embedder { pooling: Pooling, normalize: bool, max_tokens: Option<usize> },
}

impl<B: Backend> Head<B> {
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
            Self::Classifier(_) => Task::Classify,
            Self::Embedder { .. } => Task::Embed,
        }
    }

    pub fn pooling(&self) -> Pooling {
        match self {
            Self::Classifier(_) => Pooling::First,
            Self::Embedder { pooling, .. } => *pooling,
        }
    }

    pub fn max_tokens(&self) -> Option<usize> {
        match self {
            Self::Classifier(_) => None,
            Self::Embedder { max_tokens, .. } => *max_tokens,
        }
    }

    pub fn labels(&self) -> &[String] {
        match self {
            Self::Classifier(classifier) => &classifier.labels,
            Self::Embedder { .. } => &[],
        }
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

pub fn scale_to_unit_length(mut embeddings: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    for embedding in &mut embeddings {
        let length = embedding.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
        embedding.iter_mut().for_each(|value| *value /= length);
    }
    embeddings
}
