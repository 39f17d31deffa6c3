//! Metadata, and making and deleting topics.

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::batches::{batch, filled};
use super::connection::*;
use crate::support::Node;

pub fn asking_for(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// The error code and the partition count of each topic.
fn describe(connection: &mut Connection, topics: &[&str], create: bool) -> Vec<(i16, usize)> {
    let response = connection.call(12, &asking_for(topics).with_allow_auto_topic_creation(create));
    response.topics.iter().map(|topic| (topic.error_code, topic.partitions.len())).collect()
}

pub fn configured(topic: &str, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    new_topic(topic, 1).with_configs(configs.iter().map(config).collect())
}

pub fn create(connection: &mut Connection, topics: Vec<CreatableTopic>) -> Vec<CreatableTopicResult> {
    connection.call(7, &CreateTopicsRequest::default().with_topics(topics)).topics
}

#[test]
fn metadata_describes_the_node_and_its_topics_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let id = connection.create("t", 2);
    for version in connection.versions::<MetadataRequest>() {
        let response = connection.call(version, &asking_for(&["t", "t"]));
        let [broker] = &response.brokers[..] else { panic!("{response:?}") };
        assert_eq!(format!("{}:{}", broker.host, broker.port), node.kafka());
        assert_eq!(response.cluster_id.is_some(), version >= 2);
        assert_eq!(response.controller_id, if version >= 1 { broker.node_id } else { BrokerId(-1) });
        let [topic] = &response.topics[..] else { panic!("{response:?}") };
        assert_eq!((topic.error_code, topic.topic_id), (0, if version >= 10 { id } else { Uuid::nil() }));
        let places = topic.partitions.iter().map(|it| (it.partition_index, it.leader_id, it.isr_nodes.clone()));
        assert_eq!(Vec::from_iter(places), [0, 1].map(|index| (index, broker.node_id, vec![broker.node_id])));

        let everything = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
        assert!(connection.call(version, &everything).topics.contains(topic), "version {version}");
    }
    assert_eq!(connection.call(1, &asking_for(&[])).topics, []);

    let by_id = [id, Uuid::max()].map(|id| MetadataRequestTopic::default().with_topic_id(id).with_name(None));
    let topics = connection.call(12, &MetadataRequest::default().with_topics(Some(by_id.into()))).topics;
    assert_eq!(
        Vec::from_iter(topics.into_iter().map(|it| (it.error_code, it.name))),
        [(0, Some(name("t"))), (100, None)]
    );
}

#[test]
fn an_advertised_address_replaces_the_one_that_was_reached() {
    let node = Node::options().flags(&["--advertise-kafka", "broker.invalid:19092"]).start();
    let mut connection = Connection::open(&node);
    let broker = connection.call(12, &asking_for(&[])).brokers.remove(0);
    let found = connection.call(2, &FindCoordinatorRequest::default().with_key(text("g")));
    assert_eq!([(broker.host, broker.port), (found.host, found.port)], [0; 2].map(|_| (text("broker.invalid"), 19092)));
}

#[test]
fn a_topic_is_auto_created_only_when_allowed_and_well_named() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    assert_eq!(describe(&mut connection, &["new"], false), [(3, 0)]);
    let described = describe(&mut connection, &["new", "../up", "", "fatwood.mine"], true);
    assert_eq!(described, [(0, 1), (17, 0), (17, 0), (3, 0)]);
    assert_eq!(connection.produce("new", 0, batch(&["at once"])), Ok(0));
}

