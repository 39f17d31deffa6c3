//! The frozen part of a classifier. It is the network that serves, so a head trains on what it will be given.

use candle_core::{DType, Tensor};
use parking_lot::Mutex;

use crate::adapter::{Adapter, CLASSIFIER, Dense};
use crate::backend::{CacheBudget, Fitted, Span};
use crate::load_error::LoadError;
use crate::models::{self, Encoder, Network, Weights};
use crate::prepare::Preparer;
use crate::request::{Input, Request};
use crate::sampling::SamplingOptions;
use crate::tuning::objective::Source;
use crate::tuning::terms::TuneError;
use crate::types::TokenId;

/// DistilBERT's pooler. PEFT takes it for part of the head, because of how its name ends, and so wants it saved.
const PRE_CLASSIFIER: &str = "pre_classifier";

pub struct Features {
    preparer: Preparer,
    encoder: Mutex<Box<dyn Encoder>>,
    fitted: Fitted,
    /// The one that the run starts from, with a whole head even if the base gave it.
    pub adapter: Adapter,
    pub labels: Vec<String>,
}

impl Features {
    pub fn load(source: Source) -> Result<Self, TuneError> {
        let (cpu, mut adapter) = (&source.cores.cpu, source.from.unwrap_or_default());
        let network = models::load(cpu, source.folder, source.precision, &CacheBudget::default())?;
        let preparer = Preparer::load(source.folder, &network)?;
        let Network::Encoder(mut encoder) = network else { unreachable!("a decoder has no head to train") };
        let labels = adapter.labels_over(encoder.labels());

        let inputs = encoder.features(&[Span::whole(&[TokenId(0)], &[])]).wait().map_err(LoadError::from)?[0].len();
        let files = Weights::open(cpu, source.folder, source.precision)?;
        for (module, outputs) in [(CLASSIFIER, labels.len()), (PRE_CLASSIFIER, inputs)] {
            let is_adapted = adapter.replaced.contains_key(module) || adapter.loras.contains_key(module);
            if !is_adapted && files.has(&format!("{module}.weight")) {
                let read = |part, shape: &[usize]| -> Result<Tensor, LoadError> {
                    Ok(files.tensor(&format!("{module}.{part}"), shape)?.to_dtype(DType::F32)?)
                };
                let dense = Dense { weight: read("weight", &[outputs, inputs])?, bias: read("bias", &[outputs])? };
                adapter.replaced.insert(module.to_owned(), dense);
            }
        }
        Ok(Self { preparer, fitted: encoder.fitter()(&adapter)?, encoder: Mutex::new(encoder), adapter, labels })
    }

    /// A long text is cut, as it must have been to be answered at all.
    pub fn tokenize(&self, text: &str) -> Option<Vec<TokenId>> {
        let request =
            Request { input: Input::Text(text.to_owned()), sampling: SamplingOptions::default(), truncate: true };
        self.preparer.prepare(&request).ok().map(|prepared| prepared.tokens)
    }

    /// A row for each text, end to end. Each closes with a 1, for the bias to multiply.
    pub fn compute(&self, mut texts: &[&[TokenId]]) -> Result<Vec<f32>, LoadError> {
        let (mut encoder, mut rows) = (self.encoder.lock(), Vec::new());
        let limit = encoder.step_size();
        while !texts.is_empty() {
            let mut tokens = 0;
            let fitting = texts.iter().take(limit.sequences).take_while(|text| {
                tokens += text.len();
                tokens <= limit.tokens
            });
            let (step, rest) = texts.split_at(fitting.count().max(1));
            let spans = step.iter().map(|tokens| Span { adapter: Some(&self.fitted), ..Span::whole(tokens, &[]) });
            for row in encoder.features(&Vec::from_iter(spans)).wait()? {
                rows.extend(row.into_iter().chain([1.0]));
            }
            texts = rest;
        }
        Ok(rows)
    }
}
