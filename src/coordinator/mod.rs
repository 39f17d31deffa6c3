//! The coordinator: Kafka's consumer groups in both of their protocols, their committed offsets, and transactions.
//!
//! Offsets live in the internal topic [`OFFSETS_TOPIC`], whose leader is the coordinator. So do transactions and the
//! members of the consumer protocol. Classic members live in its memory, so after a restart or a failover they are
//! unknown and join again. The group `fatwood.<pipeline>` is a read-only view of that pipeline's progress.

mod admin;
mod consulting;
mod consumers;
mod description;
mod error;
pub mod limits;
mod listing;
mod membership;
mod messages;
mod office;
mod offsets;
mod orphans;
mod positions;
mod progress;
mod roll;
mod sessions;
#[cfg(test)]
mod tests;
mod transacting;
mod transactions;
mod unsaved;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::consulting::Voucher;
pub use self::consumers::{Assignor, Beat, BeatResponse, Profile, Sight, compile_pattern};
pub use self::description::{DescribedMember, Description, Detail, GroupProtocol, GroupState, Kind, Summary};
pub use self::error::GroupError;
use self::limits::GROUP_ID_BYTES_MAX;
pub use self::listing::{ListedGroup, ListedMember, Listing};
pub use self::messages::{
    Caller, Client, CommitRequest, Committed, Generation, Identity, JoinRequest, JoinResponse, JoinedMember, MemberId,
    Outcomes, Position, Protocol, SyncRequest, SyncResponse, TopicPartition,
};
pub use self::office::OFFSETS_TOPIC;
use self::office::Office;
pub use self::offsets::Overshoots;
use self::offsets::{Erasure, Offsets, Positions};
use self::progress::Progress;
use self::sessions::{Sessions, Sitting};
pub use self::transacting::Line;
use self::transactions::{Desk, Metrics};
pub use self::transactions::{Producer, TransactionError, TransactionListing, TransactionState, TransactionSummary};
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Metadata, now_ms};
use crate::partition::{Courier, Partitions};

