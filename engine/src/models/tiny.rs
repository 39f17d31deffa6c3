//! Tiny models with random weights, so that whole forward passes can be checked with nothing to download.

use std::collections::{BTreeMap, HashMap};
use std::{fs, io};

use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Network;
use crate::adapter::{Adapter, Dense, Lora};
use crate::backend::{Backend, CacheBudget, Heads};
use crate::load_error::LoadError;
use crate::types::{Precision, TokenId};

pub const VOCABULARY: usize = 101;
pub const HIDDEN: usize = 64;
const INNER: usize = 72;
const LAYERS: usize = 2;
const KV_CACHE_BYTES: usize = 4 << 20;

/// The files of a model, open to changes until it is loaded.
pub struct Tiny {
    pub files: HashMap<&'static str, Value>,
    pub tensors: HashMap<String, Tensor>,
    pub shards: usize,
    pub rng: ChaCha8Rng,
}

impl Tiny {
    pub fn new(config: Value) -> Self {
        let (files, rng) = ([("config.json", config)].into(), ChaCha8Rng::seed_from_u64(7));
        Self { files, tensors: HashMap::new(), shards: 1, rng }
    }

    /// Has the weights of every family, of which each takes what it needs.
    pub fn decoder(architecture: &str, heads: Heads) -> Self {
        let mut tiny = Self::new(json!({
            "architectures": [architecture], "vocab_size": VOCABULARY, "max_position_embeddings": 128,
            "hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "tie_word_embeddings": true,
            "num_attention_heads": heads.query, "num_key_value_heads": heads.key_value, "head_dim": heads.size,
        }));
        tiny.add("model.embed_tokens", &[VOCABULARY, HIDDEN]);
        tiny.add("model.norm", &[HIDDEN]);
        let parts: [(&str, &[usize]); 11] = [
            ("input_layernorm", &[HIDDEN]),
            ("self_attn.q_proj", &[heads.query_width(), HIDDEN]),
            ("self_attn.k_proj", &[heads.key_width(), HIDDEN]),
            ("self_attn.v_proj", &[heads.key_width(), HIDDEN]),
            ("self_attn.q_norm", &[heads.size]),
            ("self_attn.k_norm", &[heads.size]),
            ("self_attn.o_proj", &[HIDDEN, heads.query_width()]),
            ("post_attention_layernorm", &[HIDDEN]),
            ("mlp.gate_proj", &[INNER, HIDDEN]),
            ("mlp.up_proj", &[INNER, HIDDEN]),
            ("mlp.down_proj", &[HIDDEN, INNER]),
        ];
        for layer in 0..LAYERS {
            parts.iter().for_each(|(part, shape)| tiny.add(&format!("model.layers.{layer}.{part}"), shape));
        }
        tiny
    }

    /// Gives a decoder another number of tokens, and room for longer answers.
    #[cfg(test)]
    pub fn with_vocabulary(mut self, size: usize) -> Self {
        let config = self.files.get_mut("config.json").expect("it was made with one");
        (config["vocab_size"], config["max_position_embeddings"]) = (size.into(), 1024.into());
        self.add("model.embed_tokens", &[size, HIDDEN]);
        self
    }

    /// Has the weights of a classifier of three labels, which an embedder ignores.
    pub fn bert(architecture: &str) -> Self {
        let mut tiny = Self::new(json!({
            "architectures": [architecture], "vocab_size": VOCABULARY, "max_position_embeddings": 64,
            "hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 2,
            "type_vocab_size": 2, "id2label": {"2": "high", "0": "low", "1": "middle"},
        }));
        for (table, rows) in [("word", VOCABULARY), ("position", 64), ("token_type", 2)] {
            tiny.add(&format!("bert.embeddings.{table}_embeddings"), &[rows, HIDDEN]);
        }
        tiny.add("bert.embeddings.LayerNorm", &[HIDDEN]);
        tiny.add("bert.pooler.dense", &[HIDDEN, HIDDEN]);
        tiny.add("classifier", &[3, HIDDEN]);
        let parts: [(&str, &[usize]); 8] = [
            ("attention.self.query", &[HIDDEN, HIDDEN]),
            ("attention.self.key", &[HIDDEN, HIDDEN]),
            ("attention.self.value", &[HIDDEN, HIDDEN]),
            ("attention.output.dense", &[HIDDEN, HIDDEN]),
            ("attention.output.LayerNorm", &[HIDDEN]),
            ("intermediate.dense", &[INNER, HIDDEN]),
            ("output.dense", &[HIDDEN, INNER]),
            ("output.LayerNorm", &[HIDDEN]),
        ];
        for layer in 0..LAYERS {
            parts.iter().for_each(|(part, shape)| tiny.add(&format!("bert.encoder.layer.{layer}.{part}"), shape));
        }
        tiny
    }

