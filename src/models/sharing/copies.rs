//! The models that came from other nodes or from the log, in the data folder.
//!
//! ```text
//! models/ID/            a whole, checked copy, with its inventory.json
//!        ID.partial/    one that is arriving, or that broke off
//! ```

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::models::edition::Edition;
use crate::models::error::Miss;
use crate::models::folder::{Inventory, Item, Layout};

const INVENTORY_FILE: &str = "inventory.json";
const PARTIAL: &str = "partial";
const DISCARDED: &str = "discarded";

pub struct Copies {
    folder: PathBuf,
    leases: Mutex<HashMap<String, Weak<Lease>>>,
    /// Told when a lease ends.
    pub released: Arc<Notify>,
}

/// Says that this node uses an edition, so that its copy stays even if the catalog does not name it yet.
pub struct Lease {
    pub place: Place,
    /// Held to check or to write the copy.
    pub turn: tokio::sync::Mutex<()>,
    released: Arc<Notify>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.released.notify_one();
    }
}

impl Copies {
    pub fn new(data: &Path) -> Copies {
        Copies { folder: data.join("models"), leases: Mutex::default(), released: Arc::default() }
    }

    pub fn place(&self, edition: &Edition) -> Place {
        Place { folder: self.folder.join(edition.id()), layout: edition.origin.layout }
    }

    pub fn lease(&self, edition: &Edition) -> Arc<Lease> {
        let mut leases = self.leases.lock();
        leases.retain(|_, lease| lease.strong_count() > 0);
        leases.get(&edition.id()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (place, released) = (self.place(edition), self.released.clone());
            let lease = Arc::new(Lease { place, turn: Default::default(), released });
            leases.insert(edition.id(), Arc::downgrade(&lease));
            lease
        })
    }

    pub fn is_leased(&self, edition: &Edition) -> bool {
        self.leases.lock().get(&edition.id()).is_some_and(|lease| lease.strong_count() > 0)
    }

    /// The folders of editions that are not `named`, with what an interrupted deletion has left.
    pub fn unnamed(&self, named: &HashSet<String>) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| id_of(path).is_none_or(|id| !named.contains(id))).collect()
    }

    /// Deletes what is neither `named` nor leased.
    pub fn sweep(&self, named: &HashSet<String>) -> io::Result<()> {
        for path in self.unnamed(named) {
            let leases = self.leases.lock();
            if id_of(&path).and_then(|id| leases.get(id)).is_some_and(|lease| lease.strong_count() > 0) {
                continue;
            }
            // Deleting takes long, so the folder first leaves the place where a new lease would look.
            let discarded = self.folder.join(format!("{:016x}.{DISCARDED}", rand::random::<u64>()));
            fs::rename(&path, &discarded)?;
            drop(leases);
            fs::remove_dir_all(discarded)?;
        }
        Ok(())
    }
}

/// The folders of the whole copies in a data folder.
pub fn copies_in(data: &Path) -> Vec<PathBuf> {
    let mut copies = Copies::new(data).unnamed(&HashSet::new());
    copies.retain(|copy| copy.extension().is_none());
    copies.sort();
    copies
}

/// The size of a copy, and those of its files that are not as they arrived. Changes nothing.
pub fn audit_copy(copy: &Path) -> (u64, Vec<PathBuf>) {
    let inventory = inventory_in(copy).filter(|it| it.files.iter().all(Item::has_legal_name));
    let Some(Inventory { files }) = inventory else { return (0, vec![copy.join(INVENTORY_FILE)]) };
    let spoilt = files.iter().filter(|item| !item.is_in(copy)).map(|item| copy.join(&item.name));
    (files.iter().fold(0, |sum, item| sum.saturating_add(item.bytes)), spoilt.collect())
}

fn inventory_in(copy: &Path) -> Option<Inventory> {
    serde_json::from_slice(&fs::read(copy.join(INVENTORY_FILE)).ok()?).ok()
}

fn id_of(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()
}

/// Where one edition's copy belongs. Everything here blocks.
#[derive(Clone)]
pub struct Place {
    folder: PathBuf,
    layout: Layout,
}

impl Place {
    pub fn whole(&self) -> PathBuf {
        self.folder.clone()
    }

    pub fn partial(&self) -> PathBuf {
        self.folder.with_extension(PARTIAL)
    }

    /// What the copy held when it arrived.
    pub fn inventory(&self) -> Option<Inventory> {
        inventory_in(&self.folder)
    }

    /// Whether there is a copy that still holds what arrived. A damaged one is deleted.
    pub fn check(&self) -> bool {
        let is_sound = self.inventory().is_some_and(|arrived| self.is_held_by(&self.folder, &arrived));
        if !is_sound && fs::remove_dir_all(&self.folder).is_ok() {
            tracing::warn!("deleted the damaged copy of a model in {}", self.folder.display());
        }
        is_sound
    }

    /// Makes the partial copy, whose files are synced, the whole one. If it is not what was `offered`, it is deleted.
    pub fn complete(&self, offered: &Inventory, resumed: bool) -> Result<(), Miss> {
        let partial = self.partial();
        if !self.is_held_by(&partial, offered) {
            fs::remove_dir_all(partial)?;
            return Err(Miss::Corrupt { resumed });
        }
        let inventory = partial.join(INVENTORY_FILE);
        fs::write(&inventory, serde_json::to_vec_pretty(offered).expect("plain data always encodes"))?;
        let paths = offered.files.iter().map(|item| partial.join(&item.name));
        let folders: HashSet<_> = paths.filter_map(|path| Some(path.parent()?.to_owned())).collect();
        folders.iter().chain([&inventory]).try_for_each(|path| File::open(path)?.sync_all())?;
        fs::rename(partial, &self.folder)?;
        Ok(self.folder.ancestors().skip(1).take(2).try_for_each(|folder| File::open(folder)?.sync_all())?)
    }

    pub fn abandon_partial(&self) {
        // Usually there is none.
        let _ = fs::remove_dir_all(self.partial());
    }

    fn is_held_by(&self, folder: &Path, inventory: &Inventory) -> bool {
        Inventory::of(folder, self.layout).is_ok_and(|found| found == *inventory)
    }
}
