//! ElectLeaders and ListPartitionReassignments. A cluster moves its leaders and replicas by itself, so both only report.

use std::collections::{BTreeMap, BTreeSet};

use super::find;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::NodeId;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::kafka::broker::chart::Chart;
use crate::kafka::broker::directory::{Directory, broker_id, partition_id};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::HostPort;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

pub fn elect(
    directory: &Directory,
    pass: &Pass,
    address: &HostPort,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let (catalog, chart) = (directory.metadata().catalog(), Chart::new(directory, address));
    let allowed = require(pass, Operation::Alter, Resource::Cluster);
    let verdict = |topic: &str, index: i32| {
        let id = match allowed.clone().and_then(|()| locate(&catalog, pass, topic, index)) {
            Ok(id) => id,
            Err(refusal) => return refusal,
        };
        let leader = chart.leader(id).map(|(node, _)| node);
        let preferred = catalog.placement(id).and_then(|placement| placement.voters.first().copied());
        let (code, message) = match request.election_type {
            PREFERRED if leader.is_some() && leader == preferred => {
                (ErrorCode::ELECTION_NOT_NEEDED, "the preferred node leads")
            }
            PREFERRED => (ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, "it takes the lead by itself, once it is in sync"),
            UNCLEAN if leader.is_some() => (ErrorCode::ELECTION_NOT_NEEDED, "the partition has a leader"),
            UNCLEAN => {
                (ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, "only a majority elects; see `fatwood cluster recover`")
            }
            _ => (ErrorCode::INVALID_REQUEST, "the election type is 0 or 1"),
        };
        Refusal::new(code, message)
    };
    // Of all partitions, Kafka leaves out those that need no election.
    let (is_named, mut topics) = (request.topics.is_some(), Vec::new());
    let wanted = if is_named || allowed.is_ok() { partitions(&catalog, pass, request.topics) } else { BTreeMap::new() };
    for (name, indexes) in wanted {
        let results = indexes.into_iter().map(|index| {
            let Refusal { code, message } = verdict(&name, index);
            ElectedPartition { index, error: code, error_message: Some(message) }
        });
        let partitions = Vec::from_iter(results.filter(|it| is_named || it.error != ErrorCode::ELECTION_NOT_NEEDED));
        topics.extend((!partitions.is_empty()).then_some(ElectedTopic { name, partitions }));
    }
    ElectLeadersResponse { error: Refusal::spread(allowed).1, topics, ..Default::default() }
}

/// The partitions whose replicas are not yet where the catalog places them.
pub fn list_moves(
    directory: &Directory,
    pass: &Pass,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(Refusal { code, message }) = require(pass, Operation::Describe, Resource::Cluster) {
        return ListPartitionReassignmentsResponse { error: code, error_message: Some(message), ..Default::default() };
    }
    let (catalog, picture) = (directory.metadata().catalog(), directory.metadata().view().picture());
    let moving = |topic: &str, index: i32| {
        let id = locate(&catalog, pass, topic, index).ok()?;
        let (placement, claim) = (catalog.placement(id)?, picture.last_claim(id)?);
        let is_coming =
            |node: &NodeId| !claim.includes(*node) || placement.voters.contains(node) && !claim.voters.contains(node);
        let adding = Vec::from_iter(placement.members().filter(is_coming).map(broker_id));
        let present = claim.voters.union(&claim.learners).copied();
        let removing = Vec::from_iter(present.filter(|&node| !placement.includes(node)).map(broker_id));
        let replicas = placement.members().map(broker_id).chain(removing.iter().copied()).collect();
        (adding.len() + removing.len() > 0).then_some(MovingPartition { index, replicas, adding, removing })
    };
    let topics = partitions(&catalog, pass, request.topics).into_iter().filter_map(|(name, indexes)| {
        let partitions = Vec::from_iter(indexes.into_iter().filter_map(|index| moving(&name, index)));
        (!partitions.is_empty()).then_some(MovingTopic { name, partitions })
    });
    ListPartitionReassignmentsResponse { topics: topics.collect(), ..Default::default() }
}

pub fn locate(catalog: &Catalog, pass: &Pass, topic: &str, index: i32) -> Result<PartitionId, Refusal> {
    require(pass, Operation::Describe, Resource::Topic(topic))?;
    partition_id(find(catalog, topic)?, index)
}

/// Each of those that are named, or else all that the client may see.
fn partitions(catalog: &Catalog, pass: &Pass, named: Option<Vec<NamedPartitions>>) -> BTreeMap<String, BTreeSet<i32>> {
    let Some(named) = named else {
        let topics = catalog.topics.values();
        let visible = topics.filter(|topic| pass.allows(Operation::Describe, Resource::Topic(topic.name.as_str())));
        return visible
            .map(|topic| (topic.name.to_string(), (0..topic.settings.partitions as i32).collect()))
            .collect();
    };
    let mut topics = BTreeMap::<_, BTreeSet<_>>::new();
    for NamedPartitions { topic, indexes } in named {
        topics.entry(topic).or_default().extend(indexes);
    }
    topics
}
