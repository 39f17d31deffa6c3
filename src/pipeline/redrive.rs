//! Runs a pipeline's dead letters again.
//!
//! The catalog says which offsets a redrive has. Crews work them with ordinary runners, under the redrive's own id, and
//! the metadata's leader ends it once every watermark is at the end of its range.

use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::Record;
use futures::future::try_join_all;
use tokio::time::timeout;

use super::outcome::{ERROR_KIND_HEADER, ID_HEADER, OutcomeId};
use super::site::Site;
use super::supervisor::Supervisor;
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, Kind, PartitionId, PipelineId, Redrive};
use crate::partition::orders::{FindHeld, FindProgress};
use crate::partition::{Incarnation, OrderError};

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RedriveError {
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("cannot find where {place} ends, so nothing was started; try again: {cause}")]
    Unled { place: String, cause: OrderError },
}

impl Supervisor {
    /// Gives the number of offsets that were added to the pipeline's redrive. It does not wait for them to be run.
    pub async fn redrive(&self, name: &str) -> Result<i64, RedriveError> {
        let Site { metadata, courier, .. } = &self.site;
        loop {
            metadata.sync().await?;
            let catalog = &*metadata.catalog();
            let name = catalog.find(Kind::Pipeline, name).map_err(MetadataError::from)?;
            let topic = &catalog.topics[&catalog.pipelines[name].dead_letter];
            let find = |id| async move {
                let held = courier.send(id, FindHeld).await;
                held.map_err(|cause| RedriveError::Unled { place: catalog.partition_name(id), cause })
            };
            let held = try_join_all(topic.partitions().map(find)).await?;
            let start = metadata.update(|now| match now.pipelines.get(name) {
                Some(pipeline) if now.topics[&pipeline.dead_letter].id == topic.id => {
                    now.start_redrive(pipeline, &held).map(|(changes, added)| (changes, Some(added)))
                }
                _ => Ok((Vec::new(), None)),
            });
            if let Some(added) = start.await? {
                metadata.spread().await;
                return Ok(added);
            }
        }
    }

    /// The watermarks of the pipeline's redrive, in this node's replicas.
    pub fn redriven(&self, catalog: &Catalog, pipeline: PipelineId) -> Vec<(PartitionId, Offset)> {
        let Some(redrive) = catalog.redrive(pipeline) else { return Vec::new() };
        let watermark = |id| Some((id, self.site.partitions.get(id)?.progress(redrive.id)?.watermark));
        redrive.ranges().filter_map(|(id, _)| watermark(id)).collect()
    }
}

/// Takes finished redrives out of the catalog. The partitions then forget them, and their hold on retention ends.
pub(super) async fn end_finished(site: &Site) -> Result<(), MetadataError> {
    let catalog = site.metadata.catalog();
    for pipeline in catalog.pipelines.values() {
        let Some(redrive) = catalog.redrive(pipeline.id) else { continue };
        if let Ok(Some(dropped)) = timeout(ANSWER_PATIENCE, dropped_if_finished(site, redrive)).await {
            site.metadata.update(|now| Ok((now.finish_redrive(pipeline.id, redrive, dropped), ()))).await?;
        }
    }
    Ok(())
}

async fn dropped_if_finished(site: &Site, redrive: &Redrive) -> Option<u64> {
    let ask = |id, end: Offset| async move {
        let progress = site.courier.send(id, FindProgress { pipeline: redrive.id }).await.ok().flatten();
        progress.filter(|progress| progress.watermark >= end).map(|progress| progress.dropped).ok_or(())
    };
    let asked = Vec::from_iter(redrive.ranges().map(|(id, range)| ask(id, range.end)));
    Some(try_join_all(asked).await.ok()?.into_iter().sum())
}

/// If `letter` is a dead letter of `pipeline`, makes it the record that it was, and gives that one's id.
pub(super) fn revive(letter: &mut Record, pipeline: PipelineId) -> Option<OutcomeId> {
    // The record may have been another pipeline's outcome, with that one's headers.
    let own = letter.headers.iter().rposition(|header| header.key == ID_HEADER)?;
    letter.headers[own..].iter().find(|header| header.key == ERROR_KIND_HEADER)?;
    let id = str::from_utf8(letter.headers[own].value.as_deref()?).ok()?;
    let mut parts = id.strip_prefix(&format!("{pipeline}-"))?.splitn(3, '-');
    let (partition, offset) = (parts.next()?.parse().ok()?, Offset(parts.next()?.parse().ok()?));
    let incarnation = parts.next().map(|digits| u32::from_str_radix(digits, 16).map(Incarnation)).transpose().ok()?;
    letter.headers.truncate(own);
    Some(OutcomeId { pipeline, partition, offset, incarnation })
}

#[cfg(test)]
mod tests {
    use fatwood_storage::batch::Header;

    use super::*;

    #[test]
    fn only_the_last_id_says_whose_dead_letter_a_record_is() {
        let (own, other) = (PipelineId::random(), PipelineId::random());
        let revived = |headers: &[(&'static str, &str)]| {
            let header =
                |&(key, value): &(&'static str, &str)| Header { key: key.into(), value: Some(value.to_owned().into()) };
            let headers = headers.iter().map(header).collect();
            let mut letter = Record { offset: Offset(0), timestamp: 0, key: None, value: None, headers };
            revive(&mut letter, own).map(|id| (id.to_string(), letter.headers.len()))
        };
        let (mine, theirs) = (format!("{own}-3-17-0000abcd"), format!("{other}-3-17"));
        let kind = (ERROR_KIND_HEADER, "decode");
        assert_eq!(revived(&[(ID_HEADER, &theirs), kind, (ID_HEADER, &mine), kind]), Some((mine.clone(), 2)));
        assert_eq!(revived(&[(ID_HEADER, &mine), kind, (ID_HEADER, &theirs), kind]), None);
        assert_eq!(revived(&[kind, (ID_HEADER, &mine)]), None);
        assert_eq!(revived(&[]), None);
        for garbled in ["", "-3", "-3-x", "--3-17", "-3-17-", "-3-17-1-1"] {
            assert_eq!(revived(&[(ID_HEADER, &format!("{own}{garbled}")), kind]), None, "{garbled}");
        }
    }
}
