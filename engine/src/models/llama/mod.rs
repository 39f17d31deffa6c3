//! The Llama decoder: pre-norm blocks of rotary, grouped-query attention and a SwiGLU feed-forward network.
//! Mistral and Qwen are the same network, with the differences that [`Family`] lists.

mod config;
mod rope;

use std::mem;

use self::config::Config;
pub use self::config::Family;
use super::config::ConfigFile;
use super::network::Decoder;
use super::weights::{Bias, Weights};
use crate::backend::{Activation, Backend, Span};
use crate::load_error::LoadError;

pub struct Llama<B: Backend> {
    backend: B,
    config: Config,
    embeddings: B::Linear,
    frequencies: B::Vector,
    layers: Vec<Layer<B>>,
    final_norm: B::Vector,
    /// `None` when the head is tied to the embeddings.
    head: Option<B::Linear>,
    cache: B::KvCache,
    pages: usize,
    step: Step<B>,
}

struct Layer<B: Backend> {
    attention_norm: B::Vector,
    qkv: B::Linear,
    /// A scale for every number of the queries and keys.
    head_norm: Option<B::Vector>,
    attention_out: B::Linear,
    feed_forward_norm: B::Vector,
    gate_up: B::Linear,
    down: B::Linear,
}

/// Working space that each step reuses.
struct Step<B: Backend> {
    batch: B::Batch,
    matrices: [B::Matrix; 5],
    scored_rows: Vec<usize>,
    logits: Vec<f32>,
}

impl<B: Backend> Decoder for Llama<B> {
    fn context_tokens(&self) -> usize {
        self.config.context_tokens
    }

    fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    fn pages(&self) -> usize {
        self.pages
    }

    fn forward(&mut self, spans: &[Span]) -> &[f32] {
        let (backend, epsilon) = (&self.backend, self.config.epsilon);
        let Step { batch, matrices: [x, rotations, normed, qkv, inner], scored_rows, logits } = &mut self.step;
        backend.lay_out(spans.iter().copied(), batch);
        backend.embed(batch, &self.embeddings, None, x);
        backend.rotations(batch, &self.frequencies, rotations);

        for (index, layer) in self.layers.iter().enumerate() {
            backend.rms_norm(x, &layer.attention_norm, epsilon, normed);
            backend.linear(normed, &layer.qkv, qkv);
            if let Some(scale) = &layer.head_norm {
                backend.rms_norm_heads(qkv, self.config.heads.size, scale, epsilon);
            }
            backend.rotate_and_cache(batch, qkv, rotations, &mut self.cache, index);

            // With the last keys and values cached, only the rows that want logits have anything left to do.
            if index + 1 == self.layers.len() {
                find_scored_rows(spans, scored_rows);
                backend.lay_out(spans.iter().filter(|span| span.wants_logits).map(last_token), batch);
                for matrix in [&mut *x, &mut *qkv] {
                    backend.gather(matrix, scored_rows, inner);
                    mem::swap(matrix, inner);
                }
            }

            backend.paged_attention(batch, qkv, &self.cache, index, inner);
            backend.add_linear(inner, &layer.attention_out, x);

            backend.rms_norm(x, &layer.feed_forward_norm, epsilon, normed);
            backend.linear(normed, &layer.gate_up, inner);
            backend.add_linear(inner, &layer.down, x);
        }

        let len = scored_rows.len() * self.config.vocabulary;
        logits.resize(len.max(logits.len()), 0.0);
        backend.rms_norm(x, &self.final_norm, epsilon, normed);
        backend.linear_to_host(normed, self.head.as_ref().unwrap_or(&self.embeddings), &mut logits[..len]);
        &logits[..len]
    }
}

fn find_scored_rows(spans: &[Span], rows: &mut Vec<usize>) {
    rows.clear();
    let mut end = 0;
    for span in spans {
        end += span.tokens.len();
        rows.extend(span.wants_logits.then_some(end - 1));
    }
}

fn last_token<'a>(span: &Span<'a>) -> Span<'a> {
    let skipped = span.tokens.len() - 1;
    Span { tokens: &span.tokens[skipped..], position: span.position + skipped, ..*span }
}

impl<B: Backend> Llama<B> {
    pub fn load(
        family: Family,
        file: &ConfigFile,
        weights: &Weights<B>,
        kv_cache_bytes: usize,
    ) -> Result<Self, LoadError> {
        let (config, backend) = (Config::read(family, file)?, weights.backend);
        let table =
            |name| weights.linear(&[(name, config.vocabulary)], config.hidden, Bias::Without, Activation::Identity);
        let embeddings = table("model.embed_tokens")?;
        let head = (!config.tied_head).then(|| table("lm_head")).transpose()?;
        let layers = (0..config.layers).map(|index| Layer::load(&config, weights, index)).collect::<Result<_, _>>()?;
        let (cache, pages) = backend.new_kv_cache(config.layers, config.heads, weights.precision, kv_cache_bytes)?;
        Ok(Self {
            backend: backend.clone(),
            embeddings,
            frequencies: backend.new_vector(config.frequencies.clone())?,
            layers,
            final_norm: weights.vector("model.norm.weight", config.hidden)?,
            head,
            cache,
            pages,
            config,
            step: Step {
                batch: B::Batch::default(),
                matrices: Default::default(),
                scored_rows: Vec::new(),
                logits: Vec::new(),
            },
        })
    }
}

impl<B: Backend> Layer<B> {
    fn load(config: &Config, weights: &Weights<B>, index: usize) -> Result<Self, LoadError> {
        let Config { hidden, intermediate, heads, .. } = *config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let linear =
            |parts: &[(&str, usize)], inputs, activation| weights.linear(parts, inputs, Bias::Without, activation);
        let [q, k, v, o] = ["q", "k", "v", "o"].map(|part| name(&format!("self_attn.{part}_proj")));
        let [gate, up, down] = ["gate", "up", "down"].map(|part| name(&format!("mlp.{part}_proj")));
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let qkv_bias = if config.family == Family::Qwen2 { Bias::With } else { Bias::Without };
        let head_norm = || {
            let scale = |part| weights.tensor(&name(&format!("self_attn.{part}_norm.weight")), &[heads.size]);
            weights.backend.new_vector([scale("q")?.repeat(heads.query), scale("k")?.repeat(heads.key_value)].concat())
        };
        Ok(Self {
            attention_norm: weights.vector(&name("input_layernorm.weight"), hidden)?,
            qkv: weights.linear(&[(&q, queries), (&k, keys), (&v, keys)], hidden, qkv_bias, Activation::Identity)?,
            head_norm: (config.family == Family::Qwen3).then(head_norm).transpose()?,
            attention_out: linear(&[(&o, hidden)], queries, Activation::Identity)?,
            feed_forward_norm: weights.vector(&name("post_attention_layernorm.weight"), hidden)?,
            gate_up: linear(&[(&gate, intermediate), (&up, intermediate)], hidden, Activation::SwiGlu)?,
            down: linear(&[(&down, hidden)], intermediate, Activation::Identity)?,
        })
    }
}
