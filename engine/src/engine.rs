//! Starts the engine and loads models into it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{panic, thread};

use crate::backend::CacheBudget;
use crate::device::{self, Device, DeviceChoice, DeviceMemory, StartError};
use crate::load_error::LoadError;
use crate::model::{Model, Placement};
use crate::models::{self, Network};
use crate::selftest::Check;
use crate::types::{PAGE_TOKENS, Precision};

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

/// On every device it halves the bytes that a small batch waits for, and is never multiplied slower than f32.
const FASTEST: Precision = Precision::Bf16;

#[derive(Clone, Copy, Debug)]
pub struct EngineOptions {
    /// Threads that compute, on the CPU. All models share them.
    pub threads: usize,
    /// The most that each replica's KV cache may take. By default the device decides.
    pub kv_cache_bytes: Option<usize>,
}

/// Devices, and the threads that run models on them. The threads end when the
/// engine and all its models are gone.
#[derive(Clone)]
pub struct Engine {
    devices: Arc<[Box<dyn Device>]>,
    reason: Option<String>,
    pub(crate) threads: usize,
    kv_cache_bytes: Option<usize>,
}

impl Engine {
    pub fn start(choice: &DeviceChoice, options: EngineOptions) -> Result<Self, StartError> {
        let (devices, reason) = device::open(choice, options.threads)?;
        Ok(Self { devices: devices.into(), reason, threads: options.threads, kv_cache_bytes: options.kv_cache_bytes })
    }

    /// The devices in words, such as `cpu (AVX-512, 2 threads)`.
    pub fn describe(&self) -> String {
        self.devices.iter().map(|device| device.describe()).collect::<Vec<_>>().join(" and ")
    }

    /// Why [`DeviceChoice::Auto`] chose as it did.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// As a user would write them.
    pub fn device_names(&self) -> Vec<String> {
        self.devices.iter().map(|device| device.name()).collect()
    }

    /// By the name of each device that answers. A GPU's driver may take its time.
    pub fn memory(&self) -> Vec<(String, DeviceMemory)> {
        self.devices.iter().filter_map(|device| Some((device.name(), device.memory()?))).collect()
    }

    pub fn runs_on_gpus(&self) -> bool {
        self.devices.iter().all(|device| device.is_gpu())
    }

    /// Loads a replica of the model in `folder` onto each device. This blocks the calling thread, but not the models
    /// that are running.
    pub fn load(&self, folder: &Path, precision: Option<Precision>) -> Result<Model, LoadError> {
        self.load_before(folder, precision, &[])
    }

    /// Like [`Engine::load`], but on a GPU its KV cache leaves room for the models that will be loaded `later`.
    pub fn load_before(
        &self,
        folder: &Path,
        precision: Option<Precision>,
        later: &[(PathBuf, Option<Precision>)],
    ) -> Result<Model, LoadError> {
        // One that cannot be read will take no room.
        let later =
            later.iter().flat_map(|(folder, precision)| models::footprint(folder, precision.unwrap_or(FASTEST)));
        let budget = CacheBudget { bytes_max: self.kv_cache_bytes, later: later.collect() };
        let precision = precision.unwrap_or(FASTEST);
        let place = |device: &dyn Device| {
            let network = device.load(folder, precision, &budget)?;
            log_cache(folder, &network, device);
            Ok(Placement { device: device.name(), network, thread: device.thread().map_err(LoadError::Threads)? })
        };
        let replicas = thread::scope(|scope| {
            let loads: Vec<_> = self.devices.iter().map(|device| scope.spawn(|| place(device.as_ref()))).collect();
            let loaded = loads.into_iter().map(|load| load.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
            loaded.collect::<Result<_, LoadError>>()
        })?;
        Model::start(folder, replicas, precision)
    }

    /// Checks every kernel and whole models on each device against the CPU, and reports each check as it ends.
    pub fn selftest(&self, mut report: impl FnMut(&str, Check)) -> Result<(), LoadError> {
        self.devices.iter().try_for_each(|device| device.selftest(&mut |check| report(&device.name(), check)))
    }
}

fn log_cache(folder: &Path, network: &Network, device: &dyn Device) {
    let Network::Decoder(decoder) = network else { return };
    let (tokens, context) = (decoder.pages() * PAGE_TOKENS, decoder.context_tokens());
    let size = format!("the model in {} has a KV cache of {tokens} tokens on {}", folder.display(), device.name());
    if tokens < context {
        tracing::warn!("{size}, so a request is too long past that, although its context is {context}");
    } else {
        tracing::info!("{size}");
    }
}
