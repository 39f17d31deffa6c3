//! CreateTopics, CreatePartitions and DeleteTopics. Each topic succeeds or fails by itself, and is in force when the
//! response goes out.

use uuid::Uuid;

use super::configs::Configs;
use super::{check_count, find};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, CatalogError, Change, Topic};
use crate::kafka::broker::directory::{Directory, TopicKey, broker_id};
use crate::kafka::broker::refusal::{Refusal, require, require_for_topic};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::TopicSettings;

pub async fn create(directory: &Directory, pass: &Pass, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let plan = |catalog: &Catalog, topic: &NewTopic| {
        require_for_topic(pass, Operation::Create, &topic.name)?;
        check_count(request.topics.len())?;
        let mut configs = Configs::new(layout(topic, catalog)?);
        configs.set_all(&topic.configs)?;
        let settings = configs.settings()?;
        let changes = catalog.create_topic(topic.name.parse()?, settings)?;
        let id = put_topics(&changes).next().filter(|_| !request.validate_only).map_or(Uuid::nil(), |new| new.id.0);
        let created = match require(pass, Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
            Ok(()) => CreatedTopic {
                id,
                partitions: settings.partitions as i32,
                replication_factor: replicas(&settings, catalog),
                configs: configs.describe().map(created_config).collect(),
                ..Default::default()
            },
            Err(refusal) => CreatedTopic { id, configs_error: refusal.code, ..Default::default() },
        };
        Ok((changes, created))
    };
    let outcomes = directory.change(&request.topics, request.validate_only, plan).await;

    let topics = request.topics.into_iter().zip(outcomes).map(|(NewTopic { name, .. }, outcome)| {
        let (created, error, error_message) = Refusal::spread(outcome);
        CreatedTopic { name, error, error_message, ..created }
    });
    CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
}

fn created_config(DescribedConfig { name, value, source, .. }: DescribedConfig) -> CreatedTopicConfig {
    CreatedTopicConfig { name, value, source, ..Default::default() }
}

fn put_topics(changes: &[Change]) -> impl Iterator<Item = &Topic> {
    changes.iter().filter_map(|change| match change {
        Change::PutTopic(topic) => Some(topic),
        _ => None,
    })
}

/// How many the topic has for now: an odd number, except that the second of two nodes keeps a copy.
fn replicas(settings: &TopicSettings, catalog: &Catalog) -> i16 {
    match catalog.staying().count().clamp(1, settings.replication.into()) as i16 {
        2 => 2,
        most => (most - 1) | 1,
    }
}

