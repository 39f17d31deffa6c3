//! The folder that holds this node's partitions, one subfolder each. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::PartitionsError;
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::cluster::remember;

const CLUSTER_FILE: &str = "cluster-id";

#[derive(Clone)]
pub(super) struct Folders {
    root: PathBuf,
}

impl Folders {
    /// Also returns the partitions that have a folder.
    ///
    /// A metadata log that was lost comes back empty under a new cluster id, and is turned away here.
    pub fn open(data: &Path, cluster: Uuid) -> Result<(Folders, BTreeSet<PartitionId>), PartitionsError> {
        let root = data.join("partitions");
        let found = create_and_list(data, &root);
        let found = found.map_err(|reason| PartitionsError::Folder { folder: root.clone(), reason })?;
        let unclaimed = !found.is_empty() && !root.join(CLUSTER_FILE).exists();
        if unclaimed || remember(&root, CLUSTER_FILE, cluster)? != cluster {
            return Err(PartitionsError::Foreign { folder: root });
        }
        Ok((Folders { root }, found))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, id: PartitionId) -> PathBuf {
        self.root.join(id.to_string())
    }

    /// Need not be atomic: ids are never reused, so what a crash leaves behind is found and removed at the next start.
    pub fn remove(&self, id: PartitionId) -> io::Result<()> {
        match fs::remove_dir_all(self.path(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

fn create_and_list(data: &Path, root: &Path) -> io::Result<BTreeSet<PartitionId>> {
    fs::create_dir_all(root)?;
    File::open(data)?.sync_all()?;
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(root)? {
        found.extend(entry?.file_name().to_str().and_then(parse));
    }
    Ok(found)
}

fn parse(name: &str) -> Option<PartitionId> {
    let (topic, index) = name.split_once('-')?;
    Some(PartitionId { topic: TopicId(topic.parse().ok()?), index: index.parse().ok()? })
}
