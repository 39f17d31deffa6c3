//! ApiVersions, Metadata, DescribeCluster and FindCoordinator. Any client may learn of the nodes, but not of every topic.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::timeout;

use super::call::{Call, CallError, Reply};
use super::chart::Chart;
use super::directory::{Directory, Listing, TopicKey};
use super::refusal::{Refusal, require, require_for_topic};
use super::topics::describe_page;
use super::{Broker, Visit};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::{Catalog, Topic};
use crate::coordinator::Coordinator;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::{HostPort, Name, TopicSettings};

/// The most topics that one Metadata request creates. The rest stay unknown until the client asks again.
const AUTO_CREATED_MAX: usize = 100;
/// A client that is told of no leader asks again only a second later, and most elections are over much sooner.
const ELECTION_PATIENCE: Duration = Duration::from_secs(1);

const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (Broker { directory, coordinator, .. }, Visit { pass, address, .. }, version) = (broker, visit, call.version);
    match call.api {
        Api::Metadata => call.answer(|request| metadata(directory, pass, request, version, address)).await,
        Api::FindCoordinator => {
            call.answer(|request| find_coordinator(directory, coordinator, pass, request, version, address)).await
        }
        Api::DescribeCluster => call.handle(|request| describe_cluster(directory, pass, request, address)),
        Api::DescribeTopicPartitions => call.answer(|request| describe_page(directory, pass, address, request)).await,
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

async fn metadata(
    directory: &Directory,
    pass: &Pass,
    request: MetadataRequest,
    version: i16,
    address: &HostPort,
) -> MetadataResponse {
    let is_visible = |name: &str| pass.allows(Operation::Describe, Resource::Topic(name));
    let wanted = request.topics.as_deref().filter(|wanted| version > 0 || !wanted.is_empty()).map(distinct);
    // Hidden names are not even looked for, so the time that an answer takes tells nothing of them.
    let mut sought = wanted.clone().unwrap_or_default();
    sought.retain(|&key| !matches!(key, TopicKey::Name(name) if !is_visible(name)));
    let absences = match wanted {
        Some(_) => seek(directory, pass, &sought, request.allow_auto_topic_creation).await,
        None => Absences { certain: directory.metadata().catch_up().await, ..Default::default() },
    };
    await_leaders(directory, &sought, address).await;
    let (listing, chart) = (directory.listing(), Chart::new(directory, address));
    let mut topics: Vec<_> = match wanted {
        Some(keys) => keys.into_iter().map(|key| describe_wanted(&listing, &chart, pass, &absences, key)).collect(),
        None => {
            let visible = listing.catalog.topics.values().filter(|topic| is_visible(topic.name.as_str()));
            visible.map(|topic| describe(&chart, topic)).collect()
        }
    };
    if request.include_topic_authorized_operations {
        for topic in topics.iter_mut().filter(|topic| topic.error == ErrorCode::NONE) {
            topic.authorized_operations = pass.operations(Resource::Topic(topic.name.as_deref().unwrap_or_default()));
        }
    }
    MetadataResponse {
        brokers: chart.brokers(),
        cluster_id: Some(chart.cluster_id()),
        controller_id: chart.controller(),
        topics,
        cluster_authorized_operations: cluster_operations(pass, request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

fn describe_cluster(
    directory: &Directory,
    pass: &Pass,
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
        cluster_authorized_operations: cluster_operations(pass, request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

fn cluster_operations(pass: &Pass, asked: bool) -> i32 {
    match asked {
        true if pass.allows(Operation::Describe, Resource::Cluster) => pass.operations(Resource::Cluster),
        true => 0,
        false => OPERATIONS_NOT_ASKED,
    }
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
async fn seek(directory: &Directory, pass: &Pass, keys: &[TopicKey<'_>], create: bool) -> Absences {
    let listing = directory.listing();
    if keys.iter().all(|&key| listing.topic(key).is_ok()) || !directory.metadata().catch_up().await {
        return Absences::default();
    }
    let not_created = if create { create_missing(directory, pass, keys).await } else { HashMap::new() };
    Absences { certain: true, not_created }
}

/// Says why, for each topic that it failed to create.
async fn create_missing(directory: &Directory, pass: &Pass, keys: &[TopicKey<'_>]) -> HashMap<Name, ErrorCode> {
    let listing = directory.listing();
    let creatable = |key: &TopicKey| match key {
        TopicKey::Name(name) if listing.topic(*key).is_err() => {
            name.parse::<Name>().ok().filter(|name| !name.is_internal())
        }
        _ => None,
    };
    let may_create = |name: &Name| require_for_topic(pass, Operation::Create, name.as_str()).is_ok();
    let (mut missing, denied): (Vec<Name>, Vec<Name>) = keys.iter().filter_map(creatable).partition(may_create);
    let denied = denied.into_iter().map(|name| (name, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    missing.truncate(AUTO_CREATED_MAX);
    if missing.is_empty() {
        return denied.collect();
    }
    let plan = |catalog: &Catalog, name: &Name| Ok((catalog.create_topic(name.clone(), TopicSettings::default())?, ()));
    let outcomes = directory.change(&missing, false, plan).await;
    let code = |refusal: Refusal| match refusal.code {
        ErrorCode::REQUEST_TIMED_OUT => ErrorCode::LEADER_NOT_AVAILABLE,
        code => code,
    };
    let failed = missing.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, code(outcome.err()?))));
    failed.chain(denied).collect()
}

fn describe_wanted(listing: &Listing, chart: &Chart, pass: &Pass, absences: &Absences, key: TopicKey) -> TopicMetadata {
    let found = listing.topic(key);
    let (name, refused) = match key {
        TopicKey::Name(name) => (Some(name), TopicMetadata { name: Some(name.to_owned()), ..Default::default() }),
        TopicKey::Id(id) => {
            (found.as_ref().ok().map(|topic| topic.name.as_str()), TopicMetadata { id, ..Default::default() })
        }
    };
    if name.is_some_and(|name| !pass.allows(Operation::Describe, Resource::Topic(name))) {
        return TopicMetadata { error: ErrorCode::TOPIC_AUTHORIZATION_FAILED, ..refused };
    }
    let unknown = match found {
        Ok(topic) => return describe(chart, topic),
        Err(unknown) if absences.certain => unknown.code,
        Err(_) => ErrorCode::LEADER_NOT_AVAILABLE,
    };
    let error = match name.map(str::parse::<Name>) {
        Some(Ok(name)) => absences.not_created.get(&name).copied().unwrap_or(unknown),
        Some(Err(_)) => ErrorCode::INVALID_TOPIC_EXCEPTION,
        None => unknown,
    };
    TopicMetadata { error, ..refused }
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

async fn find_coordinator(
    directory: &Directory,
    coordinator: &Coordinator,
    pass: &Pass,
    request: FindCoordinatorRequest,
    version: i16,
    address: &HostPort,
) -> FindCoordinatorResponse {
    let admit = |key: &str| match request.key_type {
        GROUP_KEY => require(pass, Operation::Describe, Resource::Group(key)),
        TRANSACTION_KEY => require(pass, Operation::Describe, Resource::TransactionalId(key)),
        other => Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("key type {other} is not supported"))),
    };
    // Version 4 moved the question and the answer into lists. The codec writes only the form that the version has.
    let keys = if version < 4 { vec![request.key] } else { request.keys };
    let (mut node, mut coordinators) = (None, Vec::new());
    for key in keys {
        let found = match (admit(&key), &node) {
            (Err(refusal), _) => Err(refusal),
            (Ok(()), Some(known)) => Result::clone(known),
            (Ok(()), None) => node.insert(coordinating(directory, coordinator, address).await).clone(),
        };
        coordinators.push(match found {
            Ok(BrokerMetadata { node_id, host, port, .. }) => {
                FoundCoordinator { key, node_id, host, port, ..Default::default() }
            }
            Err(Refusal { code, message }) => {
                FoundCoordinator { key, error: code, error_message: Some(message), ..Default::default() }
            }
        });
    }
    let FoundCoordinator { node_id, host, port, error, error_message, .. } =
        coordinators.first().cloned().unwrap_or_default();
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
