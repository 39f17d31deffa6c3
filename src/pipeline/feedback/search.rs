//! Looks for a result in all the outputs of its pipeline, and tells one that is still to come from one that never will.

use std::collections::BTreeSet;

use fatwood_storage::Offset;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use super::seek::{Answered, Seek, Sought};
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, PipelineId, Topic};
use crate::manifest::Name;
use crate::partition::orders::Order;
use crate::partition::{Incarnation, OrderError, Partition};
use crate::pipeline::failure::Halt;
use crate::pipeline::outcome::OutcomeId;
use crate::pipeline::site::Site;

/// How many partitions one search asks at once.
const BREADTH: usize = 8;

pub enum Finding {
    Found(Box<Answered>),
    /// Why not.
    Never(String),
    /// Its record has yet to be answered.
    NotYet,
    /// An index is still being built.
    Unfinished,
}

/// Asks an input how far a pipeline is with one of its records.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindStanding {
    pipeline: PipelineId,
    offset: Offset,
    incarnation: Option<Incarnation>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Unwritten,
    Unsettled,
    Passed,
}

pub async fn search(site: &Site, pipeline: &Name, id: OutcomeId) -> Result<Finding, Halt> {
    let mut standing = None;
    let catalog = site.metadata.catalog();
    if let Some((owner, input)) = origin(&catalog, pipeline, id) {
        let likely = Vec::from_iter(owner.spec.outputs().map(|output| catalog.topics[output].sink_for(input)));
        if let Some(finding) = seek(site, &likely, id, false).await? {
            return Ok(finding);
        }
        let ask = FindStanding { pipeline: id.pipeline, offset: id.offset, incarnation: id.incarnation };
        standing = Some(site.courier.send(input, ask).await.map_err(|cause| halt(&catalog, input, cause))?);
        if standing == Some(Standing::Unsettled) {
            return Ok(Finding::NotYet);
        }
    }

    // A result commits before the watermark passes its record, and before its redrive ends. So what is missing from
    // every output that the pipeline has had by now will stay missing.
    site.metadata.sync().await.map_err(|error| Halt::Search(error.to_string()))?;
    let catalog = site.metadata.catalog();
    let Some((owner, input)) = origin(&catalog, pipeline, id) else {
        return Ok(Finding::Never(format!("that is not an id of pipeline {pipeline:?}")));
    };
    let all = Vec::from_iter(catalog.result_topics(owner).into_iter().flat_map(|topic| sinks_ever(topic, input)));
    Ok(seek(site, &all, id, true).await?.unwrap_or_else(|| match standing {
        Some(Standing::Unwritten) => Finding::Never(format!("pipeline {pipeline:?} has had no such record")),
        Some(Standing::Passed) if catalog.redrive(owner.id).is_none() => Finding::Never(
            "its record was dropped or became a dead letter, or its result has expired or been compacted away".into(),
        ),
        _ => Finding::NotYet,
    }))
}

fn origin<'a>(catalog: &'a Catalog, pipeline: &Name, id: OutcomeId) -> Option<(&'a Pipeline, PartitionId)> {
    let owner = catalog.pipelines.get(pipeline).filter(|owner| owner.id == id.pipeline)?;
    Some((owner, catalog.topics[&owner.spec.input].partition(id.partition)?))
}

/// The partitions that may have taken the outcomes of `input`, whatever size the topic had then.
fn sinks_ever(topic: &Topic, input: PartitionId) -> BTreeSet<PartitionId> {
    (1..=topic.settings.partitions).filter_map(|count| topic.partition(input.index % count)).collect()
}

/// `None` if it is in none of them.
async fn seek(site: &Site, sinks: &[PartitionId], id: OutcomeId, is_final: bool) -> Result<Option<Finding>, Halt> {
    let (order, mut is_unfinished, mut failed) = (Seek { id: id.to_string(), is_final }, false, None);
    for sinks in sinks.chunks(BREADTH) {
        let mut asked = FuturesUnordered::new();
        for &sink in sinks {
            asked.push(site.courier.send(sink, order.clone()).map(move |answer| (sink, answer)).boxed());
        }
        while let Some((sink, answer)) = asked.next().await {
            match answer {
                Ok(Sought::Found(answered)) => return Ok(Some(Finding::Found(answered))),
                Ok(Sought::Absent) => {}
                Ok(Sought::Unfinished) => is_unfinished = true,
                Err(cause) => failed = Some((sink, cause)),
            }
        }
    }
    let catalog = site.metadata.catalog();
    match failed {
        _ if is_unfinished => Ok(Some(Finding::Unfinished)),
        // Damage does not pass, and must not hold up the feedback that follows.
        Some((sink, cause @ OrderError::Refused(_))) => {
            Ok(is_final.then(|| Finding::Never(halt(&catalog, sink, cause).to_string())))
        }
        Some((sink, cause)) => Err(halt(&catalog, sink, cause)),
        None => Ok(None),
    }
}

fn halt(catalog: &Catalog, partition: PartitionId, cause: OrderError) -> Halt {
    Halt::Search(format!("{}: {cause}", catalog.partition_name(partition)))
}

impl Order for FindStanding {
    const NAME: &'static str = "order.find_standing";
    type Answer = Standing;

    async fn carry_out(self, input: &Partition) -> Result<Standing, OrderError> {
        if self.offset >= input.end_offset() {
            input.confirm().await?;
        }
        Ok(if self.offset >= input.end_offset() || input.incarnation(self.offset) != self.incarnation {
            Standing::Unwritten
        } else if input.progress(self.pipeline).is_some_and(|progress| progress.watermark > self.offset) {
            Standing::Passed
        } else {
            Standing::Unsettled
        })
    }
}
