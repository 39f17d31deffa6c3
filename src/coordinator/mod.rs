//! The group coordinator: Kafka's classic consumer groups and their committed offsets.
//!
//! Offsets live in the internal topic [`OFFSETS_TOPIC`], whose leader is the coordinator of every group. Membership
//! lives in its memory, so after a restart or a failover clients are unknown and join again. The group
//! `fatwood.<pipeline>` is a read-only view of that pipeline's progress.

mod error;
mod inquiry;
pub mod limits;
mod listing;
mod membership;
mod messages;
mod office;
mod offsets;
mod progress;
mod sessions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::error::GroupError;
use self::limits::{GROUP_ID_BYTES_MAX, POSITION_METADATA_BYTES_MAX};
pub use self::listing::{GroupState, ListedGroup, ListedMember, Listing};
pub use self::messages::{
    Caller, CommitRequest, Generation, Identity, JoinRequest, JoinResponse, JoinedMember, MemberId, Outcomes, Position,
    Protocol, SyncRequest, SyncResponse, TopicPartition,
};
pub use self::office::OFFSETS_TOPIC;
use self::office::Office;
pub use self::offsets::Overshoots;
use self::offsets::{Offsets, Positions};
use self::progress::Progress;
use self::sessions::Sessions;
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::partition::Partitions;

/// Followed by a pipeline's name, this is the group that shows its progress.
pub const PIPELINE_GROUP_PREFIX: &str = "fatwood.";
/// How long a listing waits behind a commit that is being written.
const LISTING_PATIENCE: Duration = Duration::from_secs(2);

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
    pub async fn open(metadata: Metadata, partitions: Partitions) -> Coordinator {
        let (stop, tasks) = (CancellationToken::new(), TaskTracker::new());
        let office = Office::new(metadata.clone(), partitions.clone());
        let sessions = Arc::new(Sessions::new(office.clone(), stop.clone()));
        tasks.spawn(Arc::clone(&sessions).keep_time());
        let (offsets, writer) = Offsets::new(metadata.clone(), office.clone());
        tasks.spawn(writer.run(stop.clone()));
        tasks.close();
        let progress = Progress::serve(metadata.clone(), partitions);
        let coordinator = Coordinator { metadata, office, progress, sessions, offsets, stop, tasks };
        coordinator.answer_inquiries();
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
        self.office.found().await?;
        self.sessions.join(request).await
    }

    /// Returns when the leader has sent its assignments.
    pub async fn sync(&self, request: SyncRequest) -> Result<SyncResponse, GroupError> {
        self.sessions.sync(request).await
    }

    pub fn heartbeat(&self, caller: &Caller) -> Result<(), GroupError> {
        self.sessions.heartbeat(caller)
    }

    /// A static member may be named by its instance id alone.
    pub fn leave(&self, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        self.sessions.leave(group, members)
    }

    /// Returns once the positions are committed. The outer error applies to every position.
    pub async fn commit(&self, request: CommitRequest) -> Result<Outcomes, GroupError> {
        let CommitRequest { caller, positions } = request;
        check_writable(&caller.group)?;
        self.office.found().await?;
        let catalog = self.metadata.catalog();
        if positions.iter().any(|(name, _)| resolve(&catalog, name).is_none()) && !self.metadata.catch_up().await {
            return Err(GroupError::no_majority());
        }
        // The place in the queue is taken first, so that no wait lets a rebalance in between the check and the write.
        let place = self.offsets.reserve().await?;
        let term = self.sessions.check_commit(&caller)?;

        let catalog = self.metadata.catalog();
        let mut accepted = Positions::new();
        let mut accept = |name: TopicPartition, position: Position| {
            let partition = resolve(&catalog, &name).ok_or(GroupError::UnknownPartition)?;
            if position.metadata.len() > POSITION_METADATA_BYTES_MAX {
                return Err(GroupError::MetadataTooLarge(position.metadata.len()));
            }
            accepted.insert(partition, position);
            Ok(())
        };
        let outcomes = positions.into_iter().map(|(name, position)| accept(name, position)).collect();
        place.commit(term, caller.group, accepted).await?;
        Ok(outcomes)
    }

    /// Every position that the group has in a topic that still exists, including those of commits accepted before
    /// this call. As in Kafka, a partition without one is not an error: it reads as offset -1.
    pub async fn committed(&self, group: &str) -> Result<BTreeMap<TopicPartition, Position>, GroupError> {
        let positions = match group.strip_prefix(PIPELINE_GROUP_PREFIX) {
            Some(pipeline) => self.progress.of(pipeline).await?,
            None if self.is_unused().await => Positions::new(),
            None => self.offsets.reserve().await?.read(group.to_owned()).await?,
        };
        // An old catalog would hide the positions in a new topic, and the client would start it over.
        let current = positions.is_empty() || self.metadata.catch_up().await;
        let catalog = self.metadata.catalog();
        let names: HashMap<_, _> = catalog.topics.values().map(|topic| (topic.id, &topic.name)).collect();
        if !current && positions.keys().any(|id| !names.contains_key(&id.topic)) {
            return Err(GroupError::no_majority());
        }
        let named = |(id, position): (PartitionId, Position)| {
            let topic = names.get(&id.topic)?.to_string();
            Some((TopicPartition { topic, partition: id.index.try_into().ok()? }, position))
        };
        Ok(positions.into_iter().filter_map(named).collect())
    }

    /// The clients' groups, without the pipelines'. It asks no other node, so any but the coordinator gives
    /// [`GroupError::NotCoordinator`], and so does every node until a client has first used a group.
    pub async fn groups(&self) -> Result<Listing, GroupError> {
        let active = self.sessions.list()?;
        let listing = timeout(LISTING_PATIENCE, async { self.offsets.reserve().await?.list(active).await });
        listing.await.map_err(|_| GroupError::Unavailable("it is waiting for commits to be stored".to_owned()))?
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
