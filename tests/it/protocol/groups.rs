//! Every advertised version of the group APIs. The coordinator's own tests cover the rules of rebalancing.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::batches::batch;
use super::connection::*;
use crate::support::Node;

const SUBSCRIPTION: Bytes = Bytes::from_static(b"subscription");
const ASSIGNMENT: Bytes = Bytes::from_static(b"assignment");

pub fn join_request(group: &GroupId) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION)])
}

/// A commit from outside the group.
pub fn commit_request(group: &str, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partition = |&(index, offset): &(i32, i64)| {
        let partition =
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset);
        partition.with_committed_leader_epoch(4).with_committed_metadata(Some(text("note")))
    };
    let partitions = offsets.iter().map(partition).collect();
    let topics = vec![OffsetCommitRequestTopic::default().with_name(name("t")).with_partitions(partitions)];
    OffsetCommitRequest::default().with_group_id(GroupId(text(group))).with_topics(topics)
}

pub fn codes(response: OffsetCommitResponse) -> Vec<i16> {
    response.topics[0].partitions.iter().map(|partition| partition.error_code).collect()
}

/// `wanted`, or the API's newest version if that is lower.
fn at_most<R: Request>(connection: &mut Connection, wanted: i16) -> i16 {
    wanted.min(*connection.versions::<R>().end())
}

#[test]
fn the_coordinator_is_found_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    for version in connection.versions::<FindCoordinatorRequest>() {
        let (error, host, port) = if version < 4 {
            let found = connection.call(version, &FindCoordinatorRequest::default().with_key(text("g")));
            (found.error_code, found.host, found.port)
        } else {
            let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g"), text("h")]);
            let found = connection.call(version, &request).coordinators.remove(1);
            assert_eq!(found.key, text("h"));
            (found.error_code, found.host, found.port)
        };
        assert_eq!((error, format!("{host}:{port}")), (0, node.kafka()));
    }
}

#[test]
fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    for version in connection.versions::<JoinGroupRequest>() {
        let group = GroupId(text(&format!("group-{version}")));
        let mut joined = connection.call(version, &join_request(&group));
        if version >= 4 {
            assert_eq!(joined.error_code, 79);
            joined = connection.call(version, &join_request(&group).with_member_id(joined.member_id));
        }
        let (member, generation) = (joined.member_id, joined.generation_id);
        assert_eq!((joined.error_code, joined.protocol_name, &joined.leader), (0, Some(text("range")), &member));
        assert_eq!((&joined.members[0].member_id, &joined.members[0].metadata), (&member, &SUBSCRIPTION));

        let given = SyncGroupRequestAssignment::default().with_member_id(member.clone()).with_assignment(ASSIGNMENT);
        let sync = SyncGroupRequest::default().with_group_id(group.clone()).with_member_id(member.clone());
        let sync_version = at_most::<SyncGroupRequest>(&mut connection, version);
        let synced = connection.call(sync_version, &sync.with_generation_id(generation).with_assignments(vec![given]));
        assert_eq!((synced.error_code, synced.assignment), (0, ASSIGNMENT));

        let beat = HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(member.clone());
        let (beat, beat_version) =
            (beat.with_generation_id(generation), at_most::<HeartbeatRequest>(&mut connection, version));
        assert_eq!(connection.call(beat_version, &beat).error_code, 0);
        assert_eq!(connection.call(beat_version, &beat.clone().with_generation_id(generation + 1)).error_code, 22);

        let leave = LeaveGroupRequest::default().with_group_id(group);
        let leave = match version {
            ..3 => leave.with_member_id(member),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(member)]),
        };
        let leave_version = at_most::<LeaveGroupRequest>(&mut connection, version);
        for code in [0, 25] {
            let left = connection.call(leave_version, &leave);
            assert_eq!(if version < 3 { left.error_code } else { left.members[0].error_code }, code);
        }
        assert_eq!(connection.call(beat_version, &beat).error_code, 25);
    }
}

#[test]
fn a_static_member_that_returns_fences_its_former_self() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let (group, instance) = (GroupId(text("g")), Some(text("instance")));
    let join = join_request(&group).with_group_instance_id(instance.clone());
    let former = connection.call(9, &join);
    assert_eq!((former.error_code, &former.members[0].group_instance_id), (0, &instance));
    assert_eq!(connection.call(9, &join).error_code, 0);

    let beat = HeartbeatRequest::default().with_group_id(group).with_group_instance_id(instance);
    let beat = beat.with_member_id(former.member_id).with_generation_id(former.generation_id);
    assert_eq!(connection.call(4, &beat).error_code, 82);
}

#[test]
fn offsets_are_committed_in_every_version_and_read_in_every_version_after_a_crash() {
    let (mut node, mut connection) = node_with_topic(2);
    let wanted = OffsetFetchRequestTopic::default().with_name(name("t")).with_partition_indexes(vec![0, 1, 1]);
    let fetch = OffsetFetchRequest::default().with_group_id(GroupId(text("g"))).with_topics(Some(vec![wanted]));
    let mut last = 0;
    for version in connection.versions::<OffsetCommitRequest>() {
        last = 100 + i64::from(version);
        assert_eq!(codes(connection.call(version, &commit_request("g", &[(2, 5), (1, last)]))), [3, 0]);
        assert_eq!(connection.call(7, &fetch).topics[0].partitions[1].committed_offset, last);
    }

    node.kill();
    node.restart();
    let mut connection = Connection::open(&node);
    for version in *connection.versions::<OffsetFetchRequest>().start()..8 {
        let read = connection.call(version, &fetch).topics.remove(0).partitions;
        let positions = read.iter().map(|it| (it.error_code, it.committed_offset, it.metadata.as_deref()));
        assert_eq!(Vec::from_iter(positions), [(0, -1, Some("")), (0, last, Some("note"))]);
        assert_eq!(read[1].committed_leader_epoch, if version >= 5 { 4 } else { -1 });
        if version >= 2 {
            assert_eq!(connection.call(version, &fetch.clone().with_topics(None)).topics[0].partitions, read[1..]);
        }
    }
}

#[test]
fn clients_cannot_write_what_belongs_to_the_node() {
    let (_node, mut connection) = node_with_topic(1);
    assert_eq!(codes(connection.call(8, &commit_request("fatwood.support", &[(0, 1)]))), [24]);
    assert_eq!(codes(connection.call(8, &commit_request("g", &[(0, 1)]))), [0]);
    assert_eq!(connection.produce("__consumer_offsets", 0, batch(&["forged"])), Err(17));
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("__consumer_offsets")]);
    assert_eq!(connection.call(5, &delete).responses[0].error_code, 17);
}
