//! Why a model could not be loaded.

use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;

use crate::device_error::DeviceError;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },

    #[error("cannot write a test model in {}: {error}", folder.display())]
    Write { folder: PathBuf, error: io::Error },

    #[error("{} is not valid: {reason}", path.display())]
    Invalid { path: PathBuf, reason: String },

    #[error("the architecture {found:?} is not supported; use a model with one of these: {supported}")]
    UnsupportedArchitecture { found: String, supported: String },

    #[error("{} sets {option} to {value}, which is not supported; use a model with {supported}", path.display())]
    UnsupportedOption { path: PathBuf, option: &'static str, value: String, supported: &'static str },

    #[error("{} has no *.safetensors file; convert the model's weights to safetensors", folder.display())]
    NoWeights { folder: PathBuf },

    #[error("the weights have no tensor {name:?}; check that they belong with this config.json")]
    MissingTensor { name: String },

    #[error("the tensor {name:?} has shape {found:?}, but config.json implies {expected:?}")]
    WrongShape { name: String, found: Vec<usize>, expected: Vec<usize> },

    #[error(
        "a KV cache of {bytes} bytes is smaller than one page of this model ({page_bytes} bytes); raise --kv-cache"
    )]
    CacheTooSmall { bytes: usize, page_bytes: usize },

    #[error("cannot reserve {bytes} bytes of memory: {error}; use a smaller model or KV cache")]
    OutOfMemory { bytes: usize, error: io::Error },

    #[error(
        "it does not fit on {device}: {part} would take {needed}, and {free} of its {total} is free beyond what is kept \
         for the driver; use a smaller model or precision, or leave more free with fewer models or with --kv-cache"
    )]
    DoesNotFit { device: String, part: &'static str, needed: ByteSize, free: ByteSize, total: ByteSize },

    #[error("its {dimension} is {found}, and on a GPU it must be {supported}; a node with --device cpu can run it")]
    NoKernel { dimension: &'static str, found: usize, supported: &'static str },

    #[error("the adapter does not fit its base model: {0}")]
    AdapterMisfit(String),

    #[error("cannot convert its weights: {0}")]
    Convert(Box<candle_core::Error>),

    #[error(transparent)]
    Device(#[from] DeviceError),

    #[error("cannot start the engine's threads: {0}")]
    Threads(io::Error),
}

impl From<candle_core::Error> for LoadError {
    fn from(error: candle_core::Error) -> Self {
        Self::Convert(Box::new(error))
    }
}
