//! The folder that holds this node's partitions, one subfolder each. Everything here blocks.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use fatwood_storage::LogError;
use uuid::Uuid;

use super::PartitionsError;
use crate::cluster::catalog::PartitionId;
use crate::cluster::{IdentityError, now_ms, remember, replace};

pub(super) const CLUSTER_FILE: &str = "cluster-id";
/// Beside the partitions' folder and not in it, since it is what tells a folder that was lost from one not yet made.
pub(super) const FOUNDED_FILE: &str = "founded";
/// The extension of a folder that is being made or removed.
const PARTIAL: &str = "partial";

#[derive(Clone)]
pub(super) struct Folders {
    root: PathBuf,
    cluster: Uuid,
}

pub(super) struct Found {
    pub partitions: BTreeSet<PartitionId>,
    /// What was last given to [`Folders::note_founded`].
    pub founded: u64,
}

/// What the founded file holds. One that an earlier cluster left in this folder means nothing.
pub(super) struct Mark {
    pub cluster: Uuid,
    pub version: u64,
}

impl Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.cluster, self.version)
    }
}

impl FromStr for Mark {
    type Err = ();

    fn from_str(text: &str) -> Result<Mark, ()> {
        let (cluster, version) = text.split_once(' ').ok_or(())?;
        Ok(Mark { cluster: cluster.parse().map_err(drop)?, version: version.parse().map_err(drop)? })
    }
}

impl Folders {
    /// Partitions that were made in another cluster are turned away.
    pub fn open(data: &Path, cluster: Uuid) -> Result<(Folders, Found), PartitionsError> {
        let root = data.join("partitions");
        let found = create_and_list(data, &root);
        let found = found.map_err(|reason| PartitionsError::Folder { folder: root.clone(), reason })?;
        let is_new = !root.join(CLUSTER_FILE).exists();
        if is_new && !found.is_empty() || remember(root.join(CLUSTER_FILE), cluster)? != cluster {
            return Err(PartitionsError::Foreign { folder: root });
        }
        let mark = remember(data.join(FOUNDED_FILE), Mark { cluster, version: 0 })?;
        let founded = if mark.cluster == cluster { mark.version } else { 0 };
        if is_new && founded > 0 {
            tracing::error!(folder = %root.display(), "this node's partitions are gone; is their disk mounted?");
        }
        Ok((Folders { root, cluster }, Found { partitions: found, founded }))
    }

    pub fn note_founded(&self, version: u64) -> Result<(), IdentityError> {
        replace(&self.root.with_file_name(FOUNDED_FILE), Mark { cluster: self.cluster, version })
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

    /// Renames first: the partition may come back to this node, and must not find half of its old replica. A large
    /// one takes a while, so `progress` is called after each file.
    pub fn remove(&self, id: PartitionId, progress: impl Fn()) -> io::Result<()> {
        let folder = match self.rename(id, PARTIAL) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            renamed => renamed?,
        };
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            if path.is_file() {
                fs::remove_file(path)?;
                progress();
            }
        }
        fs::remove_dir_all(folder)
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
