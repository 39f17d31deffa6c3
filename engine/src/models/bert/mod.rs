//! The BERT encoder: post-norm blocks of full attention and a GELU feed-forward network.
//!
//! DistilBERT is the same network without token types, and with other names for its parts.

mod config;
mod head;

use std::mem;

use config::Config;
pub use config::Family;
use head::Head;

use super::config::ConfigFile;
use super::network::Encoder;
use super::weights::{Bias, Weights};
use crate::backend::{Activation, Backend, LinearWeights, Pooling, Queries, Span};
use crate::load_error::LoadError;
use crate::types::{Precision, Task, TokenId};

pub struct Bert<B: Backend> {
    backend: B,
    config: Config,
    words: B::Linear,
    positions: B::Linear,
    embedding_norm: Norm<B>,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    /// Working space that each step reuses.
    batch: B::Batch,
    matrices: [B::Matrix; 4],
}

/// Queries are apart from keys and values, because the last layer may need them for one token only.
struct Layer<B: Backend> {
    query: B::Linear,
    key_value: B::Linear,
    attention_out: B::Linear,
    attention_norm: Norm<B>,
    up: B::Linear,
    down: B::Linear,
    feed_forward_norm: Norm<B>,
}

struct Norm<B: Backend> {
    scale: B::Vector,
    shift: B::Vector,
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

    fn labels(&self) -> &[String] {
        self.head.labels()
    }

    fn forward(&mut self, sequences: &[&[TokenId]]) -> Vec<Vec<f32>> {
        let (backend, batch, pooling) = (&self.backend, &mut self.batch, self.head.pooling());
        let [x, queries, keys_values, inner] = &mut self.matrices;
        let normalize =
            |x: &mut _, norm: &Norm<B>| backend.layer_norm(x, &norm.scale, &norm.shift, self.config.epsilon);
        backend.lay_out(
            sequences.iter().map(|tokens| Span { tokens, position: 0, pages: &[], wants_logits: false }),
            batch,
        );
        backend.embed(batch, &self.words, Some(&self.positions), x);
        normalize(x, &self.embedding_norm);

        let mut rows = Queries::EveryToken;
        for (index, layer) in self.layers.iter().enumerate() {
            backend.linear(x, &layer.key_value, keys_values);

            // If only the first token will be read, the others have nothing to give beyond these keys and values.
            if index + 1 == self.layers.len() && pooling == Pooling::First {
                backend.pool(batch, x, pooling, inner);
                mem::swap(x, inner);
                rows = Queries::FirstTokens;
            }

            backend.linear(x, &layer.query, queries);
            backend.full_attention(batch, (queries, rows), keys_values, self.config.heads, inner);
            backend.add_linear(inner, &layer.attention_out, x);
            normalize(x, &layer.attention_norm);

            backend.linear(x, &layer.up, inner);
            backend.add_linear(inner, &layer.down, x);
            normalize(x, &layer.feed_forward_norm);
        }

        if rows == Queries::EveryToken {
            backend.pool(batch, x, pooling, inner);
            mem::swap(x, inner);
        }
        self.head.finish(backend, x, inner)
    }
}

impl<B: Backend> Bert<B> {
    pub fn load(family: Family, task: Task, file: &ConfigFile, weights: &Weights<B>) -> Result<Self, LoadError> {
        let config = Config::read(family, file)?;
        // A checkpoint with a head keeps the encoder under a prefix.
        let has_prefix = weights.has(&format!("{}embeddings.word_embeddings.weight", config.names.prefix));
        let prefix = if has_prefix { config.names.prefix } else { "" };
        let head = match task {
            Task::Classify => Head::classifier(&config, file, weights)?,
            _ => Head::embedder(weights.folder)?,
        };
        let words = format!("{prefix}embeddings.word_embeddings");
        Ok(Self {
            backend: weights.backend.clone(),
            words: weights.linear(
                &[(&words, config.vocabulary)],
                config.hidden,
                Bias::Without,
                Activation::Identity,
            )?,
            positions: load_positions(&config, weights, prefix)?,
            embedding_norm: Norm::load(weights, &format!("{prefix}embeddings.LayerNorm"), config.hidden)?,
            layers: (0..config.layers)
                .map(|index| Layer::load(&config, weights, prefix, index))
                .collect::<Result<_, _>>()?,
            head,
            config,
            batch: B::Batch::default(),
            matrices: Default::default(),
        })
    }
}

/// Every token of a single text has type 0, so that type's embedding is added to the positions' once, here.
fn load_positions<B: Backend>(config: &Config, weights: &Weights<B>, prefix: &str) -> Result<B::Linear, LoadError> {
    let table =
        |name, rows| weights.tensor(&format!("{prefix}embeddings.{name}_embeddings.weight"), &[rows, config.hidden]);
    let mut positions = table("position", config.positions)?;
    if let Some(token_types) = config.token_types {
        let types = table("token_type", token_types)?;
        positions.iter_mut().zip(types[..config.hidden].iter().cycle()).for_each(|(sum, first)| *sum += first);
    }
    let layer =
        LinearWeights { weights: positions, inputs: config.hidden, bias: None, activation: Activation::Identity };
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
            attention_norm: Norm::load(weights, &name(names.attention_norm), hidden)?,
            up: linear(&[(&name(names.up), intermediate)], hidden, Activation::Gelu)?,
            down: linear(&[(&name(names.down), hidden)], intermediate, Activation::Identity)?,
            feed_forward_norm: Norm::load(weights, &name(names.feed_forward_norm), hidden)?,
        })
    }
}

impl<B: Backend> Norm<B> {
    fn load(weights: &Weights<B>, name: &str, len: usize) -> Result<Self, LoadError> {
        Ok(Self {
            scale: weights.vector(&format!("{name}.weight"), len)?,
            shift: weights.vector(&format!("{name}.bias"), len)?,
        })
    }
}
