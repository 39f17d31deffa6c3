//! What operators do with groups: list, describe and delete them, and delete some of their offsets.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::timeout;

use super::description::CONSUMERS;
use super::offsets::Erasure;
use super::{Coordinator, Description, GroupError, GroupState, Kind, ListedGroup, Listing, Outcomes, Summary};
use super::{PIPELINE_GROUP_PREFIX, TopicPartition, check_writable, resolve};

/// How long a listing waits behind a commit that is being written.
const LISTING_PATIENCE: Duration = Duration::from_secs(2);

impl Coordinator {
    /// The clients' groups, without the pipelines'. It asks no other node, so any but the coordinator gives
    /// [`GroupError::NotCoordinator`], and so does every node until a client has first used a group.
    pub async fn groups(&self) -> Result<Listing, GroupError> {
        let listing = async {
            self.take_seat().await?;
            let described = self.sessions.ask(|roll, _| {
                Ok(Vec::from_iter(roll.ids().filter_map(|id| Some((id.clone(), roll.describe(id)?)))))
            })?;
            let catalog = self.metadata.catalog();
            let active = described.into_iter().map(|(id, group)| (id, ListedGroup::new(group, &catalog)));
            let active = BTreeMap::from_iter(active);
            self.offsets.reserve().await?.glance(move |table| table.list(active)).await
        };
        let waiting = |_| GroupError::Unavailable("it is waiting for commits to be stored".to_owned());
        timeout(LISTING_PATIENCE, listing).await.map_err(waiting)?
    }

    /// The groups that this node coordinates, the pipelines' among them: all or none. Kafka's clients ask every node
    /// and add the answers up, so none is given only while another node is known to have them.
    pub async fn summaries(&self) -> Result<Vec<Summary>, GroupError> {
        if self.is_unused().await && self.metadata.catalog().pipelines.is_empty() {
            return Ok(Vec::new());
        }
        self.office.found().await?;
        self.unless_elsewhere(self.own_summaries().await)
    }

    /// Gives an empty list on a node that knows another to be the coordinator.
    pub(super) fn unless_elsewhere<T>(&self, own: Result<Vec<T>, GroupError>) -> Result<Vec<T>, GroupError> {
        match own {
            Err(GroupError::NotCoordinator) => match self.office.holder() {
                Some(holder) if holder != self.metadata.node() => Ok(Vec::new()),
                _ => Err(GroupError::Unavailable("the committed offsets have no leader".to_owned())),
            },
            outcome => outcome,
        }
    }

    /// One for each id, which is `None` if there is no such group.
    pub async fn describe(&self, ids: Vec<String>) -> Result<Vec<Option<Description>>, GroupError> {
        self.attend().await?;
        if ids.iter().any(|id| id.starts_with(PIPELINE_GROUP_PREFIX)) && !self.metadata.catch_up().await {
            return Err(GroupError::no_majority());
        }
        let active = self.sessions.ask(|roll, _| Ok(Vec::from_iter(ids.iter().map(|id| roll.describe(id)))))?;
        let catalog = self.metadata.catalog();
        let described = self.offsets.reserve().await?.read(move |table| {
            let kind = |id: &str| match id.strip_prefix(PIPELINE_GROUP_PREFIX) {
                Some(pipeline) => catalog.pipelines.contains_key(pipeline).then(|| Kind::classic(CONSUMERS)),
                None => table.kind(id),
            };
            let empty = |id: &str| Some(Description { kind: kind(id)?, ..Description::default() });
            Vec::from_iter(ids.iter().zip(active).map(|(id, active)| active.or_else(|| empty(id))))
        });
        described.await
    }

    /// Deletes those that have no members, with their offsets.
    pub async fn delete(&self, ids: Vec<String>) -> Result<Outcomes, GroupError> {
        self.attend().await?;
        self.offsets.reserve().await?.erase(Erasure::Groups(ids)).await
    }

    /// Deletes those in topics that no member reads.
    pub async fn delete_offsets(&self, group: String, names: &[TopicPartition]) -> Result<Outcomes, GroupError> {
        check_writable(&group)?;
        self.attend().await?;
        let catalog = self.catalog_for(names.iter().collect()).await?;
        let partitions = names.iter().map(|name| resolve(&catalog, name)).collect();
        self.offsets.reserve().await?.erase(Erasure::Positions { group, partitions }).await
    }

    async fn own_summaries(&self) -> Result<Vec<Summary>, GroupError> {
        self.take_seat().await?;
        self.metadata.catch_up().await;
        let mut all = self.sessions.ask(|roll, _| Ok(Vec::from_iter(roll.ids().filter_map(|id| roll.summary(id)))))?;
        let active = HashSet::<String>::from_iter(all.iter().map(|group| group.id.clone()));
        let empty = |id: String, kind: Kind| Summary { id, kind, state: GroupState::Empty };
        let idle = self.offsets.reserve().await?.read(move |table| {
            let idle = table.ids().filter(|id| !active.contains(*id));
            Vec::from_iter(idle.filter_map(|id| Some(empty(id.clone(), table.kind(id)?))))
        });
        all.extend(idle.await?);
        let catalog = self.metadata.catalog();
        let pipelines = catalog.pipelines.keys().map(|name| format!("{PIPELINE_GROUP_PREFIX}{name}"));
        all.extend(pipelines.map(|id| empty(id, Kind::classic(CONSUMERS))));
        Ok(all)
    }
}
