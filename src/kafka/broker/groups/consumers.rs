//! ConsumerGroupHeartbeat and ConsumerGroupDescribe, translated to and from the coordinator's terms.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::admin::look_up;
use super::caller;
use super::codes::refusal;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::Metadata;
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::coordinator::{Beat, Client, Coordinator, DescribedMember, Description, Detail, Generation, GroupProtocol};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::messages::*;

type Names<'a> = HashMap<Uuid, &'a str>;

pub async fn heartbeat(
    coordinator: &Coordinator,
    pass: &Pass,
    request: ConsumerGroupHeartbeatRequest,
    client: Client,
) -> ConsumerGroupHeartbeatResponse {
    let answered = async {
        let beat = admit(pass, request, client)?;
        let answer = coordinator.beat(&beat).await.map_err(|error| refusal(&error))?;
        Ok(ConsumerGroupHeartbeatResponse {
            member_id: Some(beat.caller.identity.member.0),
            member_epoch: answer.epoch.0,
            heartbeat_interval_ms: answer.interval.as_millis() as i32,
            assignment: answer.assignment.map(|partitions| ConsumerAssignment { topics: by_topic(&partitions) }),
            ..Default::default()
        })
    };
    answered.await.unwrap_or_else(|Refusal { code, message }| ConsumerGroupHeartbeatResponse {
        error: code,
        error_message: Some(message),
        ..Default::default()
    })
}

pub async fn describe(
    coordinator: &Coordinator,
    metadata: &Metadata,
    pass: &Pass,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let found = look_up(coordinator, pass, request.group_ids, GroupProtocol::Consumer).await;
    let catalog = metadata.catalog();
    let names = Names::from_iter(catalog.topics.values().map(|topic| (topic.id.0, topic.name.as_str())));
    let groups = found.into_iter().map(|(group_id, found)| match found.and_then(|it| described(it, &names, pass)) {
        Ok(group) if request.include_authorized_operations => {
            let authorized_operations = pass.operations(Resource::Group(&group_id));
            DescribedConsumerGroup { group_id, authorized_operations, ..group }
        }
        Ok(group) => DescribedConsumerGroup { group_id, ..group },
        Err(Refusal { code, message }) => {
            DescribedConsumerGroup { group_id, error: code, error_message: Some(message), ..Default::default() }
        }
    });
    ConsumerGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
}

fn admit(pass: &Pass, request: ConsumerGroupHeartbeatRequest, client: Client) -> Result<Beat, Refusal> {
    require(pass, Operation::Read, Resource::Group(&request.group_id))?;
    check_topics(pass, request.topic_names.iter().flatten())?;
    // In version 0 it is for the coordinator to name a newcomer.
    let is_nameless = request.member_id.is_empty() && Generation(request.member_epoch) == Generation::JOIN;
    let member = if is_nameless { Uuid::new_v4().to_string() } else { request.member_id };
    let partitions = |ConsumerTopic { id, partitions }| {
        let indexes = partitions.into_iter().filter_map(|index| u32::try_from(index).ok());
        indexes.map(move |index| PartitionId { topic: TopicId(id), index })
    };
    let pass = pass.clone();
    Ok(Beat {
        caller: caller(request.group_id, request.member_epoch, member, request.instance_id),
        client,
        sight: Arc::new(move |topic: &str| pass.allows(Operation::Describe, Resource::Topic(topic))),
        rack: request.rack_id,
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        topics: request.topic_names.map(BTreeSet::from_iter),
        pattern: request.topic_regex,
        assignor: request.assignor.map(|name| name.parse()).transpose().map_err(|error| refusal(&error))?,
        owned: request.owned.map(|topics| topics.into_iter().flat_map(partitions).collect()),
    })
}

/// A client that may not know one of the group's topics learns nothing of its members.
fn described(group: Description, names: &Names, pass: &Pass) -> Result<DescribedConsumerGroup, Refusal> {
    let members = Vec::from_iter(group.members.into_iter().filter_map(|it| member(it, names)));
    let assigned = members.iter().flat_map(|it| [&it.assignment, &it.target]).flat_map(|it| &it.topics);
    let topics = assigned.map(|topic| &topic.name).chain(members.iter().flat_map(|it| &it.topic_names));
    check_topics(pass, BTreeSet::from_iter(topics).into_iter())?;
    Ok(DescribedConsumerGroup {
        state: group.state.name().to_owned(),
        group_epoch: group.epoch.0,
        assignment_epoch: group.epoch.0,
        assignor: group.assignor,
        members,
        ..Default::default()
    })
}

fn member(DescribedMember { identity, client, detail }: DescribedMember, names: &Names) -> Option<DescribedConsumer> {
    let Detail::Consumer { profile, epoch, assigned, target } = detail else { return None };
    let named =
        |ConsumerTopic { id, partitions }| Some(AssignedTopic { id, name: names.get(&id)?.to_string(), partitions });
    let [assignment, target] = [assigned, target].map(|partitions| DescribedAssignment {
        topics: by_topic(&partitions).into_iter().filter_map(named).collect(),
    });
    Some(DescribedConsumer {
        member_id: identity.member.0,
        instance_id: identity.instance,
        rack_id: profile.rack.clone(),
        member_epoch: epoch.0,
        client_id: client.id,
        client_host: client.host,
        topic_names: profile.topics.iter().cloned().collect(),
        topic_regex: profile.pattern.clone(),
        assignment,
        target,
        ..Default::default()
    })
}

fn check_topics<'a>(pass: &Pass, mut names: impl Iterator<Item = &'a String>) -> Result<(), Refusal> {
    names.try_for_each(|name| require(pass, Operation::Describe, Resource::Topic(name)))
}

fn by_topic(partitions: &BTreeSet<PartitionId>) -> Vec<ConsumerTopic> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, other| one.topic == other.topic);
    let indexes = |run: &[&PartitionId]| run.iter().map(|id| id.index as i32).collect();
    topics.map(|run| ConsumerTopic { id: run[0].topic.0, partitions: indexes(run) }).collect()
}
