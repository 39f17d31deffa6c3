//! `GET /api/groups`: consumer groups and pipelines, with how far behind each is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use fatwood_storage::Offset;
use serde::Serialize;

use super::observer::Observer;
use super::rights::sees_topic;
use crate::auth::{Operation, Pass, Resource};
use crate::browse::{Bounds, Browser};
use crate::cluster::NodeId;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, TopicId};
use crate::coordinator::limits::LISTED_ENTRIES_MAX;
use crate::coordinator::{Coordinator, GroupProtocol, GroupState, ListedGroup, ListedMember, PIPELINE_GROUP_PREFIX};
use crate::manifest::Name;

#[derive(Serialize)]
pub struct Groups {
    groups: Vec<Group>,
    /// How many found no room.
    omitted: usize,
    /// Why only the pipelines' groups are here.
    unread: Option<String>,
}

#[derive(Default, Serialize)]
struct Group {
    id: String,
    state: &'static str,
    pipeline: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    assignor: Option<String>,
    members: Vec<Member>,
    /// Over the partitions that are not offline.
    lag: i64,
    offsets: Vec<Position>,
}

#[derive(Serialize)]
struct Member {
    id: String,
    client_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_id: Option<String>,
    /// Partitions by topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    assignment: Option<BTreeMap<Name, Vec<u32>>>,
}

#[derive(Serialize)]
struct Position {
    topic: Name,
    partition: u32,
    committed: Option<Offset>,
    end: Option<Offset>,
    lag: Option<i64>,
}

/// What committed offsets are measured against.
struct Ends<'a> {
    /// Only of the topics that the caller may know of. The others' partitions are left out.
    names: HashMap<TopicId, &'a Name>,
    bounds: HashMap<PartitionId, (NodeId, Bounds)>,
}

pub async fn list(
    State((observer, coordinator, browser)): State<(Arc<Observer>, Coordinator, Browser)>,
    Extension(pass): Extension<Pass>,
) -> Json<Groups> {
    let (listing, status, _) = tokio::join!(coordinator.find_groups(), observer.status(), observer.metadata.catch_up());
    let (unread, mut listing) = (listing.as_ref().err().map(ToString::to_string), listing.unwrap_or_default());
    let catalog = observer.metadata.catalog();
    let sees_group = |id: &str| pass.allows(Operation::Describe, Resource::Group(id));
    listing.groups.retain(|id, _| sees_group(id));
    let seen = Vec::from_iter(catalog.pipelines.values().filter(|pipeline| sees_group(&group_of(pipeline))));
    let pipelines = pipelines_that_fit(&catalog, &seen);
    // Which of the coordinator's omissions the caller may know of is not known.
    let omitted = seen.len() - pipelines.len() + if pass.is_admin() { listing.omitted } else { 0 };

    let committed = listing.groups.values().flat_map(|group| group.offsets.iter().map(|&(id, _)| id));
    let inputs = pipelines.iter().flat_map(|pipeline| catalog.topics[&pipeline.spec.input].partitions());
    let partitions = BTreeSet::from_iter(committed.chain(inputs));
    let bounds = browser.bounds(partitions.into_iter().collect()).await;
    let topics = catalog.topics.values().filter(|topic| sees_topic(&pass, &topic.name));
    let ends = Ends { names: topics.map(|topic| (topic.id, &topic.name)).collect(), bounds };

    let states = HashMap::<_, _>::from_iter(status.pipelines.iter().map(|it| (&it.name, it.health.state())));
    let mut groups = Vec::from_iter(listing.groups.into_iter().map(|(id, group)| ends.clients(id, group)));
    for pipeline in &pipelines {
        groups.push(ends.pipeline(&catalog, pipeline, states.get(&pipeline.name).unwrap_or(&"starting")));
    }
    groups.sort_by(|one, other| one.id.cmp(&other.id));
    Json(Groups { groups, omitted, unread })
}

fn group_of(pipeline: &Pipeline) -> String {
    format!("{PIPELINE_GROUP_PREFIX}{}", pipeline.name)
}

fn pipelines_that_fit<'a>(catalog: &Catalog, pipelines: &[&'a Pipeline]) -> Vec<&'a Pipeline> {
    let mut entries = 0;
    let fits = |pipeline: &&Pipeline| {
        entries += catalog.topics[&pipeline.spec.input].settings.partitions as usize;
        entries <= LISTED_ENTRIES_MAX
    };
    pipelines.iter().copied().take_while(fits).collect()
}

impl Ends<'_> {
    fn clients(&self, id: String, group: ListedGroup) -> Group {
        let (lag, offsets) = self.positions(group.offsets.into_iter().map(|(id, offset)| (id, Some(offset))));
        let state = match group.state {
            GroupState::Empty => "empty",
            GroupState::Stable => "stable",
            _ => "rebalancing",
        };
        let (protocol, assignor) = (group.protocol.map(GroupProtocol::name), group.assignor);
        let members = group.members.into_iter().map(|member| self.member(member)).collect();
        Group { id, state, pipeline: None, protocol, assignor, members, lag, offsets }
    }

    fn member(&self, ListedMember { id, client_id, instance_id, assignment }: ListedMember) -> Member {
        let by_topic = |partitions: BTreeSet<PartitionId>| {
            let mut topics = BTreeMap::<Name, Vec<u32>>::new();
            for (name, index) in partitions.iter().filter_map(|id| Some((*self.names.get(&id.topic)?, id.index))) {
                topics.entry(name.clone()).or_default().push(index);
            }
            topics
        };
        Member { id, client_id, instance_id, assignment: assignment.map(by_topic) }
    }

    /// One that has yet to begin a partition has all of it to do, as in the status.
    fn pipeline(&self, catalog: &Catalog, pipeline: &Pipeline, state: &'static str) -> Group {
        let watermark = |(_, it): &(NodeId, Bounds)| it.watermarks.get(&pipeline.id).copied().unwrap_or(it.start);
        let inputs = catalog.topics[&pipeline.spec.input].partitions();
        let (lag, offsets) = self.positions(inputs.map(|id| (id, self.bounds.get(&id).map(watermark))));
        let id = group_of(pipeline);
        Group { id, state, pipeline: Some(pipeline.name.clone()), lag, offsets, ..Group::default() }
    }

    /// With the sum of their lags. A client may commit any number, so none is trusted to lie within its partition.
    fn positions(&self, committed: impl Iterator<Item = (PartitionId, Option<Offset>)>) -> (i64, Vec<Position>) {
        let position = |(id, committed): (PartitionId, Option<Offset>)| {
            let end = self.bounds.get(&id).map(|(_, bounds)| bounds.end);
            let lag = end.zip(committed).map(|(end, committed)| end - committed.clamp(Offset::ZERO, end));
            Some(Position { topic: Name::clone(self.names.get(&id.topic)?), partition: id.index, committed, end, lag })
        };
        let mut positions = Vec::from_iter(committed.filter_map(position));
        positions.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
        (positions.iter().filter_map(|position| position.lag).sum(), positions)
    }
}
