//! The architectures, each written once for every backend.

mod bert;
mod config;
mod fitting;
mod llama;
mod network;
#[cfg(test)]
mod tests;
pub(crate) mod tiny;
mod weights;

use std::path::Path;

use bert::Bert;
pub(crate) use config::ConfigFile;
pub use fitting::Fitter;
use llama::Llama;
pub(crate) use llama::{Config as DecoderConfig, Family as DecoderFamily};
pub use network::{Decoder, Encoder, Network};
use serde::Deserialize;
use weights::Files;
pub(crate) use weights::Weights;
pub use weights::weight_files;

pub use crate::backend::Span;
use crate::backend::{Backend, CacheBudget, Footprint};
use crate::load_error::LoadError;
use crate::types::{Precision, Task};

#[derive(Clone, Copy)]
enum Architecture {
    Llama(llama::Family),
    Bert(bert::Family, Task),
}

/// By the name that `config.json` gives them.
const ARCHITECTURES: [(&str, Architecture); 8] = [
    ("LlamaForCausalLM", Architecture::Llama(llama::Family::Llama)),
    ("MistralForCausalLM", Architecture::Llama(llama::Family::Mistral)),
    ("Qwen2ForCausalLM", Architecture::Llama(llama::Family::Qwen2)),
    ("Qwen3ForCausalLM", Architecture::Llama(llama::Family::Qwen3)),
    ("BertModel", Architecture::Bert(bert::Family::Bert, Task::Embed)),
    ("BertForSequenceClassification", Architecture::Bert(bert::Family::Bert, Task::Classify)),
    ("DistilBertModel", Architecture::Bert(bert::Family::DistilBert, Task::Embed)),
    ("DistilBertForSequenceClassification", Architecture::Bert(bert::Family::DistilBert, Task::Classify)),
];

/// Tells what the model in `folder` does. Reads only `config.json`, so it can be asked before the weights are fetched.
pub fn inspect(folder: &Path) -> Result<Task, LoadError> {
    Ok(match architecture(&ConfigFile::read(folder.join("config.json"))?)? {
        Architecture::Llama(_) => Task::Generate,
        Architecture::Bert(_, task) => task,
    })
}

/// The sizes of the model in `folder`, if it generates.
pub(crate) fn decoder_config(folder: &Path) -> Result<Option<DecoderConfig>, LoadError> {
    let file = ConfigFile::read(folder.join("config.json"))?;
    let Architecture::Llama(family) = architecture(&file)? else { return Ok(None) };
    DecoderConfig::read(family, &file).map(Some)
}

/// About how much of a device the model in `folder` will take. Reads only the headers of its weights.
pub fn footprint(folder: &Path, precision: Precision) -> Result<Footprint, LoadError> {
    let weight_bytes = Files::open(folder)?.parameters(None) * precision.bytes();
    Ok(Footprint { weight_bytes, has_kv_cache: inspect(folder)? == Task::Generate })
}

/// Reads the model in `folder` onto `backend`. Only a decoder has a KV cache.
pub fn load<B: Backend>(
    backend: &B,
    folder: &Path,
    precision: Precision,
    budget: &CacheBudget,
) -> Result<Network, LoadError> {
    let config = ConfigFile::read(folder.join("config.json"))?;
    let architecture = architecture(&config)?;
    let weights = Weights::open(backend, folder, precision)?;
    Ok(match architecture {
        Architecture::Llama(family) => Network::Decoder(Box::new(Llama::load(family, &config, &weights, budget)?)),
        Architecture::Bert(family, task) => Network::Encoder(Box::new(Bert::load(family, task, &config, &weights)?)),
    })
}

fn architecture(config: &ConfigFile) -> Result<Architecture, LoadError> {
    #[derive(Deserialize)]
    struct Declared {
        architectures: Vec<String>,
    }

    let found = config.parse::<Declared>()?.architectures.join(", ");
    let Some(&(_, architecture)) = ARCHITECTURES.iter().find(|(name, _)| *name == found) else {
        return Err(LoadError::UnsupportedArchitecture {
            found,
            supported: ARCHITECTURES.map(|(name, _)| name).join(", "),
        });
    };
    config.require("quantization_config", "null")?;
    Ok(architecture)
}
