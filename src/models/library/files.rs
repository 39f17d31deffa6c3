//! Models as files, for tuning: those that a run starts from, and the adapter that it makes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fatwood_engine::Precision;

use super::{Key, Library};
use crate::cluster::catalog::Model;
use crate::manifest::ModelSource;
use crate::models::ModelError;
use crate::models::edition::{Edition, Found};
use crate::models::folder::{Inventory, Layout};
use crate::models::job::on_thread;
use crate::models::sharing::Lease;

/// The folders of a model. They stay on this node while it lives.
pub struct ModelFiles {
    pub base: PathBuf,
    pub adapter: Option<PathBuf>,
    /// That at which it serves, as the engine takes it.
    pub precision: Option<Precision>,
    _leases: Vec<Arc<Lease>>,
}

/// The folder of an adapter, likewise.
pub struct AdapterFiles {
    pub folder: PathBuf,
    _lease: Option<Arc<Lease>>,
}

impl Library {
    /// Fetches what this node lacks. Unlike a load, it refuses a folder that has changed since it was pinned.
    pub async fn files(&self, model: &Model) -> Result<ModelFiles, ModelError> {
        let key = Key::from(model);
        let (base, base_lease) = self.pinned(&key.base().edition()).await?;
        let adapter = self.adapter_files(model).await?;
        let (adapter, lease) = adapter.map(|AdapterFiles { folder, _lease }| (folder, _lease)).unzip();
        let _leases = base_lease.into_iter().chain(lease.flatten()).collect();
        Ok(ModelFiles { base, adapter, precision: key.engine_precision(), _leases })
    }

    /// `None` for a model that has no adapter.
    pub async fn adapter_files(&self, model: &Model) -> Result<Option<AdapterFiles>, ModelError> {
        if model.base.is_none() {
            return Ok(None);
        }
        let (folder, _lease) = self.pinned(&Key::from(model).edition()).await?;
        Ok(Some(AdapterFiles { folder, _lease }))
    }

    /// Commits the PEFT adapter in `folder` to the log, with its `training.json`, and gives its digest. It stays for an
    /// hour, and then for as long as a model names it.
    pub async fn store_adapter(&self, folder: &Path) -> Result<String, ModelError> {
        let (sharing, path) = (self.sharing.as_ref().ok_or(ModelError::NoLog)?, folder.to_owned());
        let blame = ModelError::load(&ModelSource::Folder(path.clone()));
        let inventory = on_thread(move || Inventory::of(&path, Layout::Adapter).map_err(blame)).await?;
        let digest = inventory.digest();
        sharing.store.put(folder, inventory).await?;
        Ok(digest)
    }

    async fn pinned(&self, edition: &Edition) -> Result<(PathBuf, Option<Arc<Lease>>), ModelError> {
        let lease = self.sharing.as_ref().map(|sharing| sharing.lease(edition));
        let Found { folder, revision } = self.locate(edition).await?;
        let is_as_pinned = self.revision_found(edition, revision).await? == edition.revision;
        if is_as_pinned { Ok((folder, lease)) } else { Err(ModelError::Changed(folder)) }
    }
}

impl AdapterFiles {
    /// Reads all of them.
    pub async fn inventory(&self) -> Result<Inventory, ModelError> {
        let (folder, blame) = (self.folder.clone(), ModelError::load(&ModelSource::Folder(self.folder.clone())));
        on_thread(move || Inventory::of(&folder, Layout::Adapter).map_err(blame)).await
    }
}
