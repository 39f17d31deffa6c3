//! The Llama decoder: pre-norm blocks of rotary, grouped-query attention and a SwiGLU feed-forward network.
//! Mistral and Qwen are the same network, with the differences that [`Family`] lists.

mod config;
mod rope;

use std::mem;

pub use self::config::{Config, Family};
use super::config::ConfigFile;
use super::fitting::{self, Fitter};
use super::network::Decoder;
use super::weights::{Bias, Weights};
use crate::backend::{
    Activation, Backend, Bounds, CacheBudget, CacheShape, Fitted, Later, Mask, Norm, Pooling, Queries, Sampled, Site,
    Span, StepSize,
};
use crate::load_error::LoadError;
use crate::types::{Precision, Task};

pub struct Llama<B: Backend> {
    backend: B,
    config: Config,
    precision: Precision,
    embeddings: B::Linear,
    frequencies: B::Vector,
    layers: Vec<Layer<B>>,
    final_norm: Norm<B::Vector>,
    /// `None` when the head is tied to the embeddings.
    head: Option<B::Linear>,
    cache: B::KvCache,
    pages: usize,
    batch: B::Batch,
    matrices: Matrices<B::Matrix>,
}

struct Layer<B: Backend> {
    attention_norm: Norm<B::Vector>,
    qkv: B::Linear,
    /// Has a scale for every number of the queries and keys.
    head_norm: Option<Norm<B::Vector>>,
    attention_out: B::Linear,
    feed_forward_norm: Norm<B::Vector>,
    gate_up: B::Linear,
    down: B::Linear,
}

/// Working space that each step reuses.
struct Matrices<M> {
    x: M,
    normed: M,
    rotations: M,
    qkv: M,
    last_qkv: M,
    inner: M,
    logits: M,
    log_totals: M,
}

impl<B: Backend> Decoder for Llama<B> {
    fn context_tokens(&self) -> usize {
        self.config.context_tokens
    }

    fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    fn step_size(&self) -> StepSize {
        self.backend.step_size(Task::Generate)
    }

    fn pages(&self) -> usize {
        self.pages
    }

    fn cache_is_resident(&self) -> bool {
        B::CACHE_IS_RESIDENT
    }

    fn fitter(&self) -> Fitter {
        let (backend, precision) = (self.backend.clone(), self.precision);
        let sites: Vec<_> = (0..self.config.layers).flat_map(|index| self.config.linears(index)).collect();
        Box::new(move |adapter| {
            fitting::refuse_head(adapter)?;
            let loras = adapter.loras.iter().map(|(module, lora)| (module.as_str(), lora)).collect();
            fitting::fit(&backend.aside(), precision, &sites, loras).map(Fitted::new)
        })
    }

    fn compute(&mut self, spans: &[Span]) {
        let (backend, batch) = (&self.backend, &mut self.batch);
        let Matrices { x, normed, rotations, qkv, last_qkv, inner, logits, log_totals } = &mut self.matrices;
        backend.lay_out(spans, batch);
        backend.assign(&Vec::from_iter(spans.iter().map(|span| span.adapter.map(Fitted::weights))), batch);
        let batch = &*batch;
        backend.run_step(batch, logits, |logits| {
            backend.embed(batch, &self.embeddings, None, x);
            backend.rotations(batch, &self.frequencies, rotations);
            backend.norm(x, &self.layers[0].attention_norm, normed);

            for (index, layer) in self.layers.iter().enumerate() {
                let next = self.layers.get(index + 1);
                let [at_qkv, at_out, at_gate_up, at_down] = Site::of_layer(batch, index);
                backend.adapted_linear(at_qkv, normed, &layer.qkv, qkv);
                backend.rotate_and_cache(batch, qkv, layer.head_norm.as_ref(), rotations, &mut self.cache, index);

                // With the last keys and values cached, only each span's last row has anything left to do.
                let queries = if next.is_none() && spans.iter().any(|span| span.tokens.len() > 1) {
                    backend.pool(batch, x, Pooling::Last, normed);
                    mem::swap(x, normed);
                    backend.pool(batch, qkv, Pooling::Last, last_qkv);
                    (&*last_qkv, Queries::OnePerSequence)
                } else {
                    (&*qkv, Queries::EveryToken)
                };

                backend.paged_attention(batch, queries, &self.cache, index, inner);
                backend.add_and_norm(at_out, inner, &layer.attention_out, x, &layer.feed_forward_norm, normed);

                backend.adapted_linear(at_gate_up, normed, &layer.gate_up, inner);
                let next_norm = next.map_or(&self.final_norm, |next| &next.attention_norm);
                backend.add_and_norm(at_down, inner, &layer.down, x, next_norm, normed);
            }

            backend.linear(normed, self.head.as_ref().unwrap_or(&self.embeddings), logits);
            backend.log_totals(logits, log_totals);
        });
    }

