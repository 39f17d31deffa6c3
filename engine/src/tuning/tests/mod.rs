mod references;
mod runs;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor, safetensors};
use serde::Deserialize;
use tempfile::TempDir;

use super::*;
use crate::request::{Input, Message};
use crate::types::TokenId;

/// Those of the recordings.
const THREE_STEPS: Settings = Settings { rank: Some(2), epochs: Some(3), learning_rate: Some(0.01), seed: 0 };

pub fn reference(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/references").join(name)
}

fn tiny(name: &str) -> PathBuf {
    reference("tiny").join(name)
}

/// What `tests/references/record_tuning.py` wrote in one folder, beside an adapter.
pub struct Case {
    pub folder: PathBuf,
    pub base: PathBuf,
    pub examples: Vec<Example>,
    losses: Vec<f32>,
    tokens: Vec<TokenId>,
    recorded: HashMap<String, Tensor>,
}

impl Case {
    pub fn read(name: &str) -> Self {
        #[derive(Deserialize)]
        struct Written {
            base: String,
            examples: Vec<Row>,
            losses: Option<Vec<f32>>,
            tokens: Option<Vec<TokenId>>,
        }

        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Row {
            Answer { prompt: Vec<Message>, answer: String },
            Preference { prompt: Vec<Message>, chosen: String, rejected: String },
            Label { text: String, label: String },
            Score { text: String, score: f32 },
        }

        let folder = reference("tuning").join(name);
        let written: Written = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        let example = |row| match row {
            Row::Answer { prompt, answer } => Example::Answer { input: Input::Chat(prompt), answer },
            Row::Preference { prompt, chosen, rejected } => {
                Example::Preference { input: Input::Chat(prompt), chosen, rejected }
            }
            Row::Label { text, label } => Example::Label { text, label },
            Row::Score { text, score } => Example::Score { text, score },
        };
        Self {
            base: tiny(&written.base),
            examples: written.examples.into_iter().map(example).collect(),
            losses: written.losses.unwrap_or_default(),
            tokens: written.tokens.unwrap_or_default(),
            recorded: safetensors::load(folder.join("recorded.safetensors"), &Device::Cpu).unwrap(),
            folder,
        }
    }

    fn tuner(&self, cpu: Cpu, precision: Precision) -> Tuner {
        let cores = Arc::new(Cores::new(cpu));
        Tuner::start(cores, &self.base, Some(&self.folder), precision, &self.examples, THREE_STEPS).unwrap()
    }
}

/// Gives the losses.
fn finish(tuner: &mut Tuner) -> Vec<f32> {
    (tuner.steps_done()..tuner.steps()).map(|_| tuner.step().unwrap().loss).collect()
}

fn saved(tuner: &Tuner) -> TempDir {
    let folder = TempDir::new().unwrap();
    tuner.save(folder.path()).unwrap();
    folder
}

/// The loss and gradient at the start, on all the examples at once.
pub fn differentiate(objective: &dyn Objective) -> (f32, Vec<f32>) {
    let (mut gradient, all) = (vec![0.0; objective.start().len()], Vec::from_iter(0..objective.examples()));
    (objective.differentiate(objective.start(), &all, &mut gradient).unwrap().loss, gradient)
}

/// `tolerance` is a share of the length of `expected`.
#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let distance = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum::<f32>().sqrt();
    let length = expected.iter().map(|number| number * number).sum::<f32>().sqrt();
    assert!(length > 0.0 && distance <= tolerance * length, "{what} is off by {distance} in {length}");
}
