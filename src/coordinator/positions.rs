//! Committing a group's offsets, by themselves or in a transaction, and reading them.

use std::collections::{HashMap, HashSet};

use super::limits::POSITION_METADATA_BYTES_MAX;
use super::offsets::Positions;
use super::transactions::Action;
use super::{Caller, CommitRequest, Committed, Coordinator, GroupError, Outcomes, Position, Producer, TopicPartition};
use super::{PIPELINE_GROUP_PREFIX, check_writable, resolve};
use crate::cluster::catalog::PartitionId;

impl Coordinator {
    /// Returns once the positions are committed. The outer error applies to every position.
    pub async fn commit(&self, CommitRequest { caller, positions }: CommitRequest) -> Result<Outcomes, GroupError> {
        let (accepted, outcomes) = self.accept(&caller, positions).await?;
        // The place in the queue is taken first, so that no wait lets a rebalance in between the check and the write.
        let place = self.offsets.reserve().await?;
        let partitions = Vec::from_iter(accepted.keys().copied());
        let (sitting, ()) = self.sessions.ask_in_sitting(|roll, now| roll.handle_commit(now, &caller, &partitions))?;
        place.commit(sitting, caller.group, accepted).await?;
        Ok(outcomes)
    }

    /// The same, for positions that count only once the producer's open transaction commits.
    pub async fn stage(&self, id: String, producer: Producer, request: CommitRequest) -> Result<Outcomes, GroupError> {
        let CommitRequest { caller, positions } = request;
        let (positions, outcomes) = self.accept(&caller, positions).await?;
        let place = self.offsets.reserve().await?;
        let partitions = Vec::from_iter(positions.keys().copied());
        let (sitting, ()) = self.sessions.ask_in_sitting(|roll, now| roll.handle_staging(now, &caller, &partitions))?;
        let receipt = place.transact(Some(sitting), id, Action::Stage { producer, group: caller.group, positions });
        receipt.await?.outcome.map(|_| outcomes).map_err(GroupError::Transaction)
    }

    /// Checks a reader of offsets that says that it is a member.
    pub async fn check_fetch(&self, caller: &Caller) -> Result<(), GroupError> {
        self.attend().await?;
        self.sessions.ask(|roll, _| roll.check_fetch(caller))
    }

    /// It includes the commits accepted before this call. As in Kafka, a partition without a position is not an error:
    /// it reads as offset -1.
    pub async fn committed(&self, group: &str) -> Result<Committed, GroupError> {
        let (positions, unstable) = match group.strip_prefix(PIPELINE_GROUP_PREFIX) {
            Some(pipeline) => (self.progress.of(pipeline).await?, HashSet::new()),
            None if self.is_unused().await => return Ok(Committed::default()),
            None => {
                let (group, place) = (group.to_owned(), self.offsets.reserve().await?);
                place.read(move |table| (table.positions(&group), table.book.unstable(&group))).await?
            }
        };
        // An old catalog would hide the positions in a new topic, and the client would start it over.
        let current = positions.is_empty() && unstable.is_empty() || self.metadata.catch_up().await;
        let catalog = self.metadata.catalog();
        let names: HashMap<_, _> = catalog.topics.values().map(|topic| (topic.id, &topic.name)).collect();
        if !current && positions.keys().chain(&unstable).any(|id| !names.contains_key(&id.topic)) {
            return Err(GroupError::no_majority());
        }
        let name = |id: PartitionId| {
            Some(TopicPartition { topic: names.get(&id.topic)?.to_string(), partition: id.index.try_into().ok()? })
        };
        Ok(Committed {
            positions: positions.into_iter().filter_map(|(id, position)| Some((name(id)?, position))).collect(),
            unstable: unstable.into_iter().filter_map(name).collect(),
        })
    }

    /// The positions that can be stored, and an outcome for each that was given.
    async fn accept(
        &self,
        caller: &Caller,
        positions: Vec<(TopicPartition, Position)>,
    ) -> Result<(Positions, Outcomes), GroupError> {
        check_writable(&caller.group)?;
        self.attend().await?;
        let catalog = self.catalog_for(positions.iter().map(|(name, _)| name).collect()).await?;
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
        Ok((accepted, outcomes))
    }
}
