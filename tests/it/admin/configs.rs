//! Describing and altering configs.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::{alter_configs_request as whole, incremental_alter_configs_request as incremental, *};

use crate::protocol::batches::{filled, timed};
use crate::protocol::connection::*;
use crate::protocol::topics::{configured, create};
use crate::support::{Node, PATIENCE, eventually};

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn wanting(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(keys)])
}

fn describe(connection: &mut Connection, kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsResult {
    connection.call(4, &wanting(kind, name, keys)).results.remove(0)
}

/// The configs that are said to be the topic's own, as sorted `name=value`, or the error code.
pub fn stated(connection: &mut Connection, topic: &str) -> Result<Vec<String>, i16> {
    let described = describe(connection, TOPIC, topic, &[]);
    let own = described.configs.iter().filter(|config| config.config_source == 1);
    let mut own = Vec::from_iter(own.map(|config| format!("{}={}", config.name, config.value.as_ref().unwrap())));
    own.sort();
    if described.error_code == 0 { Ok(own) } else { Err(described.error_code) }
}

pub fn editing(kind: i8, name: &str, edits: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    let edits = edits.iter().map(|&(operation, key, value)| {
        let edit = incremental::AlterableConfig::default().with_name(text(key)).with_config_operation(operation);
        edit.with_value((operation != DELETE).then(|| text(value)))
    });
    let resource = incremental::AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(edits.collect())])
}

fn replacing(topic: &str, configs: &[(&str, &str)]) -> AlterConfigsRequest {
    let configs = configs
        .iter()
        .map(|(key, value)| whole::AlterableConfig::default().with_name(text(key)).with_value(Some(text(value))));
    let resource = whole::AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
    AlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs.collect())])
}

#[test]
fn what_applications_state_reads_back_as_stated_after_a_crash() {
    let changelog = [
        ("cleanup.policy", "delete,compact"),
        ("compression.type", "lz4"),
        ("delete.retention.ms", "86400000"),
        ("message.timestamp.type", "CreateTime"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("min.compaction.lag.ms", "0"),
        ("min.insync.replicas", "2"),
        ("retention.ms", "9223372036854775807"),
        ("segment.bytes", "1073741824"),
        ("segment.ms", "600000"),
    ];
    let repartition = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("segment.bytes", "52428800")];
    let topics = [("changelog", &changelog[..]), ("repartition", &repartition), ("plain", &[])];
    let mut node = Node::start();
    let created = create(&mut Connection::open(&node), topics.map(|(name, configs)| configured(name, configs)).into());
    node.kill();
    node.restart();

    let mut connection = Connection::open(&node);
    for ((name, configs), created) in topics.into_iter().zip(created) {
        let expected = configs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(stated(&mut connection, name), Ok(expected));
        let told = created.configs.unwrap().into_iter().map(|it| (it.name, it.value, it.config_source));
        let read = describe(&mut connection, TOPIC, name, &[]).configs.into_iter();
        assert_eq!(Vec::from_iter(told), Vec::from_iter(read.map(|it| (it.name, it.value, it.config_source))));
    }
}

#[test]
fn topics_and_brokers_are_described_and_listed_in_every_version() {
    let node = Node::with_manifest("topics.t.retention = '1h'");
    let mut connection = Connection::open(&node);
    for version in connection.versions::<DescribeConfigsRequest>() {
        let request = wanting(TOPIC, "t", &["retention.ms", "flush.ms", "colour"]).with_include_synonyms(true);
        let described = connection.call(version, &request.with_include_documentation(version >= 3)).results.remove(0);
        let [retention, flush] = &described.configs[..] else { panic!("{described:?}") };
        let chain = retention.synonyms.iter().map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.source));
        assert_eq!(Vec::from_iter(chain), [("retention.ms", "3600000", 1), ("log.retention.ms", "604800000", 5)]);
        assert_eq!((retention.read_only, retention.config_type), (false, if version >= 3 { 5 } else { 0 }));
        assert_eq!(flush.documentation.as_ref().is_some_and(|it| it.contains("no effect")), version >= 3);

        let broker = connection.call(version, &wanting(BROKER, "1", &["advertised.listeners", "message.max.bytes"]));
        let values = broker.results[0].configs.iter().map(|it| (it.value.as_ref().unwrap().to_string(), it.read_only));
        assert_eq!(Vec::from_iter(values), [(format!("CLIENT://{}", node.kafka()), true), ("8388608".into(), true)]);
    }
    let codes = [(TOPIC, "missing"), (BROKER, "2"), (BROKER, ""), (32, "group")];
    assert_eq!(codes.map(|(kind, name)| describe(&mut connection, kind, name, &[]).error_code), [3, 42, 0, 42]);

    let mut list = |version, kinds: &[i8]| {
        let listed = connection.call(version, &ListConfigResourcesRequest::default().with_resource_types(kinds.into()));
        let resources = listed.config_resources.iter().map(|it| format!("{} {}", it.resource_type, it.resource_name));
        (listed.error_code, Vec::from_iter(resources.filter(|it| !it.contains("fatwood.") && !it.contains("__"))))
    };
    assert_eq!(list(1, &[]), (0, vec!["4 1".to_owned(), "2 t".to_owned()]));
    assert_eq!(list(1, &[BROKER]), (0, vec!["4 1".to_owned()]));
    assert_eq!([list(0, &[]), list(1, &[99])], [(0, vec![]), (35, vec![])]);
}

