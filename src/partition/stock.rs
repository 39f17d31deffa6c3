//! Which partitions a stopped node's folder holds, read without changing it. Blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use uuid::Uuid;

use super::folders::{CLUSTER_FILE, FOUNDED_FILE, Mark};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{IdentityError, recall};

pub struct Stock {
    pub root: PathBuf,
    pub folders: BTreeMap<PartitionId, PathBuf>,
    /// The folders of replicas that were found damaged, and replaced.
    pub set_aside: Vec<PathBuf>,
    /// Why the lists above may be incomplete.
    pub failure: Option<io::Error>,
    /// Whose partitions these are.
    pub owner: Label<Uuid>,
    /// A cluster, and the version of its catalog up to which this node has made its new partitions.
    pub founded: Label<(Uuid, u64)>,
}

/// A small file, and what it says if it is there.
pub struct Label<T> {
    pub file: PathBuf,
    pub says: Result<Option<T>, IdentityError>,
}

impl Stock {
    pub fn take(data: &Path) -> Stock {
        let root = data.join("partitions");
        let (owner, founded) = (root.join(CLUSTER_FILE), data.join(FOUNDED_FILE));
        let mark = recall(&founded).map(|mark| mark.map(|Mark { cluster, version }| (cluster, version)));
        let (owner, founded) = (Label { says: recall(&owner), file: owner }, Label { says: mark, file: founded });
        let mut stock = Stock { root, folders: BTreeMap::new(), set_aside: Vec::new(), failure: None, owner, founded };
        stock.failure = stock.list().err().filter(|error| error.kind() != io::ErrorKind::NotFound);
        stock
    }

    fn list(&mut self) -> io::Result<()> {
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Some(id) = PartitionId::parse(&name) {
                self.folders.insert(id, entry.path());
            } else if name.contains(".damaged-") {
                self.set_aside.push(entry.path());
            }
        }
        Ok(())
    }
}