    fn logits_of(&self, span: usize) -> Later<Vec<f32>> {
        self.backend.row_to_host(&self.matrices.logits, span)
    }

    fn set_logits(&mut self, span: usize, logits: &[f32]) {
        self.backend.set_row(logits, span, &mut self.matrices.logits);
    }

    fn draw(&mut self, masks: &[Mask]) -> Later<Sampled> {
        if !masks.is_empty() {
            self.backend.restrict(&self.batch, masks, &mut self.matrices.logits);
        }
        self.backend.sample(&self.batch, &self.matrices.logits, &self.matrices.log_totals)
    }

    fn logits(&self) -> Later<Vec<Vec<f32>>> {
        self.backend.to_host(&self.matrices.logits)
    }
}

impl<B: Backend> Llama<B> {
    pub fn load(
        family: Family,
        file: &ConfigFile,
        weights: &Weights<B>,
        budget: &CacheBudget,
    ) -> Result<Self, LoadError> {
        let (config, backend, precision) = (Config::read(family, file)?, weights.backend, weights.precision);
        let Config { vocabulary, context_tokens, hidden, heads, .. } = config;
        weights.check_fit(hidden, config.intermediate, heads, config.tied_head.then_some("lm_head.weight"))?;
        let table = |name| weights.linear(&[(name, vocabulary)], hidden, Bias::Without, Activation::Identity);
        let embeddings = table("model.embed_tokens")?;
        let head = (!config.tied_head).then(|| table("lm_head")).transpose()?;
        let layers = (0..config.layers).map(|index| Layer::load(&config, weights, index)).collect::<Result<_, _>>()?;
        let step = backend.step_size(Task::Generate);
        let matrices = Matrices::new(backend, &config, step, precision)?;

        // The cache comes after all that is large, because it may be sized from the memory that remains.
        let shape = CacheShape { layers: config.layers, heads, precision, context_tokens };
        let (cache, pages) = backend.new_kv_cache(shape, budget)?;
        Ok(Self {
            backend: backend.clone(),
            precision,
            embeddings,
            frequencies: backend.new_vector(config.frequencies.clone())?,
            layers,
            final_norm: load_norm(&config, weights, "model.norm.weight")?,
            head,
            cache,
            pages,
            batch: backend.new_batch(Bounds { step, vocabulary, context_tokens, pages })?,
            matrices,
            config,
        })
    }
}

impl<B: Backend> Layer<B> {
    fn load(config: &Config, weights: &Weights<B>, index: usize) -> Result<Self, LoadError> {
        let Config { heads, epsilon, .. } = *config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let [qkv, attention_out, gate_up, down] = config.linears(index);
        let qkv_bias = if config.family == Family::Qwen2 { Bias::With } else { Bias::Without };
        let head_norm = || {
            let scale = |part| weights.numbers(&name(&format!("self_attn.{part}_norm.weight")), heads.size);
            let scales = [scale("q")?.repeat(heads.query), scale("k")?.repeat(heads.key_value)].concat();
            weights.backend.new_vector(scales).map(|scale| Norm { scale, shift: None, epsilon })
        };
        Ok(Self {
            attention_norm: load_norm(config, weights, &name("input_layernorm.weight"))?,
            qkv: weights.joined(&qkv, qkv_bias)?,
            head_norm: (config.family == Family::Qwen3).then(head_norm).transpose()?,
            attention_out: weights.joined(&attention_out, Bias::Without)?,
            feed_forward_norm: load_norm(config, weights, &name("post_attention_layernorm.weight"))?,
            gate_up: weights.joined(&gate_up, Bias::Without)?,
            down: weights.joined(&down, Bias::Without)?,
        })
    }
}

fn load_norm<B: Backend>(config: &Config, weights: &Weights<B>, name: &str) -> Result<Norm<B::Vector>, LoadError> {
    Ok(Norm { scale: weights.vector(name, config.hidden)?, shift: None, epsilon: config.epsilon })
}

impl<M> Matrices<M> {
    fn new(
        backend: &impl Backend<Matrix = M>,
        config: &Config,
        step: StepSize,
        precision: Precision,
    ) -> Result<Self, LoadError> {
        let Config { hidden, intermediate, heads, .. } = *config;
        Ok(Self {
            x: backend.new_matrix(step.tokens, hidden, precision)?,
            normed: backend.new_matrix(step.tokens, hidden, precision)?,
            rotations: backend.new_matrix(step.tokens, heads.size, Precision::F32)?,
            qkv: backend.new_matrix(step.tokens, heads.qkv_width(), precision)?,
            last_qkv: backend.new_matrix(step.sequences, heads.qkv_width(), precision)?,
            inner: backend.new_matrix(step.tokens, heads.query_width().max(2 * intermediate), precision)?,
            logits: backend.new_matrix(step.sequences, config.vocabulary, Precision::F32)?,
            log_totals: backend.new_matrix(step.sequences, 1, Precision::F32)?,
        })
    }
}
