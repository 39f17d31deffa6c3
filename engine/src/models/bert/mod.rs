//! The BERT encoder: post-norm blocks of full attention and a GELU feed-forward network.
//!
//! DistilBERT is the same network without token types, and with other names for its parts.

mod adapted;
mod classifier;
mod config;
mod head;

use std::mem;

use adapted::Adapted;
use candle_core::{DType, Tensor};
use classifier::{Classifier, Wanted};
pub use config::Family;
use config::{Config, LINEARS};
use head::{Head, scale_to_unit_length};

use super::config::ConfigFile;
use super::fitting::Fitter;
use super::network::Encoder;
use super::weights::{Bias, Weights};
use crate::adapter::LABELS_MAX;
use crate::backend::{
    Activation, Backend, Bounds, Fitted, Later, LinearWeights, Norm, Pooling, Queries, Site, Span, StepSize,
};
use crate::load_error::LoadError;
use crate::types::{Precision, Task};

pub struct Bert<B: Backend> {
    backend: B,
    config: Config,
    precision: Precision,
    words: B::Linear,
    positions: B::Linear,
    embedding_norm: Norm<B::Vector>,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    /// Working space that each step reuses.
    batch: B::Batch,
    matrices: [B::Matrix; 5],
}

/// Queries are apart from keys and values, because the last layer may need them for one token only.
struct Layer<B: Backend> {
    query: B::Linear,
    key_value: B::Linear,
    attention_out: B::Linear,
    attention_norm: Norm<B::Vector>,
    up: B::Linear,
    down: B::Linear,
    feed_forward_norm: Norm<B::Vector>,
}

impl<B: Backend> Encoder for Bert<B> {
    fn task(&self) -> Task {
        self.head.task()
    }

    fn context_tokens(&self) -> usize {
        self.head.max_tokens().unwrap_or(usize::MAX).min(self.config.positions)
    }

    fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    fn step_size(&self) -> StepSize {
        self.backend.step_size(self.task())
    }

    fn labels(&self) -> &[String] {
        self.head.labels()
    }

    fn pair_leap(&self) -> usize {
        (types_read(&self.config, self.task()) - 1) * self.config.positions
    }

    fn fitter(&self) -> Fitter {
        adapted::fitter(self.backend.clone(), &self.config, self.task(), self.precision)
    }

    fn encode(&mut self, spans: &[Span]) -> Later<Vec<Vec<f32>>> {
        self.run(spans, Wanted::Answers)
    }

    fn features(&mut self, spans: &[Span]) -> Later<Vec<Vec<f32>>> {
        self.run(spans, Wanted::Features)
    }
}

impl<B: Backend> Bert<B> {
    fn run(&mut self, spans: &[Span], wanted: Wanted) -> Later<Vec<Vec<f32>>> {
        let (backend, batch, pooling) = (&self.backend, &mut self.batch, self.head.pooling());
        let [x, spare, queries, keys_values, inner] = &mut self.matrices;
        let adapters = spans.iter().map(|span| span.adapter.map(Fitted::weights::<Adapted<B>>));
        backend.lay_out(spans, batch);
        backend.assign(&Vec::from_iter(adapters.clone().map(|adapter| Some(&adapter?.loras))), batch);
        let batch = &*batch;
        backend.embed(batch, &self.words, Some(&self.positions), spare);
        backend.norm(spare, &self.embedding_norm, x);

        let mut rows = Queries::EveryToken;
        for (index, layer) in self.layers.iter().enumerate() {
            let [at_query, at_key_value, at_out, at_up, at_down] = Site::of_layer(batch, index);
            backend.adapted_linear(at_key_value, x, &layer.key_value, keys_values);

            // If only the first token will be read, the others have nothing to give beyond these keys and values.
            if index + 1 == self.layers.len() && pooling == Pooling::First {
                backend.pool(batch, x, pooling, spare);
                mem::swap(x, spare);
                rows = Queries::OnePerSequence;
            }

            backend.adapted_linear(at_query, x, &layer.query, queries);
            backend.full_attention(batch, (queries, rows), keys_values, self.config.heads, inner);
            backend.add_and_norm(at_out, inner, &layer.attention_out, x, &layer.attention_norm, spare);

            backend.adapted_linear(at_up, spare, &layer.up, inner);
            backend.add_and_norm(at_down, inner, &layer.down, spare, &layer.feed_forward_norm, x);
        }

        if rows == Queries::EveryToken {
            backend.pool(batch, x, pooling, spare);
            mem::swap(x, spare);
        }
        match &self.head {
            Head::Classifier(classifier) => {
                let heads = Vec::from_iter(adapters.map(|adapter| adapter?.head.as_ref()));
                let site = Site { batch, index: self.layers.len() * LINEARS };
                classifier.run(backend, site, x, &heads, [spare, inner], wanted)
            }
            Head::Embedder { normalize: true, .. } => backend.to_host(x).map(scale_to_unit_length),
            Head::Embedder { normalize: false, .. } => backend.to_host(x),
        }
    }

