//! The linear layers that LoRA may adapt, and the matrices that a run starts with.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::adapter::{Adapter, Lora};
use crate::models::{DecoderConfig, DecoderFamily};

/// `lora_alpha / r`.
const SCALE: f64 = 2.0;

pub type Loras = BTreeMap<String, Lora>;

pub struct Module {
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    pub has_bias: bool,
}

/// Those of one layer, grouped by their input.
pub struct Modules {
    pub qkv: [Module; 3],
    pub out: Module,
    pub gate_up: [Module; 2],
    pub down: Module,
}

impl Modules {
    pub fn of_layer(config: &DecoderConfig, index: usize) -> Self {
        let DecoderConfig { hidden, intermediate, heads, .. } = *config;
        let module = |part: &str, inputs, outputs| Module {
            name: format!("model.layers.{index}.{part}_proj"),
            inputs,
            outputs,
            has_bias: false,
        };
        let (queries, keys, has_bias) = (heads.query_width(), heads.key_width(), config.family == DecoderFamily::Qwen2);
        let qkv = [("self_attn.q", queries), ("self_attn.k", keys), ("self_attn.v", keys)];
        Self {
            qkv: qkv.map(|(part, outputs)| Module { has_bias, ..module(part, hidden, outputs) }),
            out: module("self_attn.o", queries, hidden),
            gate_up: ["mlp.gate", "mlp.up"].map(|part| module(part, hidden, intermediate)),
            down: module("mlp.down", intermediate, hidden),
        }
    }
}

fn all(config: &DecoderConfig) -> impl Iterator<Item = Module> {
    let layers = (0..config.layers).map(|index| Modules::of_layer(config, index));
    layers.flat_map(|Modules { qkv, out, gate_up, down }| qkv.into_iter().chain([out]).chain(gate_up).chain([down]))
}

/// For every module, drawn as PEFT draws them. B is zero, so they change nothing yet.
pub fn fresh(config: &DecoderConfig, rank: usize, seed: u64) -> candle_core::Result<Loras> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let lora = |Module { name, inputs, outputs, .. }| {
        let bound = (inputs as f32).sqrt().recip();
        let a = (0..rank * inputs).map(|_| random.random_range(-bound..bound)).collect();
        let a = Tensor::from_vec(a, (rank, inputs), &Device::Cpu)?;
        Ok((name, Lora { a, b: Tensor::zeros((outputs, rank), DType::F32, &Device::Cpu)?, scale: SCALE }))
    };
    all(config).map(lora).collect()
}

/// A module of the adapter that the decoder lacks, or has in another size.
pub fn misfit<'a>(config: &DecoderConfig, adapter: &'a Adapter) -> Option<&'a String> {
    let sizes: BTreeMap<_, _> = all(config).map(|module| (module.name, (module.inputs, module.outputs))).collect();
    let wrong =
        adapter.loras.iter().find(|(name, lora)| sizes.get(*name) != Some(&(lora.a.dims()[1], lora.b.dims()[0])));
    wrong.map(|(name, _)| name).or(adapter.replaced.keys().next())
}
