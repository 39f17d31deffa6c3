//! Whole models, on tiny random weights.

mod invariance;
mod loading;

use std::collections::HashMap;
use std::fs;

use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::backend::cpu::Cpu;
use crate::types::{PageId, TokenId};

const VOCABULARY: usize = 101;
const HIDDEN: usize = 48;
const INNER: usize = 70;

/// The files of a model, open to changes until it is loaded.
struct Tiny {
    files: HashMap<&'static str, Value>,
    tensors: HashMap<String, Tensor>,
    shards: usize,
    rng: ChaCha8Rng,
}

impl Tiny {
    fn new(config: Value) -> Self {
        Self {
            files: [("config.json", config)].into(),
            tensors: HashMap::new(),
            shards: 1,
            rng: ChaCha8Rng::seed_from_u64(7),
        }
    }

    fn llama() -> Self {
        let mut tiny = Self::new(json!({
            "architectures": ["LlamaForCausalLM"], "vocab_size": VOCABULARY, "max_position_embeddings": 128,
            "hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": 2,
            "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 32, "tie_word_embeddings": true,
        }));
        tiny.add("model.embed_tokens.weight", &[VOCABULARY, HIDDEN]);
        tiny.add("model.norm.weight", &[HIDDEN]);
        let parts: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[HIDDEN]),
            ("self_attn.q_proj", &[192, HIDDEN]),
            ("self_attn.k_proj", &[64, HIDDEN]),
            ("self_attn.v_proj", &[64, HIDDEN]),
            ("self_attn.o_proj", &[HIDDEN, 192]),
            ("post_attention_layernorm", &[HIDDEN]),
            ("mlp.gate_proj", &[INNER, HIDDEN]),
            ("mlp.up_proj", &[INNER, HIDDEN]),
            ("mlp.down_proj", &[HIDDEN, INNER]),
        ];
        for layer in 0..2 {
            parts.iter().for_each(|(part, shape)| tiny.add(&format!("model.layers.{layer}.{part}.weight"), shape));
        }
        tiny
    }

    /// Has the weights of a classifier of three labels, which an embedder ignores.
    fn bert(architecture: &str) -> Self {
        let mut tiny = Self::new(json!({
            "architectures": [architecture], "vocab_size": VOCABULARY, "max_position_embeddings": 64,
            "hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": 2, "num_attention_heads": 2,
            "type_vocab_size": 2, "id2label": {"2": "high", "0": "low", "1": "middle"},
        }));
        for (table, rows) in [("word", VOCABULARY), ("position", 64), ("token_type", 2)] {
            tiny.add(&format!("bert.embeddings.{table}_embeddings.weight"), &[rows, HIDDEN]);
        }
        tiny.add_with_bias("bert.embeddings.LayerNorm", &[HIDDEN]);
        tiny.add_with_bias("bert.pooler.dense", &[HIDDEN, HIDDEN]);
        tiny.add_with_bias("classifier", &[3, HIDDEN]);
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
        for layer in 0..2 {
            parts
                .iter()
                .for_each(|(part, shape)| tiny.add_with_bias(&format!("bert.encoder.layer.{layer}.{part}"), shape));
        }
        tiny
    }

    fn add(&mut self, name: &str, shape: &[usize]) {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| self.rng.random_range(-0.5..0.5)).collect();
        self.tensors.insert(name.to_owned(), Tensor::from_vec(values, shape, &Device::Cpu).unwrap());
    }

    fn add_with_bias(&mut self, name: &str, shape: &[usize]) {
        self.add(&format!("{name}.weight"), shape);
        self.add(&format!("{name}.bias"), &shape[..1]);
    }

    fn set(mut self, option: &str, value: Value) -> Self {
        self.files.get_mut("config.json").unwrap()[option] = value;
        self
    }

    fn with_file(mut self, name: &'static str, json: Value) -> Self {
        self.files.insert(name, json);
        self
    }

    fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("1_Pooling")).unwrap();
        self.files.iter().for_each(|(name, json)| fs::write(folder.path().join(name), json.to_string()).unwrap());
        for shard in 0..self.shards {
            let tensors: HashMap<_, _> =
                self.tensors.clone().into_iter().filter(|(name, _)| name.len() % self.shards == shard).collect();
            candle_core::safetensors::save(&tensors, folder.path().join(format!("model-{shard}.safetensors"))).unwrap();
        }
        folder
    }

    fn load(&self, cpu: &Cpu, precision: Precision) -> Result<Network, LoadError> {
        load(cpu, self.write().path(), precision, 1 << 20)
    }

    fn decoder(&self, cpu: &Cpu, precision: Precision) -> Box<dyn Decoder> {
        let Network::Decoder(decoder) = self.load(cpu, precision).unwrap() else { panic!("not a decoder") };
        decoder
    }

    fn encoder(&self, cpu: &Cpu, precision: Precision) -> Box<dyn Encoder> {
        let Network::Encoder(encoder) = self.load(cpu, precision).unwrap() else { panic!("not an encoder") };
        encoder
    }
}

fn tokens(seed: u64, count: usize) -> Vec<TokenId> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| TokenId(rng.random_range(0..VOCABULARY as u32))).collect()
}

/// A whole prompt.
fn prompt<'a>(tokens: &'a [TokenId], pages: &'a [PageId]) -> Span<'a> {
    Span { tokens, position: 0, pages, wants_logits: true }
}
