//! The folder that holds this node's partitions, one subfolder each. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fatwood_storage::LogError;
use uuid::Uuid;

use super::PartitionsError;
use crate::cluster::catalog::PartitionId;
use crate::cluster::{IdentityError, now_ms, remember, replace};

const CLUSTER_FILE: &str = "cluster-id";
const FOUNDED_FILE: &str = "founded";
/// The extension of a folder that is being made or removed.
const PARTIAL: &str = "partial";

#[derive(Clone)]
pub(super) struct Folders {
    root: PathBuf,
}

pub(super) struct Found {
    pub partitions: BTreeSet<PartitionId>,
    /// What was last given to [`Folders::note_founded`].
    pub founded: u64,
}

impl Folders {
    /// Partitions that were made in another cluster are turned away.
    pub fn open(data: &Path, cluster: Uuid) -> Result<(Folders, Found), PartitionsError> {
        let root = data.join("partitions");
        let found = create_and_list(data, &root);
        let found = found.map_err(|reason| PartitionsError::Folder { folder: root.clone(), reason })?;
        let unclaimed = !found.is_empty() && !root.join(CLUSTER_FILE).exists();
        if unclaimed || remember(root.join(CLUSTER_FILE), cluster)? != cluster {
            return Err(PartitionsError::Foreign { folder: root });
        }
        let founded = remember(root.join(FOUNDED_FILE), 0)?;
        Ok((Folders { root }, Found { partitions: found, founded }))
    }

    pub fn note_founded(&self, version: u64) -> Result<(), IdentityError> {
        replace(&self.root.join(FOUNDED_FILE), version)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, id: PartitionId) -> PathBuf {
        self.root.join(id.to_string())
    }

    /// Gives a partition the folder that `fill` makes, whole or not at all, unless it has one.
    pub fn create(&self, id: PartitionId, fill: impl FnOnce(&Path) -> Result<(), LogError>) -> Result<(), LogError> {
        let (path, partial) = (self.path(id), self.path(id).with_extension(PARTIAL));
        if path.exists() {
            return Ok(());
        }
        let failed = |cause| LogError::Io { action: "create", path: path.clone(), cause };
        if partial.exists() {
            fs::remove_dir_all(&partial).map_err(failed)?;
        }
        fill(&partial)?;
        fs::rename(&partial, &path).and_then(|()| File::open(&self.root)?.sync_all()).map_err(failed)
    }

    /// Renames first: the partition may come back to this node, and must not find half of its old replica.
    pub fn remove(&self, id: PartitionId) -> io::Result<()> {
        match self.rename(id, PARTIAL) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => fs::remove_dir_all(renamed?),
        }
    }

    /// Returns where the folder is now.
    pub fn set_aside(&self, id: PartitionId) -> io::Result<PathBuf> {
        self.rename(id, &format!("damaged-{}", now_ms()))
    }

    fn rename(&self, id: PartitionId, extension: &str) -> io::Result<PathBuf> {
        let renamed = self.path(id).with_extension(extension);
        fs::rename(self.path(id), &renamed)?;
        File::open(&self.root)?.sync_all()?;
        Ok(renamed)
    }
}

fn create_and_list(data: &Path, root: &Path) -> io::Result<BTreeSet<PartitionId>> {
    fs::create_dir_all(root)?;
    File::open(data)?.sync_all()?;
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        if entry.path().extension() == Some(PARTIAL.as_ref()) {
            fs::remove_dir_all(entry.path())?;
        }
        found.extend(entry.file_name().to_str().and_then(PartitionId::parse));
    }
    Ok(found)
}
