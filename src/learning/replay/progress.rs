//! How far a replay has come, and the metadata leader's duty to end those that are through.

use std::ops::Range;
use std::time::Duration;

use fatwood_storage::Offset;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, PartitionId, PipelineId, Replay};
use crate::partition::orders::{FindHeld, FindProgress};
use crate::partition::{Courier, OrderError};

const PERIOD: Duration = Duration::from_millis(250);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
pub(super) const PARTITIONS_AT_ONCE: usize = 32;

pub async fn end_finished(metadata: Metadata, courier: Courier) {
    loop {
        sleep(PERIOD).await;
        let catalog = metadata.catalog();
        let pipelines = Vec::from_iter(catalog.pipelines.values().filter(|_| metadata.leads()));
        for pipeline in pipelines {
            for replay in Vec::from_iter(catalog.running_replays(pipeline)) {
                if left(&courier, &catalog, replay).await == Some(0)
                    && let Err(error) = metadata.update(|now| Ok((now.finish_replay(pipeline, replay), ()))).await
                {
                    tracing::debug!(pipeline = %pipeline.name, "cannot end replay {} yet: {error}", replay.number);
                }
            }
        }
    }
}

/// In offsets. `None` if a partition has no leader that answers.
pub async fn left(courier: &Courier, catalog: &Catalog, replay: &Replay) -> Option<i64> {
    let mut asked = Vec::new();
    for aide in catalog.aides_in(replay) {
        for partition in catalog.topics[&aide.spec.input].partitions() {
            let range = aide.rerun().and_then(|rerun| rerun.range(partition.index)).filter(|range| !range.is_empty());
            asked.extend(range.map(|range| left_in(courier, aide.id, partition, range)));
        }
    }
    let answers = stream::iter(asked).buffer_unordered(PARTITIONS_AT_ONCE).try_collect::<Vec<i64>>();
    Some(timeout(ANSWER_PATIENCE, answers).await.ok()?.ok()?.into_iter().sum())
}

async fn left_in(
    courier: &Courier,
    pipeline: PipelineId,
    partition: PartitionId,
    range: Range<Offset>,
) -> Result<i64, OrderError> {
    let progress = courier.send(partition, FindProgress { pipeline }).await?;
    let next = progress.map_or(range.start, |progress| progress.watermark.max(range.start));
    if next >= range.end {
        return Ok(0);
    }
    // A restore or a recovery may have cut the log short of the range.
    Ok((courier.send(partition, FindHeld).await?.end.min(range.end) - next).max(0))
}
