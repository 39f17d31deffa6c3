//! A model's files at one revision, as this node gets them from their source without the help of others.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::folder::{Inventory, Layout};
use super::job::on_thread;
use super::{Hub, ModelError};
use crate::cluster::catalog::Model;
use crate::manifest::{ModelSource, ModelSpec, Precision};

/// Where files come from, and what they are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// A whole spec, so that a source from another node is checked like one in a manifest.
    #[serde(flatten)]
    spec: ModelSpec,
    #[serde(default, skip_serializing_if = "Layout::is_whole")]
    pub layout: Layout,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edition {
    #[serde(rename = "spec")]
    pub origin: Origin,
    pub revision: String,
}

/// Where to load a model from.
pub struct Found {
    pub folder: PathBuf,
    /// Of what is there, if that is known.
    pub revision: Option<String>,
}

impl Origin {
    pub fn new(source: &ModelSource, layout: Layout) -> Origin {
        Origin { spec: ModelSpec { source: source.clone(), precision: Precision::Auto, base: None }, layout }
    }

    pub fn source(&self) -> &ModelSource {
        &self.spec.source
    }

    /// The source's current revision: the hub's commit, or a digest of the folder.
    pub async fn pin(&self, hub: &Hub) -> Result<String, ModelError> {
        let (hub, source, layout) = (hub.clone(), self.source().clone(), self.layout);
        on_thread(move || match &source {
            ModelSource::Hub { id, revision } => hub.pin(id, revision.as_deref()).map_err(ModelError::hub),
            ModelSource::Folder(path) => Ok(Inventory::of(path, layout).map_err(ModelError::load(&source))?.digest()),
            ModelSource::Remote(_) => Err(ModelError::NoFiles),
            ModelSource::Tuned => Err(ModelError::NoLog),
        })
        .await
    }

    pub fn at(&self, revision: &str) -> Edition {
        Edition { origin: self.clone(), revision: revision.to_owned() }
    }
}

impl Edition {
    pub fn new(source: &ModelSource, layout: Layout, revision: &str) -> Edition {
        Origin::new(source, layout).at(revision)
    }

    /// A model's own, and its base's.
    pub fn all_of(model: &Model) -> impl Iterator<Item = Edition> {
        let parts = [model].into_iter().chain(model.base.as_deref());
        parts.map(|Model { spec, revision, .. }| Edition::new(&spec.source, Layout::of(spec), revision))
    }

    pub fn source(&self) -> &ModelSource {
        self.origin.source()
    }

    /// The same for the same files, whichever branch led to them, and safe as the name of a folder.
    pub fn id(&self) -> String {
        let kind = if self.origin.layout.is_whole() { "" } else { "\nadapter" };
        format!("{:.32x}", Sha256::digest(format!("{}\n{}{kind}", self.source(), self.revision)))
    }

    /// Downloads from the hub what the cache lacks. A folder is taken as it is.
    pub async fn fetch(&self, hub: &Hub) -> Result<Found, ModelError> {
        match self.source().clone() {
            ModelSource::Folder(folder) => Ok(Found { folder, revision: None }),
            ModelSource::Remote(_) => Err(ModelError::NoFiles),
            ModelSource::Tuned => Err(ModelError::NoLog),
            ModelSource::Hub { id, .. } => {
                let (hub, commit, layout) = (hub.clone(), self.revision.clone(), self.origin.layout);
                Ok(self.at(on_thread(move || hub.fetch_as(layout, &id, &commit).map_err(ModelError::hub)).await?))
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
