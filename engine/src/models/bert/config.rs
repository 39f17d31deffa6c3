//! The sizes of a BERT or DistilBERT model, and what each family calls its parts.

use serde::Deserialize;

use crate::backend::{Activation, Heads};
use crate::load_error::LoadError;
use crate::models::config::ConfigFile;
use crate::models::fitting::Joined;

/// How many linear layers each layer has, once its keys and values are joined.
pub const LINEARS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Bert,
    DistilBert,
}

pub struct Config {
    pub vocabulary: usize,
    pub positions: usize,
    pub token_types: Option<usize>,
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: Heads,
    pub epsilon: f32,
    pub names: &'static Names,
}

pub struct Names {
    /// The options for the number of layers, the hidden size, the intermediate size and the number of heads.
    sizes: [&'static str; 4],
    activation: &'static str,
    pub prefix: &'static str,
    pub layers: &'static str,
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub attention_out: &'static str,
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub feed_forward_norm: &'static str,
    /// The layer between the first token and a classifier.
    pub pooler: (&'static str, Activation),
}

const BERT: Names = Names {
    sizes: ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"],
    activation: "hidden_act",
    prefix: "bert.",
    layers: "encoder.layer",
    query: "attention.self.query",
    key: "attention.self.key",
    value: "attention.self.value",
    attention_out: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    feed_forward_norm: "output.LayerNorm",
    pooler: ("bert.pooler.dense", Activation::Tanh),
};

const DISTILBERT: Names = Names {
    sizes: ["n_layers", "dim", "hidden_dim", "n_heads"],
    activation: "activation",
    prefix: "distilbert.",
    layers: "transformer.layer",
    query: "attention.q_lin",
    key: "attention.k_lin",
    value: "attention.v_lin",
    attention_out: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    up: "ffn.lin1",
    down: "ffn.lin2",
    feed_forward_norm: "output_layer_norm",
    pooler: ("pre_classifier", Activation::Relu),
};

impl Config {
    pub fn read(family: Family, file: &ConfigFile) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Options {
            layer_norm_eps: Option<f32>,
        }

        let (names, token_types, epsilon) = match family {
            Family::Bert => (&BERT, Some(file.size("type_vocab_size")?), file.parse::<Options>()?.layer_norm_eps),
            Family::DistilBert => (&DISTILBERT, None, None),
        };
        file.require(names.activation, "\"gelu\"")?;
        file.require("position_embedding_type", "\"absolute\"")?;
        file.require("is_decoder", "false")?;
        let [layers, hidden, intermediate, heads] = names.sizes.map(|option| file.size(option));
        let (hidden, heads) = (hidden?, heads?);
        if !hidden.is_multiple_of(heads) {
            return Err(file.invalid(format!("a hidden size of {hidden} cannot be divided among {heads} heads")));
        }
        Ok(Self {
            vocabulary: file.size("vocab_size")?,
            positions: file.size("max_position_embeddings")?,
            token_types,
            layers: layers?,
            hidden,
            intermediate: intermediate?,
            heads: Heads { query: heads, key_value: heads, size: hidden / heads },
            epsilon: epsilon.unwrap_or(1e-12),
            names,
        })
    }

    /// Those of one layer.
    pub fn linears(&self, prefix: &str, layer: usize) -> [Joined; LINEARS] {
        let Self { hidden, intermediate, names, .. } = *self;
        let joined = |parts: &[&str], inputs, outputs, activation| {
            let parts = parts.iter().map(|part| (format!("{prefix}{}.{layer}.{part}", names.layers), outputs));
            Joined { parts: parts.collect(), inputs, activation }
        };
        [
            joined(&[names.query], hidden, hidden, Activation::Identity),
            joined(&[names.key, names.value], hidden, hidden, Activation::Identity),
            joined(&[names.attention_out], hidden, hidden, Activation::Identity),
            joined(&[names.up], hidden, intermediate, Activation::Gelu),
            joined(&[names.down], intermediate, hidden, Activation::Identity),
        ]
    }
}
