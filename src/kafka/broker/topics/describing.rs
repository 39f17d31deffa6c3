//! DescribeConfigs and ListConfigResources. Topics and brokers have configs; a broker's only report what is so.

use std::collections::HashSet;

use super::configs::{Configs, SOURCE_DEFAULT};
use super::find;
use super::table::{CONFIGS, Kind, Meaning};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::MetadataError;
use crate::cluster::catalog::Catalog;
use crate::kafka::broker::chart::Chart;
use crate::kafka::broker::directory::{Directory, broker_id};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::messages::*;
use crate::kafka::wire::{ErrorCode, MAX_FRAME_BYTES};
use crate::manifest::{HostPort, TopicSettings};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

const SOURCE_STATIC: i8 = 4;

/// What has configs.
pub enum Subject {
    Topic,
    Broker,
}

/// What a request names, if the client may do `operation` to it.
pub fn subject(pass: &Pass, operation: Operation, resource_type: i8, name: &str) -> Result<Subject, Refusal> {
    match resource_type {
        TOPIC => require(pass, operation, Resource::Topic(name)).map(|()| Subject::Topic),
        BROKER => require(pass, operation, Resource::Cluster).map(|()| Subject::Broker),
        other => {
            require(pass, operation, if other == GROUP { Resource::Group(name) } else { Resource::Cluster })?;
            let message = format!("only topics and brokers have configs, not resources of type {other}");
            Err(Refusal::new(ErrorCode::INVALID_REQUEST, message))
        }
    }
}

pub async fn describe(
    directory: &Directory,
    pass: &Pass,
    address: &HostPort,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // So that a change made through another node reads back from this one.
    let current = directory.metadata().catch_up().await;
    let (catalog, brokers) = (directory.metadata().catalog(), Chart::new(directory, address).brokers());
    let look_up = |wanted: &WantedConfigs| -> Result<_, Refusal> {
        let mut configs = match subject(pass, Operation::DescribeConfigs, wanted.resource_type, &wanted.name)? {
            Subject::Topic => of_topic(&catalog, current, &wanted.name)?,
            Subject::Broker => of_broker(&brokers, &wanted.name)?,
        };
        if let Some(keys) = wanted.keys.as_ref().filter(|keys| !keys.is_empty()) {
            configs.retain(|config| keys.contains(&config.name));
        }
        for config in &mut configs {
            config.documentation.take_if(|_| !request.include_documentation);
            if !request.include_synonyms {
                config.synonyms = Vec::new();
            }
        }
        Ok(configs)
    };
    // Each once, or repeating a name would multiply its configs in the response.
    let mut seen = HashSet::new();
    let distinct = request.resources.iter().filter(|wanted| seen.insert((wanted.resource_type, &wanted.name)));
    let resources = distinct.map(|wanted| {
        let (resource_type, name) = (wanted.resource_type, wanted.name.clone());
        let (configs, error, error_message) = Refusal::spread(look_up(wanted));
        DescribedConfigs { error, error_message, resource_type, name, configs }
    });
    DescribeConfigsResponse { resources: resources.collect(), ..Default::default() }
}

fn of_topic(catalog: &Catalog, current: bool, name: &str) -> Result<Vec<DescribedConfig>, Refusal> {
    let topic =
        find(catalog, name).map_err(|unknown| if current { unknown } else { MetadataError::NoMajority.into() })?;
    let configs = Configs::of(&topic.settings, catalog.default_settings(topic));
    Ok(configs.describe().map(|config| DescribedConfig { read_only: topic.name.is_internal(), ..config }).collect())
}

fn of_broker(brokers: &[BrokerMetadata], name: &str) -> Result<Vec<DescribedConfig>, Refusal> {
    // No name asks for what has been altered for all brokers at once.
    if name.is_empty() {
        return Ok(Vec::new());
    }
    let unknown = || Refusal::new(ErrorCode::INVALID_REQUEST, format!("no broker {name:?} is up"));
    let BrokerMetadata { host, port, .. } =
        brokers.iter().find(|broker| broker.node_id.to_string() == name).ok_or_else(unknown)?;
    let (address, defaults) = (HostPort { host: host.clone(), port: *port as u16 }, TopicSettings::default());
    let own = [
        ("advertised.listeners", Kind::List, format!("CLIENT://{address}"), SOURCE_STATIC),
        ("broker.id", Kind::Int, name.to_owned(), SOURCE_STATIC),
        ("node.id", Kind::Int, name.to_owned(), SOURCE_STATIC),
        ("auto.create.topics.enable", Kind::Boolean, true.to_string(), SOURCE_DEFAULT),
        ("default.replication.factor", Kind::Int, defaults.replication.to_string(), SOURCE_DEFAULT),
        ("delete.topic.enable", Kind::Boolean, true.to_string(), SOURCE_DEFAULT),
        ("num.partitions", Kind::Int, defaults.partitions.to_string(), SOURCE_DEFAULT),
        ("socket.request.max.bytes", Kind::Int, MAX_FRAME_BYTES.to_string(), SOURCE_DEFAULT),
    ];
    let for_topics = CONFIGS.iter().filter_map(|config| match config.meaning {
        Meaning::Setting { broker_name, read, .. } => Some((broker_name, config.kind, read(&defaults), SOURCE_DEFAULT)),
        Meaning::Inert { .. } => None,
    });
    let describe = |(name, kind, value, source): (&str, Kind, String, i8)| DescribedConfig {
        name: name.to_owned(),
        value: Some(value.clone()),
        read_only: true,
        source,
        synonyms: vec![ConfigSynonym { name: name.to_owned(), value: Some(value), source }],
        value_type: kind as i8,
        ..Default::default()
    };
    Ok(own.into_iter().chain(for_topics).map(describe).collect())
}

pub async fn list(
    directory: &Directory,
    pass: &Pass,
    ListConfigResourcesRequest { resource_types: wanted }: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let refused = |error| ListConfigResourcesResponse { error, ..Default::default() };
    if let Err(refusal) = require(pass, Operation::DescribeConfigs, Resource::Cluster) {
        return refused(refusal.code);
    }
    if !wanted.iter().all(|&kind| matches!(kind, TOPIC | BROKER | BROKER_LOGGER | CLIENT_METRICS | GROUP)) {
        return refused(ErrorCode::UNSUPPORTED_VERSION);
    }
    directory.metadata().catch_up().await;
    let catalog = directory.metadata().catalog();
    let is_wanted = |kind| wanted.is_empty() || wanted.contains(&kind);
    let mut resources = Vec::new();
    if is_wanted(BROKER) {
        let ids = catalog.nodes.keys().map(|&node| broker_id(node).to_string());
        resources.extend(ids.map(|name| ListedConfigResource { name, resource_type: BROKER }));
    }
    if is_wanted(TOPIC) {
        let names = catalog.topics.keys().map(ToString::to_string);
        let visible = names.filter(|name| pass.allows(Operation::Describe, Resource::Topic(name)));
        resources.extend(visible.map(|name| ListedConfigResource { name, resource_type: TOPIC }));
    }
    ListConfigResourcesResponse { resources, ..Default::default() }
}
