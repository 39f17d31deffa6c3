//! What a client with some rights on some topics can see and do.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::configs::{SET, editing, stated};
use super::partitions::{PIPELINE, growing, paging};
use crate::access::{acl, guarded_node, sign_in};
use crate::protocol::connection::*;
use crate::protocol::topics::{asking_for, create};

// As ACLs number resources and operations.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;
const DESCRIBE_CONFIGS: i8 = 10;
const ALTER_CONFIGS: i8 = 11;

#[test]
fn a_client_learns_only_of_the_topics_and_groups_that_it_may_describe() {
    let (node, mut admin) = guarded_node();
    let hidden = admin.create("hidden", 1);
    admin.grant(&[acl("ann", DESCRIBE, TOPIC, "t"), acl("ann", DESCRIBE, GROUP, "hers")]);
    let mut ann = sign_in(&node, "ann");

    let all = MetadataRequest::default().with_topics(None).with_include_topic_authorized_operations(true);
    let all = ann.call(10, &all.with_include_cluster_authorized_operations(true));
    let listed = all.topics.into_iter().map(|it| (it.name.unwrap(), it.topic_authorized_operations));
    assert_eq!((Vec::from_iter(listed), all.cluster_authorized_operations), (vec![(name("t"), 1 << DESCRIBE)], 0));
    let paged = ann.call(0, &paging(&[])).topics.into_iter().map(|it| it.name.unwrap());
    assert_eq!(Vec::from_iter(paged), [name("t")]);

    for (topic, code) in [("t", 0), ("hidden", 29), ("missing", 29)] {
        assert_eq!(ann.call(12, &asking_for(&[topic])).topics[0].error_code, code);
        assert_eq!(ann.call(0, &paging(&[topic])).topics[0].error_code, code);
        assert_eq!(ann.offset_at(10, topic, -1).err().unwrap_or(0), code);
        assert_eq!(ann.epoch_end(4, topic, -1, 0).err().unwrap_or(0), code);
    }
    let by_id = MetadataRequestTopic::default().with_topic_id(hidden).with_name(None);
    let by_id = ann.call(12, &MetadataRequest::default().with_topics(Some(vec![by_id]))).topics.remove(0);
    assert_eq!((by_id.error_code, by_id.name), (29, None));
    let by_id = DeleteTopicState::default().with_topic_id(hidden).with_name(None);
    let by_id = ann.call(6, &DeleteTopicsRequest::default().with_topics(vec![by_id])).responses.remove(0);
    assert_eq!((by_id.error_code, by_id.name), (29, None));

    let groups = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("his"), text("hers")]);
    let found = ann.call(4, &groups).coordinators.into_iter().map(|it| (it.error_code, it.node_id.0));
    assert_eq!(Vec::from_iter(found), [(30, -1), (0, 1)]);
}

#[test]
fn each_change_needs_its_own_right() {
    let (node, mut admin) = guarded_node();
    let mut ann = sign_in(&node, "ann");
    let mut grant = |operation, topic: &str| admin.grant(&[acl("ann", operation, TOPIC, topic)]);
    let (alter, grow) = (editing(TOPIC, "ann.a", &[(SET, "retention.ms", "-1")]), growing("ann.a", 2, &[]));
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("ann.a")]);

    grant(DESCRIBE, "ann.");
    assert_eq!(ann.call(12, &asking_for(&["ann.a"])).topics[0].error_code, 29);
    grant(CREATE, "ann.");
    assert_eq!(ann.call(12, &asking_for(&["ann.a"])).topics[0].error_code, 0);
    let created = create(&mut ann, vec![new_topic("ann.b", 1), new_topic("t", 1)]);
    let codes = created.iter().map(|it| (it.error_code, it.topic_config_error_code, it.num_partitions));
    assert_eq!(Vec::from_iter(codes), [(0, 29, -1), (29, 0, -1)]);

    assert_eq!(stated(&mut ann, "ann.a"), Err(29));
    grant(DESCRIBE_CONFIGS, "ann.");
    assert_eq!(stated(&mut ann, "ann.a"), Ok(vec![]));
    assert_eq!(ann.call(1, &alter).responses[0].error_code, 29);
    grant(ALTER_CONFIGS, "ann.");
    assert_eq!(ann.call(1, &alter).responses[0].error_code, 0);
    assert_eq!(ann.call(3, &grow).results[0].error_code, 29);
    grant(ALTER, "ann.");
    assert_eq!(ann.call(3, &grow).results[0].error_code, 0);
    assert_eq!(ann.call(5, &delete).responses[0].error_code, 29);
    grant(DELETE, "ann.");
    assert_eq!(ann.call(5, &delete).responses[0].error_code, 0);

    node.apply(PIPELINE).success();
    for (topic, code) in [("texts", 29), ("vectors", 29), ("index.dlq", 0)] {
        grant(ALTER, topic);
        assert_eq!(ann.call(3, &growing("texts", 4, &[])).results[0].error_code, code, "with {topic}");
    }
    grant(DELETE, "texts");
    let in_use = ann.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("texts")])).responses.remove(0);
    // It names nothing that she may not see.
    let advice = "a pipeline, a table or an index uses this topic; an admin must delete that first";
    assert_eq!((in_use.error_code, in_use.error_message.as_deref()), (44, Some(advice)));
}