    /// Adds a part's weight and bias, of sizes that keep activations near 1.
    fn add(&mut self, part: &str, shape: &[usize]) {
        let weights = match *shape {
            [_, inputs] => -(3.0 / inputs as f32).sqrt()..(3.0 / inputs as f32).sqrt(),
            _ => 0.5..1.5,
        };
        for (name, shape, range) in [("weight", shape, weights), ("bias", &shape[..1], -0.5..0.5)] {
            let values = (0..shape.iter().product()).map(|_| self.rng.random_range(range.clone())).collect();
            let tensor = Tensor::from_vec(values, shape, &Device::Cpu).expect("there is a value for every place");
            self.tensors.insert(format!("{part}.{name}"), tensor);
        }
    }

    /// A LoRA of `rank` on each linear layer whose name has any of these words.
    pub fn adapter(&self, rank: usize, words: &[&str]) -> Adapter {
        let mut rng = ChaCha8Rng::seed_from_u64(rank as u64);
        let mut adapter = Adapter::default();
        for (name, tensor) in BTreeMap::from_iter(&self.tensors) {
            if let (Some(module), &[outputs, inputs]) = (name.strip_suffix(".weight"), tensor.dims())
                && words.iter().any(|word| module.contains(word))
            {
                let (a, b) = (random_layer(&mut rng, rank, inputs), random_layer(&mut rng, outputs, rank));
                adapter.loras.insert(module.to_owned(), Lora { a, b, scale: 0.5 });
            }
        }
        adapter
    }

    /// A layer for a classifier's head.
    pub fn dense(outputs: usize) -> Dense {
        let mut rng = ChaCha8Rng::seed_from_u64(outputs as u64);
        let bias = random_layer(&mut rng, 1, outputs).flatten_all().expect("a row is flat");
        Dense { weight: random_layer(&mut rng, outputs, HIDDEN), bias }
    }

    pub fn write(&self) -> io::Result<TempDir> {
        let folder = TempDir::new()?;
        fs::create_dir(folder.path().join("1_Pooling"))?;
        self.files.iter().try_for_each(|(name, json)| fs::write(folder.path().join(name), json.to_string()))?;
        for shard in 0..self.shards {
            let tensors = self.tensors.clone().into_iter().filter(|(name, _)| name.len() % self.shards == shard);
            let path = folder.path().join(format!("model-{shard}.safetensors"));
            candle_core::safetensors::save(&tensors.collect(), path).map_err(io::Error::other)?;
        }
        Ok(folder)
    }

    pub fn load(&self, backend: &impl Backend, precision: Precision) -> Result<Network, LoadError> {
        let folder = self.write().map_err(|error| LoadError::Write { folder: std::env::temp_dir(), error })?;
        super::load(backend, folder.path(), precision, &CacheBudget::of(KV_CACHE_BYTES))
    }
}

fn random_layer(rng: &mut ChaCha8Rng, outputs: usize, inputs: usize) -> Tensor {
    let size = (3.0 / inputs as f32).sqrt();
    let values = (0..outputs * inputs).map(|_| rng.random_range(-size..size)).collect();
    Tensor::from_vec(values, (outputs, inputs), &Device::Cpu).expect("there is a value for every place")
}

pub fn tokens(seed: u64, count: usize) -> Vec<TokenId> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| TokenId(rng.random_range(0..VOCABULARY as u32))).collect()
}
