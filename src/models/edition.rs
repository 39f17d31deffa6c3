//! A model's files at one revision, as this node gets them from their source without the help of others.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::folder::Inventory;
use super::job::on_thread;
use super::{Hub, ModelError};
use crate::manifest::{ModelSource, ModelSpec, Precision};

#[derive(Clone, Serialize, Deserialize)]
pub struct Edition {
    /// A whole spec, so that a source from another node is checked like one in a manifest.
    spec: ModelSpec,
    pub revision: String,
}

/// Where to load a model from.
pub struct Found {
    pub folder: PathBuf,
    /// Of what is there, if that is known.
    pub revision: Option<String>,
}

impl Edition {
    pub fn new(source: &ModelSource, revision: &str) -> Edition {
        Edition { spec: spec_of(source), revision: revision.to_owned() }
    }

    /// The source's current revision: the hub's commit, or a digest of the folder.
    pub async fn pin(hub: &Hub, source: &ModelSource) -> Result<String, ModelError> {
        let (hub, source) = (hub.clone(), source.clone());
        on_thread(move || match &source {
            ModelSource::Hub { id, revision } => hub.pin(id, revision.as_deref()).map_err(ModelError::hub),
            ModelSource::Folder(path) => Ok(Inventory::of(path).map_err(ModelError::load(&source))?.digest()),
            ModelSource::Remote(_) => Err(ModelError::NoFiles),
        })
        .await
    }

    pub fn source(&self) -> &ModelSource {
        &self.spec.source
    }

    /// The same for the same files, whichever branch led to them, and safe as the name of a folder.
    pub fn id(&self) -> String {
        format!("{:.32x}", Sha256::digest(format!("{}\n{}", self.source(), self.revision)))
    }

    /// Downloads from the hub what the cache lacks. A folder is taken as it is.
    pub async fn fetch(&self, hub: &Hub) -> Result<Found, ModelError> {
        match self.source().clone() {
            ModelSource::Folder(folder) => Ok(Found { folder, revision: None }),
            ModelSource::Remote(_) => Err(ModelError::NoFiles),
            ModelSource::Hub { id, .. } => {
                let (hub, commit) = (hub.clone(), self.revision.clone());
                Ok(self.at(on_thread(move || hub.fetch(&id, &commit).map_err(ModelError::hub)).await?))
            }
        }
    }

    /// Whether these can be its files. Nothing ties a hub's commit to an inventory.
    pub fn admits(&self, inventory: &Inventory) -> bool {
        matches!(self.source(), ModelSource::Hub { .. }) || inventory.digest() == self.revision
    }

    /// For a folder that is known to hold this edition.
    pub fn at(&self, folder: PathBuf) -> Found {
        Found { folder, revision: Some(self.revision.clone()) }
    }
}

pub fn spec_of(source: &ModelSource) -> ModelSpec {
    ModelSpec { source: source.clone(), precision: Precision::Auto }
}
