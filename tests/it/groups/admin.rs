//! Listing, describing and deleting groups and their offsets, in every version.

use bytes::Bytes;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use super::consumers::{assigned, joining};
use crate::protocol::connection::*;
use crate::protocol::groups::{codes, commit_request, join_request};
use crate::support::{Node, PATIENCE, eventually, models};

/// A classic consumer's subscription to `t`, and its assignment of partition 1.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");
const ASSIGNMENT: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x01\xff\xff\xff\xff");

pub fn ids(names: &[&str]) -> Vec<GroupId> {
    names.iter().map(|name| GroupId(text(name))).collect()
}

pub fn offset_delete(group: &str, topics: &[&str]) -> OffsetDeleteRequest {
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let topic = |it: &&str| OffsetDeleteRequestTopic::default().with_name(name(it)).with_partitions(partitions.clone());
    OffsetDeleteRequest::default().with_group_id(GroupId(text(group))).with_topics(topics.iter().map(topic).collect())
}

/// Gives the node a stable group in each protocol, and `loner`, which has only offsets.
fn furnish(connection: &mut Connection) {
    for group in ["classic", "consumer", "loner"] {
        assert_eq!(codes(connection.call(9, &commit_request(group, &[(0, 5), (1, 6)]))), [0, 0]);
    }
    assert_eq!(assigned(&connection.call(1, &joining("consumer", "a"))), [0, 1]);
    let mut join = join_request(&GroupId(text("classic"))).with_group_instance_id(Some(text("static")));
    join.protocols[0].metadata = SUBSCRIPTION;
    let member = connection.call(5, &join).member_id;
    let given = SyncGroupRequestAssignment::default().with_member_id(member.clone()).with_assignment(ASSIGNMENT);
    let sync = SyncGroupRequest::default().with_group_id(join.group_id).with_member_id(member).with_generation_id(1);
    assert_eq!(connection.call(3, &sync.with_assignments(vec![given])).error_code, 0);
}

fn list(connection: &mut Connection, version: i16, states: &[&str], types: &[&str]) -> Vec<String> {
    let [states, types] = [states, types].map(|names| Vec::from_iter(names.iter().map(|name| text(name))));
    let listed =
        connection.call(version, &ListGroupsRequest::default().with_states_filter(states).with_types_filter(types));
    assert_eq!(listed.error_code, 0);
    let rows = listed.groups.iter().map(|it| [&it.group_id.0, &it.protocol_type, &it.group_state, &it.group_type]);
    let mut rows = Vec::from_iter(rows.map(|row| row.map(|cell| cell.as_str()).join(":")));
    rows.sort();
    rows
}

#[test]
fn groups_are_listed_and_described_in_every_version() {
    let (node, mut connection) = node_with_topic(2);
    assert_eq!(list(&mut connection, 5, &[], &[]), [""; 0]);
    furnish(&mut connection);
    for version in connection.versions::<ListGroupsRequest>() {
        let expected = match version {
            ..4 => ["classic:consumer::", "consumer:consumer::", "loner:::"],
            4 => ["classic:consumer:Stable:", "consumer:consumer:Stable:", "loner::Empty:"],
            _ => ["classic:consumer:Stable:classic", "consumer:consumer:Stable:consumer", "loner::Empty:classic"],
        };
        assert_eq!(list(&mut connection, version, &[], &[]), expected);
    }
    assert_eq!(list(&mut connection, 4, &["EMPTY", "Dead"], &[]), ["loner::Empty:"]);
    assert_eq!(list(&mut connection, 5, &["Stable"], &["Classic"]), ["classic:consumer:Stable:classic"]);

    let asked = ids(&["classic", "loner", "consumer", "unknown", "classic"]);
    for version in connection.versions::<DescribeGroupsRequest>() {
        let groups = connection.call(version, &DescribeGroupsRequest::default().with_groups(asked.clone())).groups;
        let absent = (if version < 6 { 0 } else { 69 }, "Dead");
        let states = Vec::from_iter(groups.iter().map(|it| (it.error_code, it.group_state.as_str())));
        assert_eq!(states, [(0, "Stable"), (0, "Empty"), absent, absent]);
        let [member] = &groups[0].members[..] else { panic!("{groups:?}") };
        assert_eq!((groups[0].protocol_data.as_str(), member.client_host.as_str()), ("range", "/127.0.0.1"));
        assert_eq!((&member.member_metadata, &member.member_assignment), (&SUBSCRIPTION, &ASSIGNMENT));
        assert_eq!(member.group_instance_id.as_deref(), (version >= 4).then_some("static"));
    }
    let groups = connection.call(1, &ConsumerGroupDescribeRequest::default().with_group_ids(asked)).groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.error_code)), [69, 69, 0, 69]);
    let member = r#""instance_id":"static","assignment":{"t":[1]}"#;
    eventually(PATIENCE, "the classic member's assignment", || {
        node.get("/api/groups").1.contains(member).then_some(())
    });
}