/// Followed by a pipeline's name, this is the group that shows its progress.
pub const PIPELINE_GROUP_PREFIX: &str = "fatwood.";
/// The first look for expired offsets also waits this long, which lets clients return after a long stop.
const EXPIRY_PERIOD: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Coordinator {
    metadata: Metadata,
    office: Office,
    progress: Progress,
    sessions: Arc<Sessions>,
    offsets: Offsets,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Coordinator {
    /// Waits for nothing: the committed offsets are read in the background, and requests for them wait for that.
    ///
    /// Offsets that cannot be read do not keep the node down. The cause is logged, and requests for offsets fail with
    /// it until they can be.
    pub async fn open(
        metadata: Metadata,
        partitions: Partitions,
        courier: Courier,
        registry: &mut Registry,
    ) -> Coordinator {
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let office = Office::new(metadata.clone(), partitions.clone());
        let sessions = Arc::new(Sessions::new(stop.clone()));
        tasks.spawn(Arc::clone(&sessions).keep_time());
        let metrics = Metrics::register(registry);
        let desk = Desk::new(metadata.clone(), courier, metrics.clone());
        let (offsets, writer) = Offsets::new(metadata.clone(), office.clone(), Arc::clone(&sessions), desk);
        tasks.spawn(writer.run(stop.clone()));
        let progress = Progress::serve(metadata.clone(), partitions.clone());
        let coordinator = Coordinator { metadata, office, progress, sessions, offsets, stop, tasks };
        coordinator.tasks.spawn(coordinator.clone().keep_expiring());
        coordinator.tasks.spawn(coordinator.clone().keep_sweeping(partitions, metrics));
        coordinator.tasks.close();
        coordinator.take_questions();
        coordinator
    }

    /// The partition whose leader is the coordinator. Its topic is made when it is first needed.
    pub async fn partition(&self) -> Result<PartitionId, GroupError> {
        self.office.found().await
    }

    /// Finishes the write in progress. Every other request, waiting or later, gets [`GroupError::Unavailable`].
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }

    /// Returns when the rebalance has gathered its members, which can take as long as their rebalance timeout.
    pub async fn join(&self, request: JoinRequest) -> Result<JoinResponse, GroupError> {
        check_writable(&request.group)?;
        self.attend().await?;
        self.sessions.join(request).await
    }

    /// Returns when the leader has sent its assignments.
    pub async fn sync(&self, request: SyncRequest) -> Result<SyncResponse, GroupError> {
        self.take_seat().await?;
        self.sessions.sync(request).await
    }

    pub async fn heartbeat(&self, caller: &Caller) -> Result<(), GroupError> {
        self.take_seat().await?;
        self.sessions.ask(|roll, now| roll.classic.handle_heartbeat(now, caller))
    }

    /// A static member may be named by its instance id alone.
    pub async fn leave(&self, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        self.take_seat().await?;
        let (sitting, (outcomes, is_stored)) = self.sessions.ask_in_sitting(|roll, now| {
            let is_stored = roll.consumers.get(group).is_some();
            Ok((roll.handle_leave(now, group, members)?, is_stored))
        })?;
        if is_stored {
            self.save_members(sitting).await?;
        }
        Ok(outcomes)
    }

    /// A heartbeat of the consumer protocol. Returns once the log has what the answer tells the member.
    pub async fn beat(&self, beat: &Beat) -> Result<BeatResponse, GroupError> {
        check_writable(&beat.caller.group)?;
        beat.check()?;
        self.attend().await?;
        let (sitting, (response, is_unsaved)) = self.sessions.ask_in_sitting(|roll, now| {
            Ok((roll.handle_beat(now, beat, &self.metadata.catalog())?, roll.consumers.is_unsaved(&beat.caller)))
        })?;
        if is_unsaved {
            self.save_members(sitting).await?;
        }
        Ok(response)
    }

    async fn keep_expiring(self) {
        while self.stop.run_until_cancelled(sleep(EXPIRY_PERIOD)).await.is_some() {
            // Only the coordinator can, and what fails now is still due next time.
            let _ = self.expire(now_ms()).await;
        }
    }

    async fn expire(&self, now_ms: i64) -> Result<(), GroupError> {
        self.offsets.reserve().await?.erase(Erasure::Expired { now_ms }).await.map(drop)
    }

    async fn save_members(&self, sitting: Sitting) -> Result<(), GroupError> {
        self.offsets.reserve().await?.commit(sitting, String::new(), Positions::new()).await
    }

    /// For a request that may be the first that any group has made.
    async fn attend(&self) -> Result<(), GroupError> {
        self.office.found().await?;
        self.take_seat().await
    }

    /// Waits until a new coordinator has read its members from the log.
    async fn take_seat(&self) -> Result<(), GroupError> {
        match self.sessions.ask(|_, _| Ok(())) {
            Err(GroupError::NotCoordinator) => {
                self.office.tenure()?;
                self.offsets.reserve().await?.glance(|_| ()).await
            }
            outcome => outcome,
        }
    }

    /// One that lacks a partition only if it does not exist.
    async fn catalog_for(&self, names: Vec<&TopicPartition>) -> Result<Arc<Catalog>, GroupError> {
        let catalog = self.metadata.catalog();
        if names.iter().any(|name| resolve(&catalog, name).is_none()) && !self.metadata.catch_up().await {
            return Err(GroupError::no_majority());
        }
        Ok(self.metadata.catalog())
    }

    /// Whether it is certain that no group has ever committed.
    async fn is_unused(&self) -> bool {
        self.office.id().is_none() && self.metadata.catch_up().await && self.office.id().is_none()
    }
}

/// The empty id passes: Kafka lets clients commit under it, though not join it.
fn check_writable(group: &str) -> Result<(), GroupError> {
    if group.len() > GROUP_ID_BYTES_MAX {
        Err(GroupError::InvalidGroupId)
    } else if group.starts_with(PIPELINE_GROUP_PREFIX) {
        Err(GroupError::ReservedGroup(group.to_owned()))
    } else {
        Ok(())
    }
}

fn resolve(catalog: &Catalog, name: &TopicPartition) -> Option<PartitionId> {
    catalog.topics.get(name.topic.as_str())?.partition(name.partition.try_into().ok()?)
}
