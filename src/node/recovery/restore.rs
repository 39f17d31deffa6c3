//! Makes a data folder from a backup. Everything here blocks.
//!
//! It is built in a subfolder and then moved up, with the file that marks a data folder last. Until that is there, a
//! node refuses the folder as someone else's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use fatwood_storage::{DataFolder, FolderError};

use super::TERMS_SKIPPED;
use crate::backup::{Archive, Examined, Part, StoreError, Vacancy};
use crate::cluster::catalog::Topic;
use crate::cluster::{Heir, MetadataError, Term, now_ms};
use crate::coordinator::{OFFSETS_TOPIC, Overshoots};
use crate::partition::{Rebuild, SalvageError};

const SITE: &str = "unfinished-restore";
const FORMAT_FILE: &str = "fatwood.format";
/// Three years. A clock that is far off must not use up Kafka's leader epochs, which have 31 bits.
const AGE_SECONDS_MAX: i64 = 100_000_000;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Partitions(#[from] SalvageError),
}

/// After a failure, `data` is as it was.
pub fn restore(archive: Archive, data: &Path) -> Result<Examined, RestoreError> {
    let site = data.join(SITE);
    if site.exists() {
        // The lock tells an interrupted restore from one that is running.
        let _interrupted = DataFolder::open(&site)?;
        fs::remove_dir_all(&site).map_err(StoreError::at(&site))?;
    }
    let (folder, _lock) = (Vacancy::take(data)?, DataFolder::open(&site)?);
    let restored = build(archive, &site).and_then(|examined| Ok(move_up(&site, &folder).map(|()| examined)?));
    fs::remove_dir_all(&site).map_err(StoreError::at(&site))?;
    restored
}

fn build(archive: Archive, site: &Path) -> Result<Examined, RestoreError> {
    let contents = archive.contents();
    // The old cluster has gone on since, and so may one that was restored from the same backup. Clients that remember
    // their leader epochs would ignore a lower one.
    let age_seconds = ((now_ms() - contents.began_ms) / 1000).clamp(0, AGE_SECONDS_MAX) as u32;
    let term = Term(contents.term.0 + TERMS_SKIPPED + u64::from(age_seconds));
    let heir = Heir::of(&contents.catalog, age_seconds);
    let ends = BTreeMap::from_iter(contents.extents.iter().map(|extent| (extent.partition, extent.end.offset)));
    let commits =
        BTreeSet::from_iter(contents.catalog.topics.get(OFFSETS_TOPIC).into_iter().flat_map(Topic::partitions));

    let (mut rebuild, mut overshoots) = (Rebuild::begin(site, &heir.seat)?, BTreeMap::<_, Overshoots>::new());
    let mut examined = archive.read(|id, part| -> Result<(), RestoreError> {
        match part {
            Part::Entries(entries) => {
                for batch in entries.iter().filter(|_| commits.contains(&id)).filter_map(|entry| entry.batch.as_ref()) {
                    overshoots.entry(id).or_default().read(batch, |read| ends.get(&read).copied().unwrap_or_default());
                }
                Ok(rebuild.append(id, entries)?)
            }
            Part::Checkpoint(baseline) => Ok(rebuild.close(id, baseline)?),
        }
    })?;
    let corrections = overshoots.iter().map(|(&id, overshoots)| (id, overshoots.corrections())).collect();
    rebuild.finish(&heir.seat, term, heir.catalog.version, std::mem::take(&mut examined.standings), corrections)?;
    heir.settle(site, term)?;
    Ok(examined)
}

fn move_up(site: &Path, folder: &Vacancy) -> Result<(), StoreError> {
    folder.check_empty(Some(SITE))?;
    let entries = fs::read_dir(site).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = entries.map_err(StoreError::at(site))?;
    names.sort_by_key(|name| name == FORMAT_FILE);
    names.iter().try_for_each(|name| folder.admit(&site.join(name), name))
}
