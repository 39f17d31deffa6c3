//! Where partitions start and end, and how far pipelines have come in them.

use std::collections::{BTreeMap, HashMap};

use fatwood_storage::Offset;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::Browser;
use super::errand::Errand;
use crate::cluster::NodeId;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::partition::{Partition, Partitions};

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub start: Offset,
    pub end: Offset,
    /// Where its oldest open transaction begins, if it has any.
    #[serde(default)]
    pub held_from: Option<Offset>,
    /// Of the pipelines that have begun to read it.
    pub watermarks: BTreeMap<PipelineId, Offset>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Measure {
    partitions: Vec<PartitionId>,
}

impl Browser {
    /// Each with its leader. A partition whose leader does not answer is left out.
    pub async fn bounds(&self, partitions: Vec<PartitionId>) -> HashMap<PartitionId, (NodeId, Bounds)> {
        let measure =
            async |(leader, partitions)| Some((leader?, self.ask(leader, Measure { partitions }).await.ok()?));
        let answers = join_all(self.share_out(partitions, |&id| id).into_iter().map(measure)).await;
        let led = |(leader, all): (NodeId, Vec<_>)| all.into_iter().map(move |(id, bounds)| (id, (leader, bounds)));
        answers.into_iter().flatten().flat_map(led).collect()
    }
}

impl Errand for Measure {
    const NAME: &'static str = "browse.measure";
    type Answer = Vec<(PartitionId, Bounds)>;

    async fn run(self, partitions: &Partitions) -> Self::Answer {
        let measure = |id| Some((id, Bounds::of(&partitions.tenure(id).ok()?.partition)));
        self.partitions.into_iter().filter_map(measure).collect()
    }
}

impl Bounds {
    /// The end is read last, so that nothing else has passed it.
    fn of(partition: &Partition) -> Bounds {
        let watermark = |pipeline| Some((pipeline, partition.progress(pipeline)?.watermark));
        let watermarks = partition.pipelines().into_iter().filter_map(watermark).collect();
        let first_open = partition.open_transactions().into_iter().map(|open| open.first).min();
        let (start, end) = (partition.start_offset(), partition.end_offset());
        Bounds { watermarks, start, end, held_from: first_open.map(|first| first.max(start).min(end)) }
    }
}
