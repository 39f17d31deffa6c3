//! The Llama family as a graph: two nodes for each layer, each with its own stretch of the trainable weights.

use std::sync::Arc;

use candle_core::{Device, Tensor, Var};

use super::attention::{Attending, Attention, Places};
use super::feed_forward::FeedForward;
use super::modules::{Loras, Module, Modules};
use super::output::{Likelihood, Output};
use super::pack::Pack;
use super::projection::{Frozen, Projection, Target, pack_linear};
use crate::backend::cpu::Cpu;
use crate::load_error::LoadError;
use crate::models::{DecoderConfig, DecoderFamily, Weights};
use crate::tuning::autograd::{self, Memory};
use crate::tuning::kernels::rows::{Norm, Prediction};
use crate::tuning::kernels::{Cores, Linear, add};
use crate::tuning::objective::Source;

/// The activations that wait for the backward pass. Layers that would exceed it are computed a second time.
const KEPT_BYTES_MAX: usize = 1 << 30;

pub struct Network {
    config: DecoderConfig,
    /// `None` when they are tied to the head.
    embeddings: Option<Linear>,
    layers: Vec<Layer>,
    output: Arc<Output>,
    pub kept_bytes_max: usize,
}

struct Layer {
    attention: Arc<Attention>,
    feed_forward: Arc<FeedForward>,
}

impl Network {
    pub fn load(source: &Source, config: DecoderConfig, loras: &Loras) -> Result<Self, LoadError> {
        let (cores, vocabulary, hidden) = (source.cores, config.vocabulary, config.hidden);
        let files = Weights::open(&cores.cpu, source.folder, source.precision)?;
        let mut layers: Vec<_> = (0..config.layers).map(|_| None).collect();
        cores.for_each(&mut layers, |index, layer| *layer = Some(Layer::load(cores, &config, &files, loras, index)));
        let layers = layers.into_iter().flatten().collect::<Result<_, _>>()?;

        let table = |name: &str| files.tensor(&format!("{name}.weight"), &[vocabulary, hidden]);
        let head = Frozen::pack(&files, table(if config.tied_head { "model.embed_tokens" } else { "lm_head" })?, None)?;
        let norm = Norm { scale: files.numbers("model.norm.weight", hidden)?, epsilon: config.epsilon };
        let untied = || pack_linear(&files, table("model.embed_tokens")?, None);
        Ok(Self {
            embeddings: (!config.tied_head).then(untied).transpose()?,
            layers,
            output: Arc::new(Output { cores: Arc::clone(cores), norm, head, vocabulary }),
            config,
            kept_bytes_max: KEPT_BYTES_MAX,
        })
    }

    pub fn hidden(&self) -> usize {
        self.config.hidden
    }

    /// The flat weights that stand for the `loras` that it was loaded with.
    pub fn flatten(&self, loras: &Loras) -> candle_core::Result<Vec<f32>> {
        let targets = self.layers.iter().flat_map(Layer::nodes).flatten().flat_map(|projection| &projection.targets);
        Ok(targets.map(|target| Target::flatten(&loras[&target.module])).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn unflatten(&self, mut weights: &[f32]) -> candle_core::Result<Loras> {
        let mut loras = Loras::new();
        for projection in self.layers.iter().flat_map(Layer::nodes).flatten() {
            for target in &projection.targets {
                loras.insert(target.module.clone(), target.to_lora(weights)?);
            }
            weights = &weights[projection.weights()..];
        }
        Ok(loras)
    }

    /// One for each of the pack's targets.
    pub fn predict(&self, weights: &[f32], pack: &Pack) -> candle_core::Result<Vec<Prediction>> {
        let rows = self.last_rows(&self.stretches(weights).map(constant).collect::<Result<Vec<_>, _>>()?, pack)?;
        autograd::read(&rows, |rows| self.output.predict(rows, &pack.targets, None))
    }

    /// Gives the `loss` of the log-probabilities of the pack's targets, and adds its slopes to `gradient`.
    pub fn differentiate(
        &self,
        weights: &[f32],
        pack: &Pack,
        loss: impl FnOnce(Tensor) -> candle_core::Result<Tensor>,
        mut gradient: &mut [f32],
    ) -> candle_core::Result<f32> {
        let variable = |stretch: &[f32]| match stretch.len() {
            0 => constant(stretch),
            len => Var::from_slice(stretch, len, &Device::Cpu).map(Var::into_inner),
        };
        let stretches = self.stretches(weights).map(variable).collect::<Result<Vec<_>, _>>()?;
        let likelihood = Likelihood { output: Arc::clone(&self.output), targets: pack.targets.clone() };
        let rows = self.last_rows(&stretches, pack)?;
        let loss = loss(autograd::apply(likelihood, &rows, &constant(&[])?, Memory::Keep)?.flatten_all()?)?;
        let gradients = loss.backward()?;
        for stretch in &stretches {
            let sum = gradient.split_off_mut(..stretch.elem_count()).expect("each weight has a gradient");
            gradients.get(stretch).map(|slopes| autograd::read(slopes, |slopes| add(sum, slopes))).transpose()?;
        }
        loss.to_scalar()
    }

    fn stretches<'a>(&self, mut weights: &'a [f32]) -> impl Iterator<Item = &'a [f32]> {
        self.layers.iter().flat_map(Layer::nodes).map(move |[first, second]| {
            weights.split_off(..first.weights() + second.weights()).expect("these are its weights")
        })
    }

