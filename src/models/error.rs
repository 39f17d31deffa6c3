//! Why a model could not be pinned, found or loaded.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use fatwood_engine::LoadError;

use super::HubError;
use super::store::StoreError;
use crate::cluster::peers::PeerError;
use crate::cluster::{MetadataError, NodeId};
use crate::manifest::ModelSource;
use crate::partition::OrderError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    Hub(Arc<HubError>),
    #[error("cannot load model {name:?}: {error}")]
    Load { name: String, error: Arc<LoadError> },
    #[error("the files in {} are not those that were applied; apply the manifest on this node to use them", .0.display())]
    Changed(PathBuf),
    #[error("{own}. No other node could help: {peers}")]
    Nowhere { own: Box<ModelError>, peers: Arc<Misses> },
    #[error(
        "{folder} is not on this node, and differs between nodes {} and {}; apply the manifest on the one that you mean",
        nodes.0, nodes.1
    )]
    Ambiguous { folder: String, nodes: (NodeId, NodeId) },
    #[error("the variable {variable}, which api_key_env names, {problem}")]
    Key { variable: String, problem: &'static str },
    #[error("the model did not answer a first request: {0}")]
    Cold(String),
    #[error("the model is on a server, and has no files")]
    NoFiles,
    #[error("a tuned adapter is in a cluster's log, and only a node can reach that")]
    NoLog,
    #[error(transparent)]
    Store(Arc<StoreError>),
    #[error("the adapter {adapter} cannot run on {base}: {error}")]
    Misfit { adapter: String, base: String, error: Arc<LoadError> },
    #[error("it was tuned on weights that {0} no longer holds; put those back, or roll back")]
    OtherBase(String),
    #[error("cannot start a thread for the model: {0}")]
    Thread(Arc<io::Error>),
    #[error("the thread that was reading the model panicked; the log has the details")]
    Panicked,
}

impl From<StoreError> for ModelError {
    fn from(error: StoreError) -> ModelError {
        ModelError::Store(Arc::new(error))
    }
}

impl ModelError {
    pub(super) fn hub(error: HubError) -> ModelError {
        ModelError::Hub(Arc::new(error))
    }

    pub(super) fn load(source: &ModelSource) -> impl FnOnce(LoadError) -> ModelError + use<> {
        let name = source.to_string();
        move |error| ModelError::Load { name, error: Arc::new(error) }
    }

    /// Whether the log had no leader, so that the same call may succeed later.
    pub fn may_pass(&self) -> bool {
        let ModelError::Store(error) = self else { return false };
        matches!(**error, StoreError::Log(OrderError::Unknown(_)) | StoreError::Metadata(MetadataError::NoMajority))
    }

    /// Whether this box is to blame rather than the model, so that another node may do better.
    pub(super) fn is_local(&self) -> bool {
        match self {
            ModelError::Hub(error) => !error.is_about_the_model(),
            ModelError::Load { error, .. } => matches!(**error, LoadError::Read { .. }),
            _ => false,
        }
    }

    /// Adds what the other nodes said, if there are any.
    pub(super) fn and(self, peers: Misses) -> ModelError {
        if peers.0.is_empty() { self } else { ModelError::Nowhere { own: Box::new(self), peers: Arc::new(peers) } }
    }
}

/// Why one other node was of no help.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error(transparent)]
    Peer(#[from] PeerError),
    /// In that node's words.
    #[error("{0}")]
    Declined(String),
    #[error("it offers {0:?}, which is not the name of a model's file")]
    IllegalName(String),
    #[error("its files do not match their digests")]
    Corrupt {
        /// Whether some of what was checked came from an earlier attempt.
        resumed: bool,
    },
    #[error("cannot keep its copy in this node's data folder: {0}")]
    Disk(#[from] io::Error),
}

#[derive(Debug, Default)]
pub struct Misses(pub Vec<(NodeId, Miss)>);

impl Misses {
    /// Whether asking again may help.
    pub fn may_pass(&self) -> bool {
        self.0.iter().any(|(_, miss)| matches!(miss, Miss::Peer(_) | Miss::Corrupt { resumed: true }))
    }

    /// Whether every node has said that it lacks the model.
    pub fn are_final(&self) -> bool {
        self.0.iter().all(|(_, miss)| matches!(miss, Miss::Declined(_)))
    }
}

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut sorted = Vec::from_iter(&self.0);
        sorted.sort_by_key(|(node, _)| node);
        f.write_str(&Vec::from_iter(sorted.iter().map(|(node, miss)| format!("node {node} ({miss})"))).join(", "))
    }
}
