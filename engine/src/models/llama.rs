//! The Llama decoder: pre-norm blocks of rotary, grouped-query attention and a SwiGLU feed-forward network.

use std::mem;

use serde::Deserialize;

use super::config::ConfigFile;
use super::network::Decoder;
use super::weights::{Bias, Weights};
use crate::backend::{Activation, Backend, Heads, Span};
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
    pub fn load(file: &ConfigFile, weights: &Weights<B>, kv_cache_bytes: usize) -> Result<Self, LoadError> {
        let (config, backend) = (Config::read(file)?, weights.backend);
        let table =
            |name| weights.linear(&[(name, config.vocabulary)], config.hidden, Bias::Without, Activation::Identity);
        let embeddings = table("model.embed_tokens")?;
        let head = (!config.tied_head).then(|| table("lm_head")).transpose()?;
        let layers = (0..config.layers).map(|index| Layer::load(&config, weights, index)).collect::<Result<_, _>>()?;
        let (cache, pages) = backend.new_kv_cache(config.layers, config.heads, weights.precision, kv_cache_bytes)?;
        Ok(Self {
            backend: backend.clone(),
            embeddings,
            frequencies: backend.new_vector(config.frequencies())?,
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
        Ok(Self {
            attention_norm: weights.vector(&name("input_layernorm.weight"), hidden)?,
            qkv: linear(&[(&q, queries), (&k, keys), (&v, keys)], hidden, Activation::Identity)?,
            attention_out: linear(&[(&o, hidden)], queries, Activation::Identity)?,
            feed_forward_norm: weights.vector(&name("post_attention_layernorm.weight"), hidden)?,
            gate_up: linear(&[(&gate, intermediate), (&up, intermediate)], hidden, Activation::SwiGlu)?,
            down: linear(&[(&down, hidden)], intermediate, Activation::Identity)?,
        })
    }
}

struct Config {
    vocabulary: usize,
    context_tokens: usize,
    layers: usize,
    hidden: usize,
    intermediate: usize,
    heads: Heads,
    epsilon: f32,
    rope_theta: f32,
    tied_head: bool,
}

impl Config {
    fn read(file: &ConfigFile) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Options {
            rms_norm_eps: Option<f32>,
            tie_word_embeddings: Option<bool>,
            /// Where `transformers` wrote the base before version 5.
            rope_theta: Option<f32>,
            rope_parameters: Option<Rope>,
        }

        #[derive(Deserialize)]
        struct Rope {
            rope_theta: Option<f32>,
        }

        for (option, supported) in [
            ("hidden_act", "\"silu\""),
            ("attention_bias", "false"),
            ("mlp_bias", "false"),
            ("rope_scaling", "null"),
            ("rope_interleaved", "false"),
            ("rope_parameters.rope_type", "\"default\""),
            ("rope_parameters.type", "\"default\""),
        ] {
            file.require(option, supported)?;
        }
        let options: Options = file.parse()?;
        let (hidden, query) = (file.size("hidden_size")?, file.size("num_attention_heads")?);
        let key_value = file.optional_size("num_key_value_heads")?.unwrap_or(query);
        let size = file.optional_size("head_dim")?.unwrap_or(hidden / query);
        if !query.is_multiple_of(key_value) {
            return Err(
                file.invalid(format!("{query} attention heads cannot share {key_value} key-value heads evenly"))
            );
        }
        if size == 0 || size % 2 == 1 {
            return Err(file.invalid(format!("heads of size {size} cannot be rotated in pairs")));
        }
        Ok(Self {
            vocabulary: file.size("vocab_size")?,
            context_tokens: file.size("max_position_embeddings")?,
            layers: file.size("num_hidden_layers")?,
            hidden,
            intermediate: file.size("intermediate_size")?,
            heads: Heads { query, key_value, size },
            epsilon: options.rms_norm_eps.unwrap_or(1e-6),
            rope_theta: options
                .rope_parameters
                .and_then(|rope| rope.rope_theta)
                .or(options.rope_theta)
                .unwrap_or(10_000.0),
            tied_head: options.tie_word_embeddings.unwrap_or(false),
        })
    }

    /// The angle that each pair of a head's dimensions turns through from one position to the next.
    fn frequencies(&self) -> Vec<f32> {
        let size = self.heads.size;
        (0..size).step_by(2).map(|dimension| self.rope_theta.powf(dimension as f32 / size as f32).recip()).collect()
    }
}
