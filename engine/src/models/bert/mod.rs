//! The BERT encoder: post-norm blocks of full attention and a GELU feed-forward network.
//!
//! DistilBERT is the same network without token types, and with other names for its parts.

mod config;
mod head;

use std::mem;

use candle_core::{DType, Tensor};
use config::Config;
pub use config::Family;
use head::Head;

use super::config::ConfigFile;
use super::network::Encoder;
use super::weights::{Bias, Weights};
use crate::backend::{Activation, Backend, Bounds, Later, LinearWeights, Norm, Pooling, Queries, Span, StepSize};
use crate::load_error::LoadError;
use crate::types::{Precision, Task, TokenId};

pub struct Bert<B: Backend> {
    backend: B,
    config: Config,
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

    fn forward(&mut self, sequences: &[&[TokenId]]) -> Later<Vec<Vec<f32>>> {
        let (backend, batch, pooling) = (&self.backend, &mut self.batch, self.head.pooling());
        let [x, spare, queries, keys_values, inner] = &mut self.matrices;
        backend.lay_out(&sequences.iter().map(|tokens| Span::whole(tokens, &[])).collect::<Vec<_>>(), batch);
        backend.embed(batch, &self.words, Some(&self.positions), spare);
        backend.norm(spare, &self.embedding_norm, x);

        let mut rows = Queries::EveryToken;
        for (index, layer) in self.layers.iter().enumerate() {
            backend.linear(x, &layer.key_value, keys_values);

            // If only the first token will be read, the others have nothing to give beyond these keys and values.
            if index + 1 == self.layers.len() && pooling == Pooling::First {
                backend.pool(batch, x, pooling, spare);
                mem::swap(x, spare);
                rows = Queries::OnePerSequence;
            }

            backend.linear(x, &layer.query, queries);
            backend.full_attention(batch, (queries, rows), keys_values, self.config.heads, inner);
            backend.add_and_norm(inner, &layer.attention_out, x, &layer.attention_norm, spare);

            backend.linear(spare, &layer.up, inner);
            backend.add_and_norm(inner, &layer.down, spare, &layer.feed_forward_norm, x);
        }

        if rows == Queries::EveryToken {
            backend.pool(batch, x, pooling, spare);
            mem::swap(x, spare);
        }
        self.head.finish(backend, x, spare, inner)
    }
}

impl<B: Backend> Bert<B> {
    pub fn load(family: Family, task: Task, file: &ConfigFile, weights: &Weights<B>) -> Result<Self, LoadError> {
        let (config, backend) = (Config::read(family, file)?, weights.backend);
        weights.check_fit(config.hidden, config.intermediate, config.heads, None)?;
        // A checkpoint with a head keeps the encoder under a prefix.
        let has_prefix = weights.has(&format!("{}embeddings.word_embeddings.weight", config.names.prefix));
        let prefix = if has_prefix { config.names.prefix } else { "" };
        let head = match task {
            Task::Classify => Head::classifier(&config, file, weights)?,
            _ => Head::embedder(weights.folder)?,
        };
        let words = format!("{prefix}embeddings.word_embeddings");
        let Config { vocabulary, hidden, positions: context_tokens, .. } = config;
        let step = backend.step_size(task);
        let step = StepSize { tokens: step.tokens.max(context_tokens), ..step };
        let matrix = |columns| backend.new_matrix(step.tokens, columns, weights.precision);
        let inner = config.intermediate.max(hidden).max(head.labels().len());
        Ok(Self {
            backend: backend.clone(),
            words: weights.linear(&[(&words, vocabulary)], hidden, Bias::Without, Activation::Identity)?,
            positions: load_positions(&config, weights, prefix)?,
            embedding_norm: load_norm(&config, weights, &format!("{prefix}embeddings.LayerNorm"))?,
            layers: (0..config.layers)
                .map(|index| Layer::load(&config, weights, prefix, index))
                .collect::<Result<_, _>>()?,
            head,
            config,
            batch: backend.new_batch(Bounds { step, vocabulary, context_tokens, pages: 0 })?,
            matrices: [matrix(hidden)?, matrix(hidden)?, matrix(hidden)?, matrix(2 * hidden)?, matrix(inner)?],
        })
    }
}

/// Every token of a single text has type 0, so that type's embedding is added to the positions' once, here.
fn load_positions<B: Backend>(config: &Config, weights: &Weights<B>, prefix: &str) -> Result<B::Linear, LoadError> {
    let table = |name, rows| -> Result<Tensor, LoadError> {
        let name = format!("{prefix}embeddings.{name}_embeddings.weight");
        Ok(weights.tensor(&name, &[rows, config.hidden])?.to_dtype(DType::F32)?)
    };
    let mut positions = table("position", config.positions)?;
    if let Some(token_types) = config.token_types {
        positions = positions.broadcast_add(&table("token_type", token_types)?.get(0)?)?;
    }
    let layer = LinearWeights { weights: positions, bias: None, activation: Activation::Identity };
    weights.backend.new_linear(&layer, Precision::F32)
}

impl<B: Backend> Layer<B> {
    fn load(config: &Config, weights: &Weights<B>, prefix: &str, index: usize) -> Result<Self, LoadError> {
        let Config { hidden, intermediate, names, .. } = *config;
        let name = |part| format!("{prefix}{}.{index}.{part}", names.layers);
        let linear =
            |parts: &[(&str, usize)], inputs, activation| weights.linear(parts, inputs, Bias::With, activation);
        Ok(Self {
            query: linear(&[(&name(names.query), hidden)], hidden, Activation::Identity)?,
            key_value: linear(
                &[(&name(names.key), hidden), (&name(names.value), hidden)],
                hidden,
                Activation::Identity,
            )?,
            attention_out: linear(&[(&name(names.attention_out), hidden)], hidden, Activation::Identity)?,
            attention_norm: load_norm(config, weights, &name(names.attention_norm))?,
            up: linear(&[(&name(names.up), intermediate)], hidden, Activation::Gelu)?,
            down: linear(&[(&name(names.down), hidden)], intermediate, Activation::Identity)?,
            feed_forward_norm: load_norm(config, weights, &name(names.feed_forward_norm))?,
        })
    }
}

fn load_norm<B: Backend>(config: &Config, weights: &Weights<B>, name: &str) -> Result<Norm<B::Vector>, LoadError> {
    let vector = |part| weights.vector(&format!("{name}.{part}"), config.hidden);
    Ok(Norm { scale: vector("weight")?, shift: Some(vector("bias")?), epsilon: config.epsilon })
}
