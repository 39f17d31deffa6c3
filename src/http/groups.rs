//! `GET /api/groups`: consumer groups and pipelines, with how far behind each is.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use fatwood_storage::Offset;
use serde::Serialize;

use super::observer::Observer;
use crate::browse::{Bounds, Browser};
use crate::cluster::NodeId;
use crate::cluster::catalog::{Catalog, PartitionId, Pipeline, TopicId};
use crate::coordinator::limits::LISTED_ENTRIES_MAX;
use crate::coordinator::{Coordinator, GroupState, ListedGroup, ListedMember, PIPELINE_GROUP_PREFIX};
use crate::manifest::Name;

#[derive(Serialize)]
pub struct Groups {
    groups: Vec<Group>,
    /// How many found no room.
    omitted: usize,
    /// Why only the pipelines' groups are here.
    unread: Option<String>,
}

#[derive(Serialize)]
struct Group {
    id: String,
    state: Standing,
    pipeline: Option<Name>,
    members: Vec<ListedMember>,
    /// Over the partitions that are not offline.
    lag: i64,
    offsets: Vec<Position>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Standing {
    Clients(GroupState),
    Pipeline(&'static str),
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
    names: HashMap<TopicId, &'a Name>,
    bounds: HashMap<PartitionId, (NodeId, Bounds)>,
}

pub async fn list(
    State((observer, coordinator, browser)): State<(Arc<Observer>, Coordinator, Browser)>,
) -> Json<Groups> {
    let (listing, status, _) = tokio::join!(coordinator.find_groups(), observer.status(), observer.metadata.catch_up());
    let (unread, listing) = (listing.as_ref().err().map(ToString::to_string), listing.unwrap_or_default());
    let catalog = observer.metadata.catalog();
    let pipelines = pipelines_that_fit(&catalog);

    let committed = listing.groups.values().flat_map(|group| group.offsets.iter().map(|&(id, _)| id));
    let inputs = pipelines.iter().flat_map(|pipeline| catalog.topics[&pipeline.spec.input].partitions());
    let partitions = BTreeSet::from_iter(committed.chain(inputs));
    let bounds = browser.bounds(partitions.into_iter().collect()).await;
    let ends = Ends { names: catalog.topics.values().map(|topic| (topic.id, &topic.name)).collect(), bounds };

    let states = HashMap::<_, _>::from_iter(status.pipelines.iter().map(|it| (&it.name, it.health.state())));
    let mut groups = Vec::from_iter(listing.groups.into_iter().map(|(id, group)| ends.clients(id, group)));
    for pipeline in &pipelines {
        groups.push(ends.pipeline(&catalog, pipeline, states.get(&pipeline.name).unwrap_or(&"starting")));
    }
    groups.sort_by(|one, other| one.id.cmp(&other.id));
    Json(Groups { groups, omitted: listing.omitted + catalog.pipelines.len() - pipelines.len(), unread })
}

fn pipelines_that_fit(catalog: &Catalog) -> Vec<&Pipeline> {
    let mut entries = 0;
    let fits = |pipeline: &&Pipeline| {
        entries += catalog.topics[&pipeline.spec.input].settings.partitions as usize;
        entries <= LISTED_ENTRIES_MAX
    };
    catalog.pipelines.values().take_while(fits).collect()
}

impl Ends<'_> {
    fn clients(&self, id: String, group: ListedGroup) -> Group {
        let (lag, offsets) = self.positions(group.offsets.into_iter().map(|(id, offset)| (id, Some(offset))));
        Group { id, state: Standing::Clients(group.state), pipeline: None, members: group.members, lag, offsets }
    }

    /// One that has yet to begin a partition has all of it to do, as in the status.
    fn pipeline(&self, catalog: &Catalog, pipeline: &Pipeline, state: &'static str) -> Group {
        let watermark = |(_, it): &(NodeId, Bounds)| it.watermarks.get(&pipeline.id).copied().unwrap_or(it.start);
        let inputs = catalog.topics[&pipeline.spec.input].partitions();
        let (lag, offsets) = self.positions(inputs.map(|id| (id, self.bounds.get(&id).map(watermark))));
        let (id, state) = (format!("{PIPELINE_GROUP_PREFIX}{}", pipeline.name), Standing::Pipeline(state));
        Group { id, state, pipeline: Some(pipeline.name.clone()), members: Vec::new(), lag, offsets }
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
