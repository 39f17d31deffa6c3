//! Makes a pause final. Runners stop by themselves when they see it, but a write of theirs may still be under way.

use futures::{StreamExt, TryStreamExt, stream};

use super::site::Site;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline};
use crate::partition::orders::{Fence, StartRunner};
use crate::partition::{OrderError, Source};

const PARTITIONS_AT_ONCE: usize = 64;

/// Takes each input partition over as a runner would, and does no work. A runner that starts later finds the pause.
pub async fn shut_out_runners(site: &Site, catalog: &Catalog, pipeline: &Pipeline) -> Result<(), OrderError> {
    let take_over = |input: PartitionId| async move {
        let start = StartRunner { pipeline: pipeline.id, start: pipeline.start_of(input), sinks: Vec::new() };
        let state = site.courier.send(input, start).await?;
        let fence = Fence { source: Source { pipeline: pipeline.id, input }, epoch: state.epoch };
        for sink in state.sinks.into_iter().filter(|sink| !catalog.has_deleted(sink.topic)) {
            match site.courier.send(sink, fence.clone()).await {
                // Another pause has done it, or the pipeline has resumed.
                Ok(_) | Err(OrderError::Fenced { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    let inputs = stream::iter(catalog.topics[&pipeline.spec.input].partitions());
    inputs.map(Ok).try_for_each_concurrent(PARTITIONS_AT_ONCE, take_over).await
}
