//! The rights on topics and groups inside a transaction, and the right to delete records.

use kafka_protocol::messages::describe_producers_request::TopicRequest;

use super::*;
use crate::protocol::batches::batch;
use crate::protocol::connection::{BY_NAME, name, produced};
use crate::transactions::{Producer, added, deleting_records, staged};

const DELETE: i8 = 6;

#[test]
fn the_right_to_a_transactional_id_gives_none_to_topics_or_groups() {
    let (node, mut admin) = guarded_node();
    admin.create("hidden", 1);
    assert_eq!(Producer::unstarted(&node.kafka(), "his").init_on(&mut admin), 0);
    let (mut ann, mut producer) = (sign_in(&node, "ann"), Producer::unstarted(&node.kafka(), "hers"));
    let mut grant = |operation, kind, name: &str| admin.grant(&[acl("ann", operation, kind, name)]);

    assert_eq!(producer.init_on(&mut ann), 53);
    grant(WRITE, TRANSACTIONAL_ID, "hers");
    assert_eq!(producer.init_on(&mut ann), 0);
    let find = FindCoordinatorRequest::default().with_key_type(1);
    let found = ann.call(4, &find.with_coordinator_keys(vec![text("his"), text("hers")])).coordinators;
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.error_code)), [53, 0]);
    let listed = ann.call(0, &ListTransactionsRequest::default()).transaction_states;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.transactional_id.as_str())), ["hers"]);

    assert_eq!(added(&ann.call(3, &producer.adding(&[("t", 0)]))), [29]);
    grant(WRITE, TOPIC, "t");
    assert_eq!(added(&ann.call(3, &producer.adding(&[("t", 0), ("hidden", 0), ("missing", 0)]))), [55, 29, 29]);
    assert_eq!(added(&ann.call(3, &producer.adding(&[("t", 0)]))), [0]);
    assert_eq!(produced(ann.call(BY_NAME, &producer.producing("t", 0, &["a"]))), Ok(0));

    let staging = producer.staging("g", "t", 1);
    assert_eq!([ann.call(3, &producer.adding_offsets("g")).error_code, staged(&ann.call(3, &staging))], [30, 30]);
    grant(READ, GROUP, "g");
    assert_eq!([ann.call(3, &producer.adding_offsets("g")).error_code, staged(&ann.call(3, &staging))], [0, 29]);
    let topic = TopicRequest::default().with_name(name("t")).with_partition_indexes(vec![0]);
    let producers = DescribeProducersRequest::default().with_topics(vec![topic]);
    assert_eq!(ann.call(0, &producers).topics[0].partitions[0].error_code, 29);
    grant(READ, TOPIC, "t");
    assert_eq!(staged(&ann.call(3, &staging)), 0);
    assert_eq!(ann.call(0, &producers).topics[0].partitions[0].active_producers.len(), 1);

    // That another has added a partition gives her no right to it.
    assert_eq!(added(&admin.call(3, &producer.adding(&[("hidden", 0)]))), [0]);
    assert_eq!(produced(ann.call(BY_NAME, &producer.producing("hidden", 0, &["a"]))), Err(29));
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(vec![text("hers").into()]);
    let topics = ann.call(0, &describe).transaction_states.remove(0).topics;
    assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.topic)), [name("t")]);
    assert_eq!(ann.call(3, &producer.ending(true)).error_code, 0);
}

#[test]
fn deleting_records_takes_the_right_to_delete_that_topic() {
    let (node, mut admin) = guarded_node();
    admin.produce("t", 0, batch(&["a", "b"])).unwrap();
    let mut ann = sign_in(&node, "ann");
    let mut delete = |topic| ann.call(2, &deleting_records(topic, 1)).topics[0].partitions[0].error_code;
    admin.grant(&[READ, WRITE, ALTER].map(|operation| acl("ann", operation, TOPIC, "*")));
    admin.grant(&[acl("ann", DELETE, TOPIC, "missing")]);
    assert_eq!((["t", "missing"].map(&mut delete), admin.offset_at(7, "t", -2)), ([29, 3], Ok((0, -1))));
    admin.grant(&[acl("ann", DELETE, TOPIC, "t")]);
    assert_eq!((delete("t"), admin.offset_at(7, "t", -2)), (0, Ok((1, -1))));
}
