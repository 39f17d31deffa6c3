//! A sled database that gives the right answer or a [`Fault`], whatever happens to its files. Everything here blocks.
//!
//! After damage sled may lose entries or bring back old ones, and say nothing. So each entry has a checksum, each commit
//! holds the sum of them all, and a store is read from end to end before it is believed.

mod entry;
mod fault;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, mem};

use fatwood_storage::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::entry::Address;
pub use self::fault::{Fault, HANG, Pulse};
use super::sled_guard;
use crate::cluster::catalog::PartitionId;

const SEAL: Space = Space(u8::MAX);
/// This file is there while a store is being opened. If damage ends the process, the next start does not try again.
const OPENING: &str = "opening";
const SLED: &str = "sled";
/// The least that sled is expected to recover.
const RECOVERED_BYTES_PER_SECOND: u64 = 10 << 20;
/// Each of its 256 shards must keep a few inner pages of 8 KiB, while the leaves of random reads pass through.
const CACHE_BYTES: u64 = 32 << 20;

/// Keeps one kind of keys apart from the others. Those above 200 are the store's and the follower's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(pub u8);

/// What a partition no longer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    /// The records below this have expired, or were deleted.
    pub start: Offset,
    /// The tombstones below this have outlived their retention.
    pub tombstones: Offset,
}

pub struct Store {
    db: sled::Db,
    folder: PathBuf,
    /// The bodies that the next commit writes, or removes.
    pending: BTreeMap<Address, Option<Vec<u8>>>,
    seal: Seal,
    floors: BTreeMap<PartitionId, Floor>,
    pulse: Pulse,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Seal {
    commits: u64,
    entries: u64,
    /// The sum of the entries' checksums.
    digest: u64,
}

/// How far a walk over the keys of one space has come.
pub struct Walk {
    space: Space,
    after: Vec<u8>,
}

impl Floor {
    pub fn raised_to(self, other: Floor) -> Floor {
        Floor { start: self.start.max(other.start), tombstones: self.tombstones.max(other.tombstones) }
    }
}

impl Walk {
    pub fn over(space: Space) -> Walk {
        Walk { space, after: vec![space.0] }
    }
}

impl Store {
    /// Removes whatever `home` holds. The new store has a folder of its own in there, since one that was given up may
    /// still write to its path.
    pub fn create(home: &Path, pulse: Pulse) -> Result<Store, Fault> {
        remove(home)?;
        Store::at(home.join(Uuid::new_v4().simple().to_string()), pulse)
    }

    /// The one that `home` holds, as it was at some commit.
    pub fn open(home: &Path, pulse: Pulse) -> Result<Store, Fault> {
        let folders = match fs::read_dir(home) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listing => listing?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
        };
        let folder = match &folders[..] {
            [] => return Err(Fault::Outdated("this node has no copy of it")),
            [folder] => folder,
            _ => return Err(Fault::Damaged("its folder holds more than a store")),
        };
        if fs::exists(folder.join(OPENING))? {
            return Err(Fault::Outdated("the node ended while it opened its files"));
        }
        fs::write(folder.join(OPENING), [])?;
        pulse.allow(Duration::from_secs(bytes_in(folder)? / RECOVERED_BYTES_PER_SECOND));
        let mut store = Store::at(folder.clone(), pulse)?;
        match Fault::catch(|| store.verify()) {
            Ok(seal) => store.seal = seal,
            Err(fault) => {
                sled_guard::abandon(store);
                return Err(fault);
            }
        }
        fs::remove_file(folder.join(OPENING))?;
        Ok(store)
    }

    fn at(folder: PathBuf, pulse: Pulse) -> Result<Store, Fault> {
        let db = sled_guard::open_with_cache(&folder.join(SLED), CACHE_BYTES)?;
        let (pending, seal, floors) = Default::default();
        Ok(Store { db, folder, pending, seal, floors, pulse })
    }

    /// Reads each entry by its key, as a look-up will.
    fn verify(&self) -> Result<Seal, Fault> {
        let seal: Seal = self.load(SEAL, &[])?.ok_or(Fault::Damaged("no commit is left in them"))?;
        let mut found = Seal { entries: 0, digest: 0, ..seal };
        for stored in self.db.iter().keys() {
            let Some(address) = Address::of_head(&stored?).filter(|address| address.space() != SEAL) else { continue };
            let (head, _) = address.read(&self.db)?.ok_or(Fault::Damaged("an entry cannot be found by its key"))?;
            (found.entries, found.digest) = (found.entries + 1, found.digest.wrapping_add(head.check.into()));
            self.pulse.beat();
        }
        if found == seal { Ok(seal) } else { Err(Fault::Damaged("the entries are not those that were written")) }
    }

