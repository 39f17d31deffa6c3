//! Why a model could not be had from the hub. Each message is one line that ends with what to do.

use std::io;
use std::path::{Path, PathBuf};

use fatwood_engine::LoadError;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("{0:?} is not a valid hub id or revision; use letters, digits, '.', '_', '-' and '/'")]
    InvalidName(String),

    #[error("{0:?} is not a commit of 40 hex digits; pin the revision first")]
    NotACommit(String),

    #[error(
        "found no model {id:?} at revision {revision:?} on {endpoint} (HTTP {status}); \
         check the spelling, or set HF_TOKEN if the model is private"
    )]
    UnknownModel { id: String, revision: String, endpoint: String, status: u16 },

    #[error("model {id:?} has no revision {revision:?} on {endpoint}; name one of its branches, tags or commits")]
    UnknownRevision { id: String, revision: String, endpoint: String },

    #[error("model {id:?} is gated; accept its terms at {endpoint}/{id} and set HF_TOKEN to a token of that account")]
    Gated { id: String, endpoint: String },

    #[error("model {id:?} has no config.json; use a model in the format of the transformers library")]
    NoConfig { id: String },

    #[error("{id:?} is an adapter; declare it with the keys base and adapter")]
    IsAdapter { id: String },

    #[error("{id:?} has no adapter_config.json; use a LoRA adapter as PEFT saves one")]
    NoAdapter { id: String },

    #[error("model {id:?} has no safetensors weights; use one that has, or convert it and give the folder as source")]
    NoWeights { id: String },

    #[error("cannot run model {id:?}: {error}")]
    Unsupported { id: String, error: LoadError },

    #[error("model {id:?} is not in the cache and HF_HUB_OFFLINE is set; unset it, or give a folder as source")]
    Offline { id: String },

    #[error(
        "model {id:?} is not in the cache and {endpoint} cannot be reached ({reason}); \
         check the network and HF_ENDPOINT, or give a folder as source"
    )]
    Unreachable { id: String, endpoint: String, reason: String },

    #[error("{endpoint} answered HTTP {status} for model {id:?}; try again later")]
    Busy { id: String, endpoint: String, status: u16 },

    #[error("the answer about model {id:?} is not one that a hub gives ({reason}); check HF_ENDPOINT and any proxy")]
    Unexpected { id: String, reason: String },

    #[error("the download of {file} of model {id:?} broke off ({reason}); try again, and it will resume")]
    Interrupted { id: String, file: String, reason: String },

    #[error("{file} of model {id:?} arrived with the wrong size or SHA-256; check HF_ENDPOINT and any proxy")]
    Corrupt { id: String, file: String },

    #[error("cannot write {} in the model cache: {error}; fix that, or set HF_HOME to another folder", path.display())]
    Cache { path: PathBuf, error: io::Error },
}

impl HubError {
    pub(super) fn cache(path: &Path) -> impl FnOnce(io::Error) -> HubError {
        move |error| HubError::Cache { path: path.to_owned(), error }
    }

    /// Whether every box would be told the same.
    pub(in crate::models) fn is_about_the_model(&self) -> bool {
        matches!(
            self,
            Self::InvalidName(_)
                | Self::NotACommit(_)
                | Self::UnknownRevision { .. }
                | Self::NoConfig { .. }
                | Self::IsAdapter { .. }
                | Self::NoAdapter { .. }
                | Self::NoWeights { .. }
                | Self::Unsupported { .. }
        )
    }

    /// Whether the hub has said nothing about the model, so that what the cache knows is the best there is.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Offline { .. } | Self::Unreachable { .. } | Self::Busy { .. } | Self::Unexpected { .. })
    }
}