    pub fn load(family: Family, task: Task, file: &ConfigFile, weights: &Weights<B>) -> Result<Self, LoadError> {
        let (config, backend) = (Config::read(family, file)?, weights.backend);
        weights.check_fit(config.hidden, config.intermediate, config.heads, None)?;
        // A checkpoint with a head keeps the encoder under a prefix.
        let has_prefix = weights.has(&format!("{}embeddings.word_embeddings.weight", config.names.prefix));
        let prefix = if has_prefix { config.names.prefix } else { "" };
        let head = match task {
            Task::Classify => Head::Classifier(Classifier::load(&config, file, weights)?),
            _ => Head::embedder(weights.folder)?,
        };
        let words = format!("{prefix}embeddings.word_embeddings");
        let Config { vocabulary, hidden, positions: context_tokens, .. } = config;
        let (step, types) = (backend.step_size(task), types_read(&config, task));
        let step = StepSize { tokens: step.tokens.max(context_tokens), ..step };
        let matrix = |columns| backend.new_matrix(step.tokens, columns, weights.precision);
        // It holds the scores too, of which an adapter's head may have more than the model's.
        let scores = (step.sequences * LABELS_MAX).div_ceil(step.tokens).max(head.labels().len());
        let inner = config.intermediate.max(hidden).max(scores);
        Ok(Self {
            backend: backend.clone(),
            precision: weights.precision,
            words: weights.linear(&[(&words, vocabulary)], hidden, Bias::Without, Activation::Identity)?,
            positions: load_positions(&config, types, weights, prefix)?,
            embedding_norm: load_norm(&config, weights, &format!("{prefix}embeddings.LayerNorm"))?,
            layers: (0..config.layers)
                .map(|index| Layer::load(&config, weights, prefix, index))
                .collect::<Result<_, _>>()?,
            head,
            config,
            batch: backend.new_batch(Bounds { step, vocabulary, context_tokens: types * context_tokens, pages: 0 })?,
            matrices: [matrix(hidden)?, matrix(hidden)?, matrix(hidden)?, matrix(2 * hidden)?, matrix(inner)?],
        })
    }
}

/// A single text has the token type 0. The second of a pair, which only a classifier reads, has type 1.
fn types_read(config: &Config, task: Task) -> usize {
    if task == Task::Classify && config.token_types >= Some(2) { 2 } else { 1 }
}

/// All the positions for each of `types` in turn, with that type's embedding added to them once, here.
fn load_positions<B: Backend>(
    config: &Config,
    types: usize,
    weights: &Weights<B>,
    prefix: &str,
) -> Result<B::Linear, LoadError> {
    let table = |name, rows| -> Result<Tensor, LoadError> {
        let name = format!("{prefix}embeddings.{name}_embeddings.weight");
        Ok(weights.tensor(&name, &[rows, config.hidden])?.to_dtype(DType::F32)?)
    };
    let mut positions = table("position", config.positions)?;
    if let Some(token_types) = config.token_types {
        let embeddings = table("token_type", token_types)?;
        let typed = (0..types).map(|index| positions.broadcast_add(&embeddings.get(index)?));
        positions = Tensor::cat(&typed.collect::<Result<Vec<_>, _>>()?, 0)?;
    }
    let layer = LinearWeights { weights: positions, bias: None, activation: Activation::Identity };
    weights.backend.new_linear(&layer, Precision::F32)
}

impl<B: Backend> Layer<B> {
    fn load(config: &Config, weights: &Weights<B>, prefix: &str, index: usize) -> Result<Self, LoadError> {
        let names = config.names;
        let norm = |part| load_norm(config, weights, &format!("{prefix}{}.{index}.{part}", names.layers));
        let [query, key_value, attention_out, up, down] = config.linears(prefix, index);
        Ok(Self {
            query: weights.joined(&query, Bias::With)?,
            key_value: weights.joined(&key_value, Bias::With)?,
            attention_out: weights.joined(&attention_out, Bias::With)?,
            attention_norm: norm(names.attention_norm)?,
            up: weights.joined(&up, Bias::With)?,
            down: weights.joined(&down, Bias::With)?,
            feed_forward_norm: norm(names.feed_forward_norm)?,
        })
    }
}

fn load_norm<B: Backend>(config: &Config, weights: &Weights<B>, name: &str) -> Result<Norm<B::Vector>, LoadError> {
    let vector = |part| weights.vector(&format!("{name}.{part}"), config.hidden);
    Ok(Norm { scale: vector("weight")?, shift: Some(vector("bias")?), epsilon: config.epsilon })
}
