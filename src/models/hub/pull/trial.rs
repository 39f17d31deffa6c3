//! Asks the engine about a model before its weights are fetched.

use std::fs;
use std::path::{Path, PathBuf};

use fatwood_engine::{DeviceChoice, Engine, EngineOptions, LoadError};

use super::PullError;
use crate::models::HubError;

/// A safetensors file without a tensor: the length of its header, and the header.
const NO_WEIGHTS: &[u8] = b"\x02\0\0\0\0\0\0\0{}";

/// `folder` holds the model's small files. Loading reads the options in them before it looks for a tensor, so a model
/// that fails only for the lack of one has passed.
pub fn run(id: &str, folder: &Path) -> Result<(), PullError> {
    let weights = folder.join("model.safetensors");
    fs::write(&weights, NO_WEIGHTS).map_err(PullError::disk(&weights))?;
    let outcome = match Engine::start(&DeviceChoice::Cpu, EngineOptions { threads: 1, kv_cache_bytes: None }) {
        Ok(engine) => engine.load(folder, None).map(drop),
        Err(_) => fatwood_engine::inspect(folder).map(drop),
    };
    match outcome {
        Ok(()) | Err(LoadError::MissingTensor { .. } | LoadError::OutOfMemory { .. }) => {}
        Err(error) => return Err(refusal(id, folder, error)),
    }
    let has_tokenizer = ["tokenizer.json", "vocab.txt"].iter().any(|name| folder.join(name).exists());
    if has_tokenizer { Ok(()) } else { Err(PullError::NoTokenizer(id.to_owned())) }
}

/// The folder is about to be deleted, so its name would only mislead.
pub fn refusal(id: &str, folder: &Path, mut error: LoadError) -> PullError {
    if let LoadError::Invalid { path, .. } | LoadError::UnsupportedOption { path, .. } = &mut error {
        *path = path.strip_prefix(folder).map_or_else(|_| path.clone(), PathBuf::from);
    }
    HubError::Unsupported { id: id.to_owned(), error }.into()
}
