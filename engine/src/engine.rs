//! Starts the engine and loads models into it.

use std::path::Path;
use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::load_error::LoadError;
use crate::model::Model;
use crate::models;
use crate::runner::{self, Mailbox, Runner};
use crate::types::Precision;

/// Every file that [`Engine::load`] reads if the folder has it, apart from the `*.safetensors` weights.
pub const MODEL_FILES: &[&str] = &[
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
];

#[derive(Clone, Copy, Debug)]
pub struct EngineOptions {
    /// Threads that compute. All models share them.
    pub threads: usize,
    /// The most that each generating model's KV cache may take. Memory is used only as requests need it.
    pub kv_cache_bytes: usize,
}

/// One thread that steps the models in turn, and the backend's workers, all at a lower priority than the caller's.
/// They end when the engine and all its models are gone.
#[derive(Clone)]
pub struct Engine {
    backend: Cpu,
    kv_cache_bytes: usize,
    thread: Arc<Mailbox<Runner>>,
}

impl Engine {
    pub fn start(options: EngineOptions) -> Result<Self, LoadError> {
        Ok(Self {
            backend: Cpu::new(options.threads).map_err(LoadError::Threads)?,
            kv_cache_bytes: options.kv_cache_bytes,
            thread: Arc::new(runner::spawn().map_err(LoadError::Threads)?),
        })
    }

    /// The device in words, such as `cpu (AVX-512, 2 threads)`.
    pub fn describe(&self) -> String {
        self.backend.describe()
    }

    /// Loads the model in `folder`, by default at the device's fastest precision. This blocks the calling thread, but
    /// not the models that are running.
    pub fn load(&self, folder: &Path, precision: Option<Precision>) -> Result<Model, LoadError> {
        let precision = precision.unwrap_or_else(|| self.backend.fastest_precision());
        let network = models::load(&self.backend, folder, precision, self.kv_cache_bytes)?;
        Model::start(&self.thread, folder, network, precision)
    }
}