/// The defaults, with the partitions and replicas that were asked for.
fn layout(topic: &NewTopic, catalog: &Catalog) -> Result<TopicSettings, Refusal> {
    let (mut settings, most) = (TopicSettings::default(), TopicSettings::REPLICATION_MAX);
    match topic.replication_factor {
        // Applications ask for 1 by habit, and not because their records may be lost.
        -1 | 1..=3 => {}
        4..=5 => settings.replication = most,
        other => {
            let message = format!("the replication factor is 1 to {most}, or -1, not {other}");
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
    }
    if !topic.assignments.is_empty() {
        settings.partitions = assigned_partitions(topic, catalog)?;
    } else if topic.partitions != -1 {
        let negative = |_| Refusal::new(ErrorCode::INVALID_PARTITIONS, "the partition count is positive, or -1");
        settings.partitions = topic.partitions.try_into().map_err(negative)?;
    }
    Ok(settings)
}

fn assigned_partitions(topic: &NewTopic, catalog: &Catalog) -> Result<u32, Refusal> {
    if (topic.partitions, topic.replication_factor) != (-1, -1) {
        let message = "with assignments, the partition count and the replication factor must be -1";
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
    }
    let node = sole_node(catalog)?;
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_unstable_by_key(|assignment| assignment.partition);
    if !assignments
        .iter()
        .zip(0..)
        .all(|(assignment, index)| assignment.partition == index && assignment.nodes == [node])
    {
        let message = format!("assignments must number the partitions from 0, and put each on node {node} alone");
        return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    }
    Ok(assignments.len() as u32)
}

/// Assignments can be honoured only where there is no choice.
fn sole_node(catalog: &Catalog) -> Result<i32, Refusal> {
    let [node] = Vec::from_iter(catalog.nodes.keys().copied().map(broker_id))[..] else {
        let message = "a cluster places replicas by itself; give a partition count in place of assignments";
        return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    };
    Ok(node)
}

pub async fn grow(directory: &Directory, pass: &Pass, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let plan = |catalog: &Catalog, wanted: &TopicToGrow| {
        require(pass, Operation::Alter, Resource::Topic(&wanted.name))?;
        check_count(request.topics.len())?;
        let topic = find(catalog, &wanted.name)?;
        let changes = catalog.grow_topic(topic, grown_count(topic, wanted, catalog)?).map_err(|error| match error {
            CatalogError::Manifest(error) if pass.is_admin() => Refusal::new(ErrorCode::INVALID_PARTITIONS, error),
            // The details name a pipeline and its other topics.
            CatalogError::Manifest(_) => {
                Refusal::new(ErrorCode::INVALID_PARTITIONS, "a pipeline uses this topic, and cannot have that count")
            }
            error => error.into(),
        })?;
        if !put_topics(&changes).all(|grown| pass.allows(Operation::Alter, Resource::Topic(grown.name.as_str()))) {
            let message = "a pipeline's outputs grow with its input, so this needs the right Alter on them too";
            return Err(Refusal::new(ErrorCode::TOPIC_AUTHORIZATION_FAILED, message));
        }
        Ok((changes, ()))
    };
    let outcomes = directory.change(&request.topics, request.validate_only, plan).await;

    let topics = request.topics.into_iter().zip(outcomes).map(|(TopicToGrow { name, .. }, outcome)| {
        let ((), error, error_message) = Refusal::spread(outcome);
        GrownTopic { name, error, error_message }
    });
    CreatePartitionsResponse { topics: topics.collect(), ..Default::default() }
}

fn grown_count(topic: &Topic, wanted: &TopicToGrow, catalog: &Catalog) -> Result<u32, Refusal> {
    let had = topic.settings.partitions;
    let count = u32::try_from(wanted.partitions).ok().filter(|&count| count > had).ok_or_else(|| {
        let message = format!("the topic has {had} partitions, and {} is not more", wanted.partitions);
        Refusal::new(ErrorCode::INVALID_PARTITIONS, message)
    })?;
    // Some clients have no way to send null.
    if let Some(assignments) = wanted.assignments.as_ref().filter(|assignments| !assignments.is_empty()) {
        let (node, added) = (sole_node(catalog)?, (count - had) as usize);
        if assignments.len() != added || assignments.iter().any(|assignment| assignment.nodes != [node]) {
            let message = format!("assignments must put each of the {added} new partitions on node {node} alone");
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
    }
    Ok(count)
}

pub async fn delete(directory: &Directory, pass: &Pass, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut wanted = request.topics;
    wanted.extend(request.names.into_iter().map(|name| TopicToDelete { name: Some(name), id: Uuid::nil() }));

    let current = directory.metadata().catch_up().await;
    let listing = directory.listing();
    let plan = |catalog: &Catalog, wanted: &TopicToDelete| {
        let key = TopicKey::either(wanted.name.as_deref(), wanted.id);
        if let TopicKey::Name(name) = key {
            require_for_topic(pass, Operation::Delete, name)?;
        }
        let topic =
            listing.topic(key).map_err(|unknown| if current { unknown } else { MetadataError::NoMajority.into() })?;
        require_for_topic(pass, Operation::Delete, topic.name.as_str())?;
        // Another topic may have taken the name since the request arrived.
        if catalog.topics.get(&topic.name).is_none_or(|current| current.id != topic.id) {
            return Err(Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "the topic is already deleted"));
        }
        let changes = catalog.delete_topic(topic.name.as_str()).map_err(|error| match error {
            CatalogError::InUse { .. } if !pass.is_admin() => {
                let advice = "a pipeline, a table or an index uses this topic; an admin must delete that first";
                Refusal::new(ErrorCode::POLICY_VIOLATION, advice)
            }
            error => error.into(),
        })?;
        Ok((changes, (topic.name.to_string(), topic.id.0)))
    };
    let outcomes = directory.change(&wanted, false, plan).await;

    let topics = wanted.into_iter().zip(outcomes).map(|(TopicToDelete { name, id }, outcome)| match outcome {
        Ok((name, id)) => DeletedTopic { name: Some(name), id, ..Default::default() },
        Err(Refusal { code, message }) => DeletedTopic { name, id, error: code, error_message: Some(message) },
    });
    DeleteTopicsResponse { topics: topics.collect(), ..Default::default() }
}
