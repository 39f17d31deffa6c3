//! Takes an [`Order`] to whichever node leads its partition, and keeps at it through elections.

use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::orders::{
    AdvanceWatermark, Append, ClaimInput, EndTransaction, Fence, FindHeld, FindProgress, FindSettled, Order,
    ReadExpired, RetireSinks, Settle, StartRunner,
};
use super::scan::ReadStretch;
use super::windows::{CloseOnSilence, CloseWindows, FindClosings};
use super::{MakeCut, OrderError, Partition, PartitionError, Partitions, TakeBaseline};
use crate::cluster::catalog::PartitionId;
use crate::cluster::peers::{Call, Lane};
use crate::cluster::view::Picture;
use crate::cluster::{Metadata, NodeId, Term};

/// Several elections long, from the first attempt that failed.
const PATIENCE: Duration = Duration::from_secs(10);
/// Between attempts, unless the view shows a new leader sooner.
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Courier {
    metadata: Metadata,
    partitions: Partitions,
    forwarded: Family<[(&'static str, &'static str); 1], Counter>,
}

#[derive(Serialize, Deserialize)]
struct Addressed<O> {
    partition: PartitionId,
    order: O,
}

impl<O: Order> Call for Addressed<O> {
    const NAME: &'static str = O::NAME;
    const LANE: Lane = Lane::Data;
    type Answer = Result<O::Answer, OrderError>;

    fn payload(&mut self) -> Option<&mut Bytes> {
        self.order.payload()
    }
}

impl Courier {
    /// Also takes other nodes' orders from now on.
    pub fn start(metadata: Metadata, partitions: Partitions, registry: &mut Registry) -> Courier {
        let courier = Courier { metadata, partitions, forwarded: Family::default() };
        let help = "Orders sent to a partition's leader on another node";
        registry.register("pipeline_orders_forwarded", help, courier.forwarded.clone());
        courier.take::<ClaimInput>();
        courier.take::<StartRunner>();
        courier.take::<AdvanceWatermark>();
        courier.take::<RetireSinks>();
        courier.take::<FindClosings>();
        courier.take::<CloseWindows>();
        courier.take::<CloseOnSilence>();
        courier.take::<Fence>();
        courier.take::<Settle>();
        courier.take::<Append>();
        courier.take::<EndTransaction>();
        courier.take::<FindHeld>();
        courier.take::<FindProgress>();
        courier.take::<FindSettled>();
        courier.take::<ReadExpired>();
        courier.take::<ReadStretch>();
        courier.take::<TakeBaseline>();
        courier.take::<MakeCut>();
        courier.take::<FormerFindEnd>();
        courier
    }

    /// Gives up with [`OrderError::Unknown`] only when no leader has answered for a long while.
    pub async fn send<O: Order>(&self, partition: PartitionId, order: O) -> Result<O::Answer, OrderError> {
        let mut deadline = None;
        loop {
            let leader = leader_of(&self.metadata.view().picture(), partition);
            match self.attempt(partition, leader, order.clone()).await {
                Err(OrderError::Unknown(_)) if Instant::now() < *deadline.get_or_insert(Instant::now() + PATIENCE) => {
                    drop(timeout(RETRY_DELAY, self.replaced(partition, leader)).await);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt<O: Order>(
        &self,
        partition: PartitionId,
        leader: Option<(NodeId, Term)>,
        order: O,
    ) -> Result<O::Answer, OrderError> {
        if let Some(local) = self.partitions.get(partition).filter(|local| local.serving().is_some()) {
            return order.carry_out(&local).await;
        }
        let Some((node, _)) = leader.filter(|&(node, _)| node != self.metadata.node()) else {
            return Err(OrderError::Unknown("it has no leader that this node can reach".to_owned()));
        };
        self.forwarded.get_or_create(&[("order", O::NAME.trim_start_matches("order."))]).inc();
        tokio::select! {
            biased;
            answer = self.metadata.peers().call(node, Addressed { partition, order }) => {
                answer.map_err(|error| OrderError::Unknown(error.to_string()))?
            }
            () = self.replaced(partition, leader) => Err(OrderError::Unknown(format!("node {node} no longer leads it"))),
        }
    }

    async fn replaced(&self, partition: PartitionId, leader: Option<(NodeId, Term)>) {
        self.metadata.view().wait_for(|picture| (leader_of(picture, partition) != leader).then_some(())).await;
    }

    /// Carries out such orders for other nodes from now on.
    pub fn take<O: Order>(&self) {
        let partitions = self.partitions.clone();
        self.metadata.peers().answer(move |_, Addressed::<O> { partition, order }| {
            let local = partitions.get(partition);
            async move { order.carry_out(&local.ok_or(PartitionError::Closed)?).await }
        });
    }
}

/// Only answered, for the older nodes in a rolling upgrade.
#[derive(Clone, Serialize, Deserialize)]
struct FormerFindEnd;

impl Order for FormerFindEnd {
    const NAME: &'static str = "order.find_end";
    type Answer = Offset;

    async fn carry_out(self, partition: &Partition) -> Result<Offset, OrderError> {
        Ok(FindHeld.carry_out(partition).await?.end)
    }
}

fn leader_of(picture: &Picture, partition: PartitionId) -> Option<(NodeId, Term)> {
    picture.leader(partition).map(|(node, claim)| (node, claim.term))
}
