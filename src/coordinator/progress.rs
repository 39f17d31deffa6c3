//! A pipeline's watermarks as a group's positions. They are kept with its input, so they are asked of its leaders.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fatwood_storage::Offset;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::offsets::Positions;
use super::{GroupError, Position};
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::cluster::peers::Call;
use crate::cluster::{Metadata, NodeId};
use crate::partition::Partitions;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Watermarks {
    pipeline: PipelineId,
    inputs: Vec<PartitionId>,
}

impl Call for Watermarks {
    const NAME: &'static str = "coordinator.watermarks";
    /// For each input that the node has a replica of. It has a watermark from the moment that its runner first starts.
    type Answer = Vec<(PartitionId, Option<Offset>)>;
}

#[derive(Clone)]
pub struct Progress {
    metadata: Metadata,
    partitions: Partitions,
}

impl Progress {
    pub fn serve(metadata: Metadata, partitions: Partitions) -> Progress {
        let held = partitions.clone();
        metadata.peers().answer(move |_, asked: Watermarks| std::future::ready(asked.look_up(&held)));
        Progress { metadata, partitions }
    }

    pub async fn of(&self, name: &str) -> Result<Positions, GroupError> {
        let current = self.metadata.catch_up().await;
        let (catalog, picture) = (self.metadata.catalog(), self.metadata.view().picture());
        let Some(pipeline) = catalog.pipelines.get(name) else {
            return if current { Ok(Positions::new()) } else { Err(GroupError::no_majority()) };
        };
        let inputs = Vec::from_iter(catalog.topics[&pipeline.spec.input].partitions());
        let mut shares = BTreeMap::<NodeId, Vec<PartitionId>>::new();
        for &input in &inputs {
            if let Some((leader, _)) = picture.leader(input).filter(|&(leader, _)| leader != picture.node) {
                shares.entry(leader).or_default().push(input);
            }
        }
        let ask = |(leader, inputs)| {
            timeout(PATIENCE, self.metadata.peers().call(leader, Watermarks { pipeline: pipeline.id, inputs }))
        };
        let answers = join_all(shares.into_iter().map(ask)).await;

        // This node's replicas stand in for a leader that does not answer.
        let asked = Watermarks { pipeline: pipeline.id, inputs };
        let mut known: HashMap<_, _> = asked.look_up(&self.partitions).into_iter().collect();
        known.extend(answers.into_iter().flatten().flatten().flatten());
        // To leave one out would say that the pipeline has not begun it.
        if let Some(input) = asked.inputs.iter().find(|input| catalog.nodes.len() > 1 && !known.contains_key(input)) {
            return Err(GroupError::Unavailable(format!("{}/{} has no leader", pipeline.spec.input, input.index)));
        }
        let position = |offset| Position { offset, leader_epoch: -1, metadata: String::new() };
        Ok(known.into_iter().filter_map(|(input, watermark)| Some((input, position(watermark?)))).collect())
    }
}

impl Watermarks {
    fn look_up(&self, partitions: &Partitions) -> Vec<(PartitionId, Option<Offset>)> {
        let replicas = self.inputs.iter().filter_map(|&input| partitions.get(input));
        replicas.map(|replica| (replica.id(), replica.progress(self.pipeline).map(|it| it.watermark))).collect()
    }
}
