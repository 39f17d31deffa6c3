//! ApiVersions, Metadata and FindCoordinator.

use std::collections::{HashMap, HashSet};

use super::directory::{Directory, TopicKey, leader_epoch};
use super::refusal::Refusal;
use crate::cluster::catalog::Topic;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::{HostPort, Name, TopicSettings};

/// The most topics that one Metadata request creates. The rest stay unknown until the client asks again.
const AUTO_CREATED_MAX: usize = 100;

/// Without ACLs, a client may do everything that Kafka defines for the resource. Each bit is one operation.
const ALL_TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub fn api_versions(_request: ApiVersionsRequest, version: i16) -> ApiVersionsResponse {
    let range =
        |api: &Api| ApiVersionRange { key: api.key(), min: *api.versions().start(), max: *api.versions().end() };
    let supported = Api::ApiVersions.versions().contains(&version);
    ApiVersionsResponse {
        error: if supported { ErrorCode::NONE } else { ErrorCode::UNSUPPORTED_VERSION },
        apis: Api::ALL.iter().map(range).collect(),
        ..Default::default()
    }
}

pub async fn metadata(
    directory: &Directory,
    request: MetadataRequest,
    version: i16,
    address: &HostPort,
) -> MetadataResponse {
    let mut topics = match request.topics.as_deref().filter(|wanted| version > 0 || !wanted.is_empty()) {
        Some(wanted) => describe_wanted(directory, wanted, request.allow_auto_topic_creation).await,
        None => directory.listing().catalog.topics.values().map(|topic| describe(directory, topic)).collect(),
    };
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.authorized_operations = ALL_TOPIC_OPERATIONS);
    }
    let node_id = directory.node_id();
    MetadataResponse {
        brokers: vec![BrokerMetadata { node_id, host: address.host.clone(), port: address.port.into(), rack: None }],
        cluster_id: Some(directory.listing().catalog.cluster_id.simple().to_string()),
        controller_id: node_id,
        topics,
        cluster_authorized_operations: match request.include_cluster_authorized_operations {
            true => ALL_CLUSTER_OPERATIONS,
            false => OPERATIONS_NOT_ASKED,
        },
        ..Default::default()
    }
}

async fn describe_wanted(directory: &Directory, wanted: &[WantedTopic], create: bool) -> Vec<TopicMetadata> {
    // Each topic once, or repeating a name would multiply its partitions in the response.
    let mut seen = HashSet::new();
    let keys = wanted.iter().map(|topic| TopicKey::either(topic.name.as_deref(), topic.id));
    let keys: Vec<TopicKey> = keys.filter(|&key| seen.insert(key)).collect();

    let not_created = if create { create_missing(directory, &keys).await } else { HashMap::new() };
    let listing = directory.listing();
    let answer = |key| match (listing.topic(key), key) {
        (Ok(topic), _) => describe(directory, topic),
        (Err(unknown), TopicKey::Id(id)) => TopicMetadata { error: unknown.code, id, ..Default::default() },
        (Err(unknown), TopicKey::Name(name)) => {
            let error = match name.parse::<Name>() {
                Ok(name) => not_created.get(&name).copied().unwrap_or(unknown.code),
                Err(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
            };
            TopicMetadata { error, name: Some(name.to_owned()), ..Default::default() }
        }
    };
    keys.into_iter().map(answer).collect()
}

/// Says why, for each topic that it failed to create.
async fn create_missing(directory: &Directory, keys: &[TopicKey<'_>]) -> HashMap<Name, ErrorCode> {
    let listing = directory.listing();
    let creatable = |key: &TopicKey| match key {
        TopicKey::Name(name) if listing.topic(*key).is_err() => {
            name.parse::<Name>().ok().filter(|name| !name.is_internal())
        }
        _ => None,
    };
    let missing: Vec<Name> = keys.iter().filter_map(creatable).take(AUTO_CREATED_MAX).collect();
    if missing.is_empty() {
        return HashMap::new();
    }
    let outcomes = directory
        .change(&missing, false, |catalog, name| {
            Ok((catalog.create_topic(name.clone(), TopicSettings::default())?, ()))
        })
        .await;
    missing.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, outcome.err()?.code))).collect()
}

fn describe(directory: &Directory, topic: &Topic) -> TopicMetadata {
    let this_node = vec![directory.node_id()];
    let partitions = (0..topic.settings.partitions as i32).map(|index| {
        let placed = PartitionMetadata { index, replicas: this_node.clone(), ..Default::default() };
        match directory.partition(topic, index) {
            Ok(partition) => PartitionMetadata {
                leader_id: directory.node_id(),
                leader_epoch: leader_epoch(&partition),
                in_sync_replicas: this_node.clone(),
                ..placed
            },
            Err(_) => PartitionMetadata {
                error: ErrorCode::LEADER_NOT_AVAILABLE,
                offline_replicas: this_node.clone(),
                ..placed
            },
        }
    });
    TopicMetadata {
        name: Some(topic.name.to_string()),
        id: topic.id.0,
        is_internal: topic.name.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

pub fn find_coordinator(
    directory: &Directory,
    request: FindCoordinatorRequest,
    address: &HostPort,
) -> FindCoordinatorResponse {
    let refused = |Refusal { code, message }| FoundCoordinator {
        error: code,
        error_message: Some(message),
        ..Default::default()
    };
    let found = match request.key_type {
        GROUP_KEY => FoundCoordinator {
            node_id: directory.node_id(),
            host: address.host.clone(),
            port: address.port.into(),
            ..Default::default()
        },
        TRANSACTION_KEY => refused(Refusal::transactions()),
        other => refused(Refusal::new(ErrorCode::INVALID_REQUEST, format!("key type {other} is not supported"))),
    };
    // Version 4 moved the answer into a list. The codec writes only the form that the version has.
    let coordinators = request.keys.into_iter().map(|key| FoundCoordinator { key, ..found.clone() }).collect();
    let FoundCoordinator { node_id, host, port, error, error_message, .. } = found;
    FindCoordinatorResponse { node_id, host, port, error, error_message, coordinators, ..Default::default() }
}