    /// Sees what is not committed yet, too.
    pub fn get(&self, space: Space, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let address = Address::new(space, key);
        Ok(match self.body(&address)? {
            Some(body) if address.key().is_none() => Some(address.split(&body)?.1.to_vec()),
            body => body,
        })
    }

    pub fn put(&mut self, space: Space, key: &[u8], value: Vec<u8>) {
        let address = Address::new(space, key);
        let body = address.body(key, value);
        self.pending.insert(address, Some(body));
    }

    pub fn remove(&mut self, space: Space, key: &[u8]) {
        self.pending.insert(Address::new(space, key), None);
    }

    pub fn load<T: DeserializeOwned>(&self, space: Space, key: &[u8]) -> Result<Option<T>, Fault> {
        Ok(self.get(space, key)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    pub fn save<T: Serialize + ?Sized>(&mut self, space: Space, key: &[u8], value: &T) -> Result<(), Fault> {
        self.put(space, key, postcard::to_stdvec(value)?);
        Ok(())
    }

    /// Visits the committed keys of a space with their values, in no useful order.
    pub fn each(&self, space: Space, mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        for stored in self.db.scan_prefix([space.0]).keys() {
            let Some(address) = Address::of_head(&stored?) else { continue };
            let Some(body) = self.body(&address)? else { continue };
            let (key, value) = address.split(&body)?;
            visit(key, value)?;
            self.pulse.beat();
        }
        Ok(())
    }

    /// The next committed keys, `count` at most. None at the end. The store may change between two steps.
    pub fn step(&self, walk: &mut Walk, count: usize) -> Result<Vec<Vec<u8>>, Fault> {
        let mut keys = Vec::new();
        for stored in self.db.range((Bound::Excluded(walk.after.clone()), Bound::Unbounded)).keys() {
            let Some(address) = Address::of_head(&stored?) else { continue };
            if address.space() != walk.space || keys.len() == count {
                break;
            }
            match address.key() {
                Some(key) => keys.push(key.to_vec()),
                None => {
                    let body = self.body(&address)?;
                    keys.extend(body.as_deref().map(|body| address.split(body)).transpose()?.map(|it| it.0.to_vec()));
                }
            }
            walk.after = address.bytes().to_vec();
        }
        Ok(keys)
    }

    pub fn floor(&self, partition: PartitionId) -> Floor {
        self.floors.get(&partition).copied().unwrap_or_default()
    }

    /// Files of a user's own may lie here. They go when the store does.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn set_floor(&mut self, partition: PartitionId, floor: Floor) {
        self.floors.insert(partition, floor);
    }

    pub(super) fn pending_entries(&self) -> usize {
        self.pending.len()
    }

    /// All of it survives a crash, or none. It reaches the disk within a second or so.
    pub(super) fn commit(&mut self) -> Result<(), Fault> {
        let (mut batch, mut added, seal) = (sled::Batch::default(), Vec::new(), &mut self.seal);
        for (address, body) in mem::take(&mut self.pending) {
            let old = address.head(&self.db)?;
            if let Some(old) = old {
                (seal.entries, seal.digest) = (seal.entries - 1, seal.digest.wrapping_sub(old.check.into()));
            }
            if let Some(new) = address.write(&mut batch, old, body.as_deref()) {
                (seal.entries, seal.digest) = (seal.entries + 1, seal.digest.wrapping_add(new.check.into()));
                added.extend(old.is_none().then_some(address));
            }
        }
        seal.commits += 1;
        Address::new(SEAL, &[]).write(&mut batch, None, Some(&postcard::to_stdvec(seal)?));
        self.db.apply_batch(batch)?;
        // sled leaves a full page for its next visitor to split. That would be a reader, who must then write.
        added.iter().try_for_each(|address| address.head(&self.db).map(drop))?;
        self.pulse.beat();
        Ok(())
    }

    pub(super) fn flush(&self) -> Result<(), Fault> {
        Ok(self.db.flush().map(drop)?)
    }

    /// On disk. It fails once the folder has been deleted.
    pub(super) fn bytes(&self) -> Result<u64, Fault> {
        bytes_in(&self.folder)
    }

    fn body(&self, address: &Address) -> Result<Option<Vec<u8>>, Fault> {
        match self.pending.get(address) {
            Some(body) => Ok(body.clone()),
            None => Ok(address.read(&self.db)?.map(|(_, body)| body)),
        }
    }
}

/// Whether it is a folder, a file or nothing.
pub(super) fn remove(home: &Path) -> io::Result<()> {
    match fs::remove_dir_all(home) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(home),
        removed => removed,
    }
}

fn bytes_in(folder: &Path) -> Result<u64, Fault> {
    match fs::metadata(folder.join(SLED).join("db")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Fault::Outdated("its files were deleted")),
        file => Ok(file?.len()),
    }
}