#[test]
fn only_what_no_member_uses_is_deleted_and_it_stays_deleted() {
    let (mut node, mut connection) = node_with_topic(2);
    connection.create("u", 1);
    furnish(&mut connection);
    for (group, expected) in [("classic", [86, 0, 3]), ("consumer", [86, 0, 3]), ("loner", [0, 0, 3])] {
        let deleted = connection.call(0, &offset_delete(group, &["t", "u", "missing"]));
        assert_eq!(Vec::from_iter(deleted.topics.iter().map(|it| it.partitions[0].error_code)), expected);
    }
    assert_eq!(connection.call(0, &offset_delete("unknown", &["t"])).error_code, 69);
    for version in connection.versions::<DeleteGroupsRequest>() {
        assert_eq!(codes(connection.call(9, &commit_request("doomed", &[(0, 1)]))), [0]);
        let request =
            DeleteGroupsRequest::default().with_groups_names(ids(&["classic", "consumer", "doomed", "unknown"]));
        let results = connection.call(version, &request).results;
        assert_eq!(Vec::from_iter(results.iter().map(|it| it.error_code)), [68, 68, 0, 69]);
    }

    node.kill();
    node.restart();
    let mut connection = Connection::open(&node);
    let both = OffsetFetchRequestTopics::default().with_name(name("t")).with_partition_indexes(vec![0, 1]);
    let asked = |id| OffsetFetchRequestGroup::default().with_group_id(id).with_topics(Some(vec![both.clone()]));
    let groups = ids(&["classic", "loner", "doomed", "loner"]).into_iter().map(asked).collect();
    let fetch = OffsetFetchRequest::default().with_groups(groups);
    for version in 8..=*connection.versions::<OffsetFetchRequest>().end() {
        let fetched = connection.call(version, &fetch).groups.into_iter().map(|group| {
            let offsets = group.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.committed_offset);
            (group.error_code, Vec::from_iter(offsets))
        });
        assert_eq!(Vec::from_iter(fetched), [(0, vec![5, 6]), (0, vec![-1, 6]), (0, vec![-1, -1]), (42, vec![])]);
    }
}

#[test]
fn a_pipelines_group_is_listed_and_described_and_cannot_be_deleted() {
    let node = Node::with_manifest(&format!(
        r#"
        models.sentiment.source = "{}"
        pipelines.mood = {{ input = "t", output = "labels", model = "sentiment", format = "text" }}
        "#,
        models::SENTIMENT
    ));
    let mut connection = Connection::open(&node);
    assert_eq!(list(&mut connection, 5, &[], &[]), ["fatwood.mood:consumer:Empty:classic"]);
    let asked = ids(&["fatwood.mood", "fatwood.other"]);
    let groups = connection.call(5, &DescribeGroupsRequest::default().with_groups(asked.clone())).groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.group_state.as_str())), ["Empty", "Dead"]);
    assert_eq!(connection.call(2, &DeleteGroupsRequest::default().with_groups_names(asked)).results[0].error_code, 24);
    assert_eq!(connection.call(0, &offset_delete("fatwood.mood", &["t"])).error_code, 24);
}
