//! ApiVersions, Metadata, DescribeCluster and FindCoordinator.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::timeout;

use super::call::{Call, CallError, Reply};
use super::chart::Chart;
use super::directory::{Directory, Listing, TopicKey};
use super::refusal::Refusal;
use super::{Broker, Visit};
use crate::cluster::catalog::{Catalog, Topic};
use crate::coordinator::Coordinator;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::{HostPort, Name, TopicSettings};

/// The most topics that one Metadata request creates. The rest stay unknown until the client asks again.
const AUTO_CREATED_MAX: usize = 100;
/// A client that is told of no leader asks again only a second later, and most elections are over much sooner.
const ELECTION_PATIENCE: Duration = Duration::from_secs(1);

/// Without ACLs, a client may do everything that Kafka defines for the resource. Each bit is one operation.
const ALL_TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (Broker { directory, coordinator, .. }, address, version) = (broker, &visit.address, call.version);
    match call.api {
        Api::Metadata => call.answer(|request| metadata(directory, request, version, address)).await,
        Api::FindCoordinator => call.answer(|request| find_coordinator(directory, coordinator, request, address)).await,
        Api::DescribeCluster => call.handle(|request| describe_cluster(directory, request, address)),
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}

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
    let wanted = request.topics.as_deref().filter(|wanted| version > 0 || !wanted.is_empty()).map(distinct);
    let absences = match &wanted {
        Some(keys) => seek(directory, keys, request.allow_auto_topic_creation).await,
        None => Absences { certain: directory.metadata().catch_up().await, ..Default::default() },
    };
    await_leaders(directory, wanted.as_deref().unwrap_or_default(), address).await;
    let (listing, chart) = (directory.listing(), Chart::new(directory, address));
    let mut topics: Vec<_> = match wanted {
        Some(keys) => keys.into_iter().map(|key| describe_wanted(&listing, &chart, &absences, key)).collect(),
        None => listing.catalog.topics.values().map(|topic| describe(&chart, topic)).collect(),
    };
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.authorized_operations = ALL_TOPIC_OPERATIONS);
    }
    MetadataResponse {
        brokers: chart.brokers(),
        cluster_id: Some(chart.cluster_id()),
        controller_id: chart.controller(),
        topics,
        cluster_authorized_operations: cluster_operations(request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

pub fn describe_cluster(
    directory: &Directory,
    request: DescribeClusterRequest,
    address: &HostPort,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error_message = Some("every node is a broker, and has no other endpoint".to_owned());
        return DescribeClusterResponse {
            error: ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
            error_message,
            ..Default::default()
        };
    }
    let chart = Chart::new(directory, address);
    let described = |BrokerMetadata { node_id, host, port, rack }| DescribedBroker { node_id, host, port, rack };
    DescribeClusterResponse {
        cluster_id: chart.cluster_id(),
        controller_id: chart.controller(),
        brokers: chart.brokers().into_iter().map(described).collect(),
        cluster_authorized_operations: cluster_operations(request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

fn cluster_operations(asked: bool) -> i32 {
    if asked { ALL_CLUSTER_OPERATIONS } else { OPERATIONS_NOT_ASKED }
}

async fn await_leaders(directory: &Directory, keys: &[TopicKey<'_>], address: &HostPort) {
    let listing = directory.listing();
    let elected = directory.metadata().view().wait_for(|_| {
        let chart = Chart::new(directory, address);
        let mut ids = keys.iter().flat_map(|&key| listing.topic(key)).flat_map(Topic::partitions);
        (!ids.any(|id| chart.is_electing(id))).then_some(())
    });
    drop(timeout(ELECTION_PATIENCE, elected).await);
}

/// Each topic once, or repeating a name would multiply its partitions in the response.
fn distinct(wanted: &[WantedTopic]) -> Vec<TopicKey<'_>> {
    let mut seen = HashSet::new();
    let keys = wanted.iter().map(|topic| TopicKey::either(topic.name.as_deref(), topic.id));
    keys.filter(|&key| seen.insert(key)).collect()
}

/// What to make of a topic that the catalog lacks.
#[derive(Default)]
struct Absences {
    /// Otherwise the catalog may be behind.
    certain: bool,
    not_created: HashMap<Name, ErrorCode>,
}

/// Looks for the missing topics in the current catalog, and with `create` makes those that are not there either.
async fn seek(directory: &Directory, keys: &[TopicKey<'_>], create: bool) -> Absences {
    let listing = directory.listing();
    if keys.iter().all(|&key| listing.topic(key).is_ok()) || !directory.metadata().catch_up().await {
        return Absences::default();
    }
    Absences { certain: true, not_created: if create { create_missing(directory, keys).await } else { HashMap::new() } }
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
    let plan = |catalog: &Catalog, name: &Name| Ok((catalog.create_topic(name.clone(), TopicSettings::default())?, ()));
    let outcomes = directory.change(&missing, false, plan).await;
    let code = |refusal: Refusal| match refusal.code {
        ErrorCode::REQUEST_TIMED_OUT => ErrorCode::LEADER_NOT_AVAILABLE,
        code => code,
    };
    missing.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, code(outcome.err()?)))).collect()
}

fn describe_wanted(listing: &Listing, chart: &Chart, absences: &Absences, key: TopicKey) -> TopicMetadata {
    let unknown = match listing.topic(key) {
        Ok(topic) => return describe(chart, topic),
        Err(unknown) if absences.certain => unknown.code,
        Err(_) => ErrorCode::LEADER_NOT_AVAILABLE,
    };
    match key {
        TopicKey::Id(id) => TopicMetadata { error: unknown, id, ..Default::default() },
        TopicKey::Name(name) => {
            let error = match name.parse::<Name>() {
                Ok(name) => absences.not_created.get(&name).copied().unwrap_or(unknown),
                Err(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
            };
            TopicMetadata { error, name: Some(name.to_owned()), ..Default::default() }
        }
    }
}

fn describe(chart: &Chart, topic: &Topic) -> TopicMetadata {
    TopicMetadata {
        name: Some(topic.name.to_string()),
        id: topic.id.0,
        is_internal: topic.name.is_internal(),
        partitions: topic.partitions().map(|id| chart.describe(id)).collect(),
        ..Default::default()
    }
}

pub async fn find_coordinator(
    directory: &Directory,
    coordinator: &Coordinator,
    request: FindCoordinatorRequest,
    address: &HostPort,
) -> FindCoordinatorResponse {
    let refused = |Refusal { code, message }| FoundCoordinator {
        error: code,
        error_message: Some(message),
        ..Default::default()
    };
    let found = match request.key_type {
        GROUP_KEY => match coordinating(directory, coordinator, address).await {
            Ok(BrokerMetadata { node_id, host, port, .. }) => {
                FoundCoordinator { node_id, host, port, ..Default::default() }
            }
            Err(refusal) => refused(refusal),
        },
        TRANSACTION_KEY => refused(Refusal::transactions()),
        other => refused(Refusal::new(ErrorCode::INVALID_REQUEST, format!("key type {other} is not supported"))),
    };
    // Version 4 moved the answer into a list. The codec writes only the form that the version has.
    let coordinators = request.keys.into_iter().map(|key| FoundCoordinator { key, ..found.clone() }).collect();
    let FoundCoordinator { node_id, host, port, error, error_message, .. } = found;
    FindCoordinatorResponse { node_id, host, port, error, error_message, coordinators, ..Default::default() }
}

async fn coordinating(
    directory: &Directory,
    coordinator: &Coordinator,
    address: &HostPort,
) -> Result<BrokerMetadata, Refusal> {
    let unavailable = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    let partition = coordinator.partition().await.map_err(|error| Refusal::new(unavailable, error))?;
    let chart = Chart::new(directory, address);
    let leader = chart.leader(partition).and_then(|(node, _)| chart.broker(node));
    leader.ok_or_else(|| Refusal::new(unavailable, "the committed offsets have no leader at the moment"))
}