#[test]
fn topics_are_created_and_deleted_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let deletions = connection.versions::<DeleteTopicsRequest>();
    let creations = connection.versions::<CreateTopicsRequest>();
    assert_eq!(creations.len(), deletions.len());
    for (creation, deletion) in creations.zip(deletions) {
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic("t", 2)]);
        let created = connection.call(creation, &request).topics.remove(0);
        assert_eq!((created.error_code, created.num_partitions), (0, if creation >= 5 { 2 } else { -1 }));
        assert_eq!(connection.call(creation, &request).topics[0].error_code, 36);
        assert_eq!(connection.produce("t", 1, batch(&["a topic made again starts clean"])), Ok(0));

        let (request, unknown) = match deletion {
            ..6 => (DeleteTopicsRequest::default().with_topic_names(vec![name("t")]), 3),
            _ => {
                let by_id = DeleteTopicState::default().with_name(None).with_topic_id(created.topic_id);
                (DeleteTopicsRequest::default().with_topics(vec![by_id]), 100)
            }
        };
        let deleted = connection.call(deletion, &request).responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (0, Some(name("t"))));
        assert_eq!(connection.call(deletion, &request).responses[0].error_code, unknown);
        assert_eq!(connection.produce("t", 1, batch(&["a"])), Err(3));
    }
}

#[test]
fn validate_only_checks_but_creates_nothing() {
    let (_node, mut connection) = node_with_topic(1);
    let request = CreateTopicsRequest::default().with_topics(vec![new_topic("dry", 3), new_topic("t", 1)]);
    let topics = connection.call(7, &request.with_validate_only(true)).topics;
    assert_eq!(Vec::from_iter(topics.iter().map(|it| (it.error_code, it.num_partitions))), [(0, 3), (36, -1)]);
    assert_eq!(describe(&mut connection, &["dry"], false), [(3, 0)]);
}

#[test]
fn each_refused_topic_says_why_and_the_good_one_is_made() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let placed = |topic, node| {
        let on = |index| {
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(vec![BrokerId(node)])
        };
        new_topic(topic, -1).with_assignments(vec![on(1), on(0)])
    };
    let (mut topics, expected): (Vec<_>, Vec<_>) = [
        (new_topic("a b", 1), (17, "\"a b\"")),
        (new_topic("__consumer_offsets", 1), (17, "reserved")),
        (new_topic("none", 0), (37, "not 0")),
        (new_topic("many", i32::MAX), (37, "not 2147483647")),
        (new_topic("copies", 1).with_replication_factor(6), (38, "not 6")),
        (placed("elsewhere", 2), (39, "node 1")),
        (configured("compost", &[("cleanup.policy", "compost")]), (40, "cleanup.policy")),
        (configured("other", &[("colour", "red")]), (40, "colour")),
        (configured("vague", &[("retention.ms", "soon")]), (40, "\"soon\"")),
    ]
    .into_iter()
    .unzip();
    topics.push(placed("good", 1));
    for (result, (code, reason)) in create(&mut connection, topics).iter().zip(expected) {
        assert!(result.error_code == code && result.error_message.as_ref().unwrap().contains(reason), "{result:?}");
    }
    assert_eq!(describe(&mut connection, &["good", "compost"], false), [(0, 2), (3, 0)]);
}

#[test]
fn a_config_still_takes_effect_after_a_crash() {
    let mut node = Node::start();
    create(&mut Connection::open(&node), vec![configured("t", &[("max.message.bytes", "2000")])]);
    node.kill();
    node.restart();
    let mut connection = Connection::open(&node);
    assert_eq!(connection.produce("t", 0, filled(2000)), Err(10));
    assert_eq!(connection.produce("t", 0, filled(1900)), Ok(0));
}

#[test]
fn a_topic_that_a_pipeline_uses_is_not_deleted() {
    let node = Node::with_manifest(
        r#"
        models.embedder.source = "sentence-transformers/all-MiniLM-L6-v2"
        pipelines.index = { input = "texts", output = "vectors", model = "embedder" }
        "#,
    );
    let mut connection = Connection::open(&node);
    let topics = ["texts", "vectors", "index.dlq"];
    let request = DeleteTopicsRequest::default().with_topic_names(topics.map(name).into());
    for refused in connection.call(5, &request).responses {
        assert_eq!(refused.error_code, 44);
        assert!(refused.error_message.unwrap().contains("used by pipeline \"index\""));
    }
    assert_eq!(describe(&mut connection, &topics, false), [(0, 1); 3]);
}
