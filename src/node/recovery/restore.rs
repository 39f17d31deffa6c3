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
    let (folder, built) = (Vacancy::take(data)?, DataFolder::open(&site)?);
    let restored = build(archive, &site).and_then(|examined| Ok(move_up(&built, &folder).map(|()| examined)?));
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

fn move_up(built: &DataFolder, folder: &Vacancy) -> Result<(), StoreError> {
    let site = built.path();
    folder.check_empty(Some(SITE))?;
    let entries = fs::read_dir(site).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = entries.map_err(StoreError::at(site))?;
    names.sort_by_key(|name| site.join(name) == built.format_file());
    names.iter().try_for_each(|name| folder.admit(&site.join(name), name))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fatwood_storage::{LogOptions, Offset};
    use futures::StreamExt;
    use prometheus_client::registry::Registry;
    use tempfile::TempDir;

    use super::*;
    use crate::backup::{Backups, receive};
    use crate::coordinator::Coordinator;
    use crate::manifest::TopicSettings;
    use crate::partition::Courier;
    use crate::partition::fixture::{Fixture, batch};

    #[tokio::test]
    async fn a_log_that_retention_has_trimmed_keeps_its_offsets() {
        let options = LogOptions { segment_bytes: 1, ..LogOptions::default() };
        let old = Fixture::open_in(TempDir::new().unwrap(), options.clone()).await;
        let partition = old.create_topic("notes", TopicSettings::default()).await.remove(0);
        partition.lead().await.unwrap();
        for value in ["a", "b", "c", "d", "e"] {
            partition.append(batch(&[value])).await.await.unwrap();
        }
        let trim = async {
            while partition.start_offset() < Offset(3) {
                partition.trim(Offset(3)).await.unwrap();
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(50), trim).await.unwrap();

        let registry = &mut Registry::default();
        let courier = Courier::start(old.metadata.clone(), old.partitions.clone(), registry);
        let coordinator =
            Coordinator::open(old.metadata.clone(), old.partitions.clone(), courier.clone(), registry).await;
        let chunks = Backups::new(old.metadata.clone(), courier, coordinator, registry).take().await.unwrap();
        let (stored, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        receive(&chunks.collect::<Vec<_>>().await.concat()[..], &Vacancy::take(stored.path()).unwrap()).unwrap();
        restore(Archive::open(stored.path()).unwrap(), data.path()).unwrap();

        let new = Fixture::open_in(data, options).await;
        let restored = new.partition("notes", 0);
        restored.lead().await.unwrap();
        assert_eq!((restored.start_offset(), restored.end_offset()), (Offset(3), Offset(5)));
        let first = async |log: &crate::partition::Partition| log.read(Offset(3), 1).await.unwrap().remove(0);
        assert_eq!(first(&restored).await.records().next().unwrap().unwrap().value.unwrap(), "d");
        assert_eq!(restored.append(batch(&["f"])).await.await.unwrap(), Offset(5));
    }
}
