//! A PEFT LoRA adapter as plain data, read from its folder and written to one. It knows no model: `models` checks
//! that it fits one.
//!
//! A *module* is named as `transformers` names it, such as `model.layers.0.self_attn.q_proj` or `classifier`.

mod config;
mod tensors;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use candle_core::Tensor;

use crate::load_error::LoadError;
use crate::models::ConfigFile;

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// A JSON list. PEFT has no place for a head's labels, and ignores this file.
const LABELS_FILE: &str = "labels.json";

/// Every file that [`Adapter::read`] reads. Only the last may be missing.
pub const ADAPTER_FILES: &[&str] = &[CONFIG_FILE, WEIGHTS_FILE, LABELS_FILE];

pub const RANK_MAX: usize = 256;
pub const LABELS_MAX: usize = 4096;

/// The module that gives a classifier's logits.
pub const CLASSIFIER: &str = "classifier";

/// All its tensors are f32, in the host's memory.
#[derive(Clone, Debug, Default)]
pub struct Adapter {
    /// The name of the model that it was trained on. Nothing checks it.
    pub base: Option<String>,
    /// By module.
    pub loras: BTreeMap<String, Lora>,
    /// PEFT's `modules_to_save`, by module: a classifier's head, in place of the base's.
    pub replaced: BTreeMap<String, Dense>,
    /// One for each output of the replaced [`CLASSIFIER`], if it has labels of its own.
    pub labels: Option<Vec<String>>,
}

/// Adds `scale × input × aᵀ × bᵀ` to a linear layer's output.
#[derive(Clone, Debug)]
pub struct Lora {
    /// `[rank, inputs]`.
    pub a: Tensor,
    /// `[outputs, rank]`.
    pub b: Tensor,
    /// `lora_alpha / r`, or with `use_rslora` `lora_alpha / √r`.
    pub scale: f64,
}

/// A whole linear layer.
#[derive(Clone, Debug)]
pub struct Dense {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Tensor,
}

impl Lora {
    pub fn rank(&self) -> usize {
        self.a.dims()[0]
    }
}

impl Adapter {
    /// Refuses, by name, every option and tensor that plain LoRA does not have.
    pub fn read(folder: &Path) -> Result<Self, LoadError> {
        let config = config::Config::read(folder.join(CONFIG_FILE))?;
        let (loras, replaced) = tensors::read(&folder.join(WEIGHTS_FILE), &config)?;
        let labels = ConfigFile::read_if_present(folder.join(LABELS_FILE))?;
        let labels = labels.map(|file| read_labels(&file, replaced.get(CLASSIFIER))).transpose()?;
        Ok(Self { base: config.base, loras, replaced, labels })
    }

    /// Into a folder, which is made if need be. Equal adapters give equal bytes.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join(CONFIG_FILE), config::write(self))?;
        tensors::write(self, &folder.join(WEIGHTS_FILE))?;
        let path = folder.join(LABELS_FILE);
        match &self.labels {
            Some(labels) => fs::write(path, serde_json::to_vec_pretty(labels)?),
            None if path.exists() => fs::remove_file(path),
            None => Ok(()),
        }
    }

    /// The labels of a classifier that has `base`'s without this adapter. A head of another size that names none gets
    /// the defaults of `transformers`.
    pub fn labels_over(&self, base: &[String]) -> Vec<String> {
        match (&self.labels, self.replaced.get(CLASSIFIER).map(|head| head.bias.elem_count())) {
            (Some(labels), _) => labels.clone(),
            (None, Some(count)) if count != base.len() => (0..count).map(|id| format!("LABEL_{id}")).collect(),
            (None, _) => base.to_vec(),
        }
    }
}

fn read_labels(file: &ConfigFile, head: Option<&Dense>) -> Result<Vec<String>, LoadError> {
    let labels: Vec<String> = file.parse()?;
    let outputs = head.ok_or_else(|| file.invalid("the adapter has no classifier to label"))?.bias.elem_count();
    if labels.len() != outputs {
        return Err(file.invalid(format!("it has {} labels, but the classifier {outputs} outputs", labels.len())));
    }
    if BTreeSet::from_iter(&labels).len() < labels.len() {
        return Err(file.invalid("it names a label twice"));
    }
    Ok(labels)
}