    /// What the last layer makes of the row before each target.
    fn last_rows(&self, stretches: &[Tensor], pack: &Pack) -> candle_core::Result<Tensor> {
        let (&DecoderConfig { hidden, intermediate, heads, .. }, rows) = (&self.config, pack.tokens.len());
        let (table, mut embedded) =
            (self.embeddings.as_ref().unwrap_or(&self.output.head.forward), vec![0.0; rows * hidden]);
        let tokens = embedded.chunks_mut(hidden).zip(&pack.tokens);
        self.output.cores.for_each(tokens, |_, (row, token)| Cpu::add_row(table, token.0 as usize, row));
        let mut x = Tensor::from_vec(embedded, (rows, hidden), &Device::Cpu)?;

        let places = Arc::new(Places::new(pack, &self.config.frequencies));
        let layer_bytes = rows * (2 * heads.qkv_width() + heads.query_width() + 2 * intermediate) * size_of::<f32>();
        for (index, (layer, weights)) in self.layers.iter().zip(stretches.chunks(2)).enumerate() {
            let remaining = self.layers.len() - index;
            let memory = if remaining * layer_bytes <= self.kept_bytes_max { Memory::Keep } else { Memory::Recompute };
            let attending = Attending { attention: Arc::clone(&layer.attention), places: Arc::clone(&places) };
            x = autograd::apply(attending, &x, &weights[0], memory)?;
            // Once the last attention has read them, the prompts' rows have nothing left to do.
            if remaining == 1 {
                x = x.index_select(&Tensor::new(pack.target_rows.as_slice(), &Device::Cpu)?, 0)?;
            }
            x = autograd::apply(Arc::clone(&layer.feed_forward), &x, &weights[1], memory)?;
        }
        Ok(x)
    }
}

fn constant(numbers: &[f32]) -> candle_core::Result<Tensor> {
    Tensor::from_slice(numbers, numbers.len(), &Device::Cpu)
}

impl Layer {
    fn load(
        cores: &Arc<Cores>,
        config: &DecoderConfig,
        files: &Weights<Cpu>,
        loras: &Loras,
        index: usize,
    ) -> Result<Self, LoadError> {
        let DecoderConfig { hidden, heads, epsilon, .. } = *config;
        let norm = |part: &str, len| {
            files.numbers(&format!("model.layers.{index}.{part}.weight"), len).map(|scale| Norm { scale, epsilon })
        };
        let project = |modules: &[Module]| {
            Projection::load(files, &Vec::from_iter(modules.iter().map(|module| (module, loras.get(&module.name)))))
        };
        let Modules { qkv, out, gate_up, down } = Modules::of_layer(config, index);
        let head_norms = match config.family {
            DecoderFamily::Qwen3 => {
                Some([norm("self_attn.q_norm", heads.size)?, norm("self_attn.k_norm", heads.size)?])
            }
            _ => None,
        };
        Ok(Self {
            attention: Arc::new(Attention {
                cores: Arc::clone(cores),
                heads,
                norm: norm("input_layernorm", hidden)?,
                qkv: project(&qkv)?,
                head_norms,
                out: project(&[out])?,
            }),
            feed_forward: Arc::new(FeedForward {
                cores: Arc::clone(cores),
                norm: norm("post_attention_layernorm", hidden)?,
                gate_up: project(&gate_up)?,
                down: project(&[down])?,
            }),
        })
    }

    /// The projections of each node, in the order of their weights.
    fn nodes(&self) -> [[&Projection; 2]; 2] {
        [[&self.attention.qkv, &self.attention.out], [&self.feed_forward.gate_up, &self.feed_forward.down]]
    }
}
