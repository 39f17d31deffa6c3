//! A classifier's head, and the heads that adapters put in its place.

use std::collections::BTreeMap;
use std::{convert, ptr};

use serde::Deserialize;

use super::config::Config;
use crate::adapter::{Adapter, CLASSIFIER, Dense};
use crate::backend::{Activation, Backend, Later, LinearWeights, Site};
use crate::load_error::LoadError;
use crate::models::config::ConfigFile;
use crate::models::fitting::{Joined, check_shape};
use crate::models::weights::{Bias, Weights};
use crate::types::Precision;

pub struct Classifier<B: Backend> {
    pooler: B::Linear,
    scorer: Scorer<B>,
    pub labels: Vec<String>,
    is_multi_label: bool,
}

struct Scorer<B: Backend> {
    layer: B::Linear,
    labels: usize,
}

/// The layers of a head that an adapter replaces.
pub struct Replacement<B: Backend> {
    pooler: Option<B::Linear>,
    scorer: Option<Scorer<B>>,
}

type Conversion = fn(Vec<f32>) -> Vec<f32>;

#[derive(Clone, Copy)]
pub enum Wanted {
    Answers,
    /// What the scorer takes.
    Features,
}

/// The layer between the first token and the scorer.
pub fn pooler(config: &Config) -> Joined {
    let (hidden, (name, activation)) = (config.hidden, config.names.pooler);
    Joined { parts: vec![(name.to_owned(), hidden)], inputs: hidden, activation }
}

impl<B: Backend> Classifier<B> {
    pub fn load(config: &Config, file: &ConfigFile, weights: &Weights<B>) -> Result<Self, LoadError> {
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
        let is_multi_label = match problem_type.as_deref() {
            None | Some("single_label_classification") => false,
            Some("multi_label_classification") => true,
            Some(other) => return Err(file.unsupported("problem_type", format!("{other:?}"), "classification")),
        };
        let pooler = weights.joined(&pooler(config), Bias::With)?;
        let layer = weights.linear(&[(CLASSIFIER, labels.len())], config.hidden, Bias::With, Activation::Identity)?;
        let scorer = Scorer { layer, labels: labels.len() };
        Ok(Self { pooler, scorer, labels: labels.into_values().collect(), is_multi_label })
    }

    /// Takes a pooled row and a head for each sequence. A head is so small that it is run on all the rows, once for
    /// each run of sequences that have it. The two matrices are working space.
    pub fn run(
        &self,
        backend: &B,
        site: Site<B::Batch>,
        pooled: &B::Matrix,
        heads: &[Option<&Replacement<B>>],
        [spare, scores]: [&mut B::Matrix; 2],
        wanted: Wanted,
    ) -> Later<Vec<Vec<f32>>> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for run in heads.chunk_by(|first, second| first.map(ptr::from_ref) == second.map(ptr::from_ref)) {
            let pooler = run[0].and_then(|head| head.pooler.as_ref()).unwrap_or(&self.pooler);
            let scorer = run[0].and_then(|head| head.scorer.as_ref()).unwrap_or(&self.scorer);
            backend.adapted_linear(Some(site), pooled, pooler, spare);
            let (found, convert): (_, Conversion) = match wanted {
                Wanted::Features => (&*spare, convert::identity),
                Wanted::Answers => {
                    backend.linear(spare, &scorer.layer, scores);
                    // Either each label has a probability of its own, or a share of one.
                    (&*scores, if self.is_multi_label || scorer.labels == 1 { sigmoid } else { softmax })
                }
            };
            let rows = start..start + run.len();
            start = rows.end;
            runs.push(backend.to_host(found).map(move |mut all| Vec::from_iter(all.drain(rows).map(convert))));
        }
        Later::join(runs).map(|runs| runs.into_iter().flatten().collect())
    }
}

impl<B: Backend> Replacement<B> {
    /// `None` if the adapter keeps the model's head.
    pub fn fit(
        backend: &B,
        precision: Precision,
        pooler: &Joined,
        adapter: &Adapter,
    ) -> Result<Option<Self>, LoadError> {
        // A trained head can have large weights that cancel against its bias.
        let precision = if B::MIXES_PRECISIONS { Precision::F32 } else { precision };
        let mut head = Self { pooler: None, scorer: None };
        for (module, Dense { weight, bias }) in &adapter.replaced {
            let (outputs, inputs) = weight.dims2()?;
            let upload = |expected, activation| {
                check_shape(module, [inputs, outputs], [pooler.inputs, expected])?;
                let layer = LinearWeights { weights: weight.clone(), bias: Some(bias.to_vec1()?), activation };
                backend.new_linear(&layer, precision)
            };
            if module == CLASSIFIER {
                head.scorer = Some(Scorer { layer: upload(outputs, Activation::Identity)?, labels: outputs });
            } else if *module == pooler.parts[0].0 {
                head.pooler = Some(upload(pooler.inputs, pooler.activation)?);
            } else {
                return Err(LoadError::AdapterMisfit(format!("it replaces {module}, which the model does not have")));
            }
        }
        Ok((!adapter.replaced.is_empty()).then_some(head))
    }
}

fn sigmoid(mut logits: Vec<f32>) -> Vec<f32> {
    logits.iter_mut().for_each(|logit| *logit = (1.0 + (-*logit).exp()).recip());
    logits
}

fn softmax(mut logits: Vec<f32>) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - highest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|weight| *weight /= total);
    logits
}
