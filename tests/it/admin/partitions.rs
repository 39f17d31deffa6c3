//! Adding partitions, paging through them, and asking after their leaders and replicas.

use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use crate::protocol::batches::batch;
use crate::protocol::connection::*;
use crate::support::{Message, Node};

pub const PIPELINE: &str = r#"
    topics.texts.partitions = 2
    models.embedder.source = "sentence-transformers/all-MiniLM-L6-v2"
    pipelines.index = { input = "texts", output = "vectors", model = "embedder", format = "text", start = "latest" }
"#;

pub fn growing(topic: &str, count: i32, assigned: &[i32]) -> CreatePartitionsRequest {
    let on = |&node: &i32| CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(node)]);
    let assignments = (!assigned.is_empty()).then(|| assigned.iter().map(on).collect());
    let topic = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count).with_assignments(assignments);
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

pub fn paging(topics: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = topics.iter().map(|topic| TopicRequest::default().with_name(name(topic)));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

pub fn electing(topic: &str, partitions: &[i32]) -> ElectLeadersRequest {
    let topic = TopicPartitions::default().with_topic(name(topic)).with_partitions(partitions.into());
    ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]))
}

#[test]
fn a_topic_grows_in_every_version_and_its_new_partitions_take_records_at_once() {
    let (node, mut connection) = node_with_topic(1);
    connection.produce("t", 0, batch(&["kept"])).unwrap();
    for (version, new) in connection.versions::<CreatePartitionsRequest>().zip(1..) {
        let request = growing("t", new + 1, if version % 2 == 0 { &[] } else { &[1] });
        assert_eq!(connection.call(version, &request.clone().with_validate_only(true)).results[0].error_code, 0);
        assert_eq!(connection.produce("t", new, batch(&["early"])), Err(3));
        assert_eq!(connection.call(version, &request).results[0].error_code, 0);
        assert_eq!(connection.produce("t", new, batch(&["new"])), Ok(0));
    }
    for (request, code, reason) in [
        (growing("t", 5, &[]), 37, "has 5 partitions"),
        (growing("t", -1, &[]), 37, "-1 is not more"),
        (growing("t", i32::MAX, &[]), 37, "1 to 4096"),
        (growing("t", 7, &[1]), 39, "each of the 2"),
        (growing("t", 6, &[2]), 39, "node 1"),
        (growing("missing", 2, &[]), 3, "no such topic"),
    ] {
        let refused = connection.call(3, &request).results.remove(0);
        assert!(refused.error_code == code && refused.error_message.as_ref().unwrap().contains(reason), "{refused:?}");
    }
    assert_eq!(Vec::from_iter(node.connect().records("t").iter().map(|record| record.partition)), [0, 1, 2, 3, 4]);
}

#[test]
fn a_pipelines_outputs_grow_with_its_input_and_the_new_partitions_are_answered() {
    let mut node = Node::with_manifest(PIPELINE);
    let mut connection = Connection::open(&node);
    let refused = connection.call(3, &growing("vectors", 4, &[])).results.remove(0);
    assert!(refused.error_code == 37 && refused.error_message.unwrap().contains("must divide the 2"));

    assert_eq!(connection.call(3, &growing("texts", 3, &[])).results[0].error_code, 0);
    let mut records = node.connect();
    assert_eq!(["texts", "vectors", "index.dlq"].map(|topic| records.bounds(topic).len()), [3; 3]);
    records.produce("texts", 2, &[Message::new("a bicycle")]);
    let answer = records.await_records("vectors", 1).remove(0);
    assert_eq!((answer.partition, answer.json()["input"].as_str()), (2, Some("a bicycle")));

    // Its manifest still gives the old count.
    node.restart();
    assert_eq!(["texts", "vectors"].map(|topic| node.connect().bounds(topic).len()), [3; 2]);
}

#[test]
fn pages_of_any_size_hold_each_partition_once() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let id = connection.create("a", 3);
    connection.create("c", 2);
    for size in 1..=6 {
        let mut request = paging(&["c", "b", "a", "c", "d d"]).with_response_partition_limit(size);
        let (mut partitions, mut errors) = (Vec::new(), Vec::new());
        loop {
            let page = connection.call(0, &request);
            assert!(page.topics.iter().map(|topic| topic.partitions.len() as i32).sum::<i32>() <= size);
            for topic in page.topics {
                let name = topic.name.unwrap().to_string();
                assert!(topic.partitions.iter().all(|it| it.leader_id == BrokerId(1) && it.isr_nodes == [BrokerId(1)]));
                assert_eq!(topic.topic_id == id, name == "a");
                partitions.extend(topic.partitions.iter().map(|it| format!("{name}{}", it.partition_index)));
                errors.extend((topic.error_code != 0).then_some(topic.error_code));
            }
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index);
            request.cursor = Some(cursor);
        }
        assert_eq!((partitions.join(" ").as_str(), errors), ("a0 a1 a2 c0 c1", vec![3, 17]), "pages of {size}");
    }
    let all = connection.call(0, &paging(&[])).topics.into_iter().filter(|topic| !topic.is_internal);
    assert_eq!(Vec::from_iter(all.map(|topic| topic.name.unwrap())), [name("a"), name("c")]);
}

#[test]
fn a_node_that_is_alone_needs_no_election_and_moves_nothing() {
    let (_node, mut connection) = node_with_topic(2);
    for version in connection.versions::<ElectLeadersRequest>() {
        let elected = connection.call(version, &electing("t", &[0, 1, 2])).replica_election_results.remove(0);
        let codes = elected.partition_result.iter().map(|it| (it.partition_id, it.error_code));
        assert_eq!(Vec::from_iter(codes), [(0, 84), (1, 84), (2, 3)]);
        let all = connection.call(version, &ElectLeadersRequest::default().with_topic_partitions(None));
        assert!(all.replica_election_results.iter().all(|result| result.topic != name("t")), "{all:?}");
    }
    let moves = connection.call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!((moves.error_code, moves.topics), (0, vec![]));
}
