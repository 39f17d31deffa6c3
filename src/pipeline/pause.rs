//! Makes a pause final. Runners stop by themselves when they see it, but a write of theirs may still be under way.

use futures::{StreamExt, TryStreamExt, stream};

use super::site::Site;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId};
use crate::manifest::Start;
use crate::partition::orders::{Fence, StartRunner};
use crate::partition::{OrderError, Source};

const PARTITIONS_AT_ONCE: usize = 64;

/// Takes over each partition that it reads as a runner would, and does no work. A runner that starts later finds the pause.
pub async fn shut_out_runners(site: &Site, catalog: &Catalog, pipeline: &Pipeline) -> Result<(), OrderError> {
    let tokens = pipeline.spec.token_output.as_ref().map(|name| &catalog.topics[name]);
    let own = pipeline.id;
    let take_over = |(input, pipeline, start): (PartitionId, PipelineId, Start)| async move {
        let state = site.courier.send(input, StartRunner { pipeline, start, sinks: Vec::new() }).await?;
        let fence = Fence { source: Source { pipeline, input }, epoch: state.epoch };
        let mut sinks = Vec::from_iter(state.sinks.into_iter().filter(|sink| !catalog.has_deleted(sink.topic)));
        if let Some(tokens) = tokens {
            // A redrive's records may be from any partition of the input.
            sinks.extend(tokens.partitions().filter(|&id| pipeline != own || id == tokens.sink_for(input)));
        }
        for sink in sinks {
            match site.courier.send(sink, fence.clone()).await {
                // Another pause has done it, or the pipeline has resumed.
                Ok(_) | Err(OrderError::Fenced { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    let inputs = stream::iter(catalog.read_by(pipeline));
    inputs.map(Ok).try_for_each_concurrent(PARTITIONS_AT_ONCE, take_over).await
}