#[test]
fn configs_are_altered_in_every_version_and_take_effect() {
    let (_node, mut connection) = node_with_topic(1);
    for version in connection.versions::<IncrementalAlterConfigsRequest>() {
        let mut after = |edits: &[_], dry| {
            let response = connection.call(version, &editing(TOPIC, "t", edits).with_validate_only(dry));
            assert_eq!((response.responses[0].error_code, response.responses[0].resource_name.as_str()), (0, "t"));
            stated(&mut connection, "t").unwrap().join(" ")
        };
        let edits = [(SET, "flush.ms", "9"), (APPEND, "cleanup.policy", "compact")];
        assert_eq!(after(&edits, true), "");
        assert_eq!(after(&edits, false), "cleanup.policy=delete,compact flush.ms=9");
        assert_eq!(after(&[(SUBTRACT, "cleanup.policy", "delete")], false), "cleanup.policy=compact flush.ms=9");
        assert_eq!(after(&[(DELETE, "cleanup.policy", ""), (DELETE, "flush.ms", "")], false), "");
    }
    for version in connection.versions::<AlterConfigsRequest>() {
        for (config, produced) in [(("max.message.bytes", "2000"), Err(10)), (("retention.ms", "-1"), Ok(()))] {
            assert_eq!(connection.call(version, &replacing("t", &[config])).responses[0].error_code, 0);
            assert_eq!(stated(&mut connection, "t"), Ok(vec![format!("{}={}", config.0, config.1)]));
            assert_eq!(connection.produce("t", 0, filled(2000)).map(drop), produced);
        }
    }

    connection.create("old", 1);
    connection.call(1, &editing(TOPIC, "old", &[(SET, "retention.ms", "-1")]));
    connection.produce("old", 0, timed(&[(1, "from 1970")])).unwrap();
    assert_eq!(connection.offset_at(6, "old", -2), Ok((0, -1)));
    connection.call(1, &editing(TOPIC, "old", &[(SET, "retention.ms", "1000")]));
    eventually(PATIENCE, "the record to expire", || (connection.offset_at(6, "old", -2) == Ok((1, -1))).then_some(()));
}

#[test]
fn a_refused_change_names_its_cause_and_changes_nothing() {
    let (_node, mut connection) = node_with_topic(1);
    let long = "1,".repeat(200);
    let refusals = [
        ((SET, "retension.ms", "1"), (40, "did you mean \"retention.ms\"?")),
        ((SET, "retention.ms", "-2"), (40, "retention.ms: \"-2\"")),
        ((SET, "segment.bytes", "100"), (40, "from 1024 to")),
        ((SET, "message.timestamp.type", "LogAppendTime"), (40, "keep their producers' timestamps")),
        ((SET, "message.timestamp.after.max.ms", "1000"), (40, "not refused for their timestamps")),
        ((SET, "min.insync.replicas", "3"), (40, "a majority of 3")),
        ((SET, "remote.storage.enable", "true"), (40, "no tiered storage")),
        ((SET, "max.compaction.lag.ms", "4"), (40, "more than max.compaction.lag.ms")),
        ((SET, "leader.replication.throttled.replicas", long.as_str()), (40, "the limit is 256")),
        ((SUBTRACT, "cleanup.policy", "delete"), (40, "needs a policy")),
        ((APPEND, "retention.ms", "1"), (40, "not a list")),
        ((9, "retention.ms", "1"), (42, "no operation 9")),
    ];
    let bad_edits =
        refusals.map(|(edit, why)| (editing(TOPIC, "t", &[(SET, "min.compaction.lag.ms", "5"), edit]), why));
    let bad_subjects = [
        (editing(TOPIC, "missing", &[]), (3, "no such topic")),
        (editing(BROKER, "1", &[(SET, "log.retention.ms", "1")]), (42, "read-only")),
    ];
    for (request, (code, reason)) in bad_edits.into_iter().chain(bad_subjects) {
        let refused = connection.call(1, &request).responses.remove(0);
        assert!(refused.error_code == code && refused.error_message.as_ref().unwrap().contains(reason), "{refused:?}");
    }
    assert_eq!(stated(&mut connection, "t"), Ok(vec![]));

    let internal = "fatwood.events";
    eventually(PATIENCE, "the events' topic", || stated(&mut connection, internal).ok());
    assert!(describe(&mut connection, TOPIC, internal, &[]).configs.iter().all(|config| config.read_only));
    assert_eq!(connection.call(2, &replacing(internal, &[])).responses[0].error_code, 17);
}

#[test]
fn resetting_the_configs_of_a_pipelines_sinks_loses_no_results() {
    let node = Node::with_manifest(super::partitions::PIPELINE);
    let mut connection = Connection::open(&node);
    for topic in ["vectors", "index.dlq"] {
        assert_eq!(connection.call(2, &replacing(topic, &[("segment.ms", "60000")])).responses[0].error_code, 0);
        assert_eq!(describe(&mut connection, TOPIC, topic, &["retention.ms"]).configs[0].value, Some(text("-1")));
    }
    let refused = connection.call(2, &replacing("index.dlq", &[("max.message.bytes", "1000")])).responses.remove(0);
    assert!(refused.error_code == 40 && refused.error_message.unwrap().contains("dead letters must fit"));
}
