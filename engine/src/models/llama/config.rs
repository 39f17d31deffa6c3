//! A decoder's sizes and options, from its `config.json`.

use serde::Deserialize;

use super::rope;
use crate::backend::{Activation, Heads};
use crate::load_error::LoadError;
use crate::models::config::ConfigFile;
use crate::models::fitting::Joined;

/// The architectures that are Llama but for a detail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Llama,
    /// May attend over a sliding window.
    Mistral,
    /// Adds a bias to queries, keys and values.
    Qwen2,
    /// Normalises each head's query and key.
    Qwen3,
}

pub struct Config {
    pub family: Family,
    pub vocabulary: usize,
    pub context_tokens: usize,
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: Heads,
    pub epsilon: f32,
    pub frequencies: Vec<f32>,
    pub tied_head: bool,
}

impl Config {
    pub fn read(family: Family, file: &ConfigFile) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Options {
            rms_norm_eps: Option<f32>,
            tie_word_embeddings: Option<bool>,
        }

        for (option, supported) in [
            ("hidden_act", "\"silu\""),
            ("attention_bias", "false"),
            ("mlp_bias", "false"),
            ("use_sliding_window", "false"),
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
        // Until a sequence outgrows the window, attention over it is attention over everything.
        let window = if family == Family::Mistral { file.optional_size("sliding_window")? } else { None };
        Ok(Self {
            family,
            vocabulary: file.size("vocab_size")?,
            context_tokens: file.size("max_position_embeddings")?.min(window.unwrap_or(usize::MAX)),
            layers: file.size("num_hidden_layers")?,
            hidden,
            intermediate: file.size("intermediate_size")?,
            heads: Heads { query, key_value, size },
            epsilon: options.rms_norm_eps.unwrap_or(1e-6),
            frequencies: rope::frequencies(file, size)?,
            tied_head: options.tie_word_embeddings.unwrap_or(false),
        })
    }

    /// Those of one layer, in the order that they run.
    pub fn linears(&self, layer: usize) -> [Joined; 4] {
        let Self { hidden, intermediate, heads, .. } = *self;
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let joined = |block: &str, parts: &[(&str, usize)], inputs, activation| {
            let name = |part| format!("model.layers.{layer}.{block}.{part}_proj");
            Joined { parts: parts.iter().map(|&(part, outputs)| (name(part), outputs)).collect(), inputs, activation }
        };
        [
            joined("self_attn", &[("q", queries), ("k", keys), ("v", keys)], hidden, Activation::Identity),
            joined("self_attn", &[("o", hidden)], queries, Activation::Identity),
            joined("mlp", &[("gate", intermediate), ("up", intermediate)], hidden, Activation::SwiGlu),
            joined("mlp", &[("down", hidden)], intermediate, Activation::Identity),
        ]
    }
}
