//! CreateTopics and DeleteTopics. Each topic succeeds or fails by itself, and is in force when the response goes out.

use uuid::Uuid;

use super::configs;
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, Change};
use crate::kafka::broker::directory::{Directory, TopicKey, broker_id};
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::TopicSettings;

/// The most topics that one request creates. Planning each one looks at all the others.
const CREATED_MAX: usize = 1000;

pub async fn create(directory: &Directory, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let count = request.topics.len();
    let plan = |catalog: &Catalog, topic: &NewTopic| {
        if count > CREATED_MAX {
            let message = format!("one request can create {CREATED_MAX} topics, not {count}");
            return Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message));
        }
        let settings = settings(topic, catalog)?;
        let changes = catalog.create_topic(topic.name.parse()?, settings)?;
        let id = created_id(&changes).filter(|_| !request.validate_only);
        Ok((changes, (id.unwrap_or_default(), settings, replicas(&settings, catalog))))
    };
    let outcomes = directory.change(&request.topics, request.validate_only, plan).await;

    let topics =
        request.topics.into_iter().zip(outcomes).map(|(NewTopic { name, configs, .. }, outcome)| match outcome {
            Ok((id, settings, replication_factor)) => CreatedTopic {
                name,
                id,
                partitions: settings.partitions as i32,
                replication_factor,
                configs: configs::describe(&settings, &configs),
                ..Default::default()
            },
            Err(Refusal { code, message }) => {
                CreatedTopic { name, error: code, error_message: Some(message), ..Default::default() }
            }
        });
    CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
}

fn created_id(changes: &[Change]) -> Option<Uuid> {
    changes.iter().find_map(|change| match change {
        Change::PutTopic(topic) => Some(topic.id.0),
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

fn settings(topic: &NewTopic, catalog: &Catalog) -> Result<TopicSettings, Refusal> {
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
    topic.configs.iter().try_for_each(|config| configs::apply(&mut settings, config))?;
    Ok(settings)
}

fn assigned_partitions(topic: &NewTopic, catalog: &Catalog) -> Result<u32, Refusal> {
    if (topic.partitions, topic.replication_factor) != (-1, -1) {
        let message = "with assignments, the partition count and the replication factor must be -1";
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
    }
    let [node] = Vec::from_iter(catalog.nodes.keys().copied().map(broker_id))[..] else {
        let message = "a cluster places replicas by itself; give a partition count in place of assignments";
        return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
    };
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

pub async fn delete(directory: &Directory, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut wanted = request.topics;
    wanted.extend(request.names.into_iter().map(|name| TopicToDelete { name: Some(name), id: Uuid::nil() }));

    let current = directory.metadata().catch_up().await;
    let listing = directory.listing();
    let plan = |catalog: &Catalog, wanted: &TopicToDelete| {
        let topic = listing.topic(TopicKey::either(wanted.name.as_deref(), wanted.id));
        let topic = topic.map_err(|unknown| if current { unknown } else { MetadataError::NoMajority.into() })?;
        // Another topic may have taken the name since the request arrived.
        if catalog.topics.get(&topic.name).is_none_or(|current| current.id != topic.id) {
            return Err(Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "the topic is already deleted"));
        }
        Ok((catalog.delete_topic(topic.name.as_str())?, (topic.name.to_string(), topic.id.0)))
    };
    let outcomes = directory.change(&wanted, false, plan).await;

    let topics = wanted.into_iter().zip(outcomes).map(|(TopicToDelete { name, id }, outcome)| match outcome {
        Ok((name, id)) => DeletedTopic { name: Some(name), id, ..Default::default() },
        Err(Refusal { code, message }) => DeletedTopic { name, id, error: code, error_message: Some(message) },
    });
    DeleteTopicsResponse { topics: topics.collect(), ..Default::default() }
}
