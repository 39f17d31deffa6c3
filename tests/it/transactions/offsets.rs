//! A group's offsets inside a transaction.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;

use super::*;
use crate::protocol::connection::*;
use crate::protocol::groups::{codes, commit_request, join_request};

#[test]
fn offsets_are_pending_until_the_verdict_and_count_only_after_a_commit() {
    let (node, brokers, [ann, bob]) = node_with_producers(2, ["ann", "bob"]);
    let mut kafka = Connection::open(&node);
    let positions = |group| [false, true].map(|require_stable| brokers.position(group, "t", require_stable));
    assert_eq!(ann.stage(&ann.staging("g", "t", 1)), INVALID_STATE);
    assert_eq!(codes(kafka.call(8, &commit_request("g", &[(0, 2), (1, 7)]))), [0, 0]);

    ann.send_offset("g", "t", 3);
    ann.send_offset("g", "t", 4);
    ann.send_offset("new", "t", 9);
    assert_eq!(ann.stage(&ann.staging("g", "missing", 1)), 3);
    assert_eq!([positions("g"), positions("new")], [[Ok(2), Err(UNSTABLE)], [Ok(-1), Err(UNSTABLE)]]);
    assert_eq!(positions("other"), [Ok(-1); 2]);
    for version in kafka.versions::<OffsetFetchRequest>().filter(|&version| version >= 8) {
        let all = OffsetFetchRequestGroup::default().with_group_id(text("g").into()).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![all]).with_require_stable(true);
        let partitions = kafka.call(version, &request).groups.remove(0).topics.remove(0).partitions;
        let found = partitions.iter().map(|it| (it.partition_index, it.error_code, it.committed_offset));
        assert_eq!(Vec::from_iter(found), [(0, UNSTABLE, -1), (1, 0, 7)], "version {version}");
    }
    ann.commit();
    assert_eq!([positions("g"), positions("new")], [[Ok(4); 2], [Ok(9); 2]]);

    ann.send_offset("g", "t", 5);
    bob.send_offset("g", "t", 6);
    ann.abort();
    assert_eq!(positions("g"), [Ok(4), Err(UNSTABLE)]);
    bob.abort();
    assert_eq!(positions("g"), [Ok(4); 2]);
    assert_eq!([ann.add("t", 0), ann.end(true)], [0, 0]);
    assert_eq!(positions("g"), [Ok(4); 2], "a later commit must not bring aborted offsets back");

    assert_eq!(ann.add("t", 0), 0);
    assert_eq!(ann.stage(&ann.staging("fatwood.support", "t", 1)), 24);
}

#[test]
fn a_member_of_an_earlier_generation_cannot_commit_through_a_transaction() {
    let (node, brokers, [producer]) = node_with_producers(1, ["p"]);
    let (mut kafka, group, instance) = (Connection::open(&node), GroupId(text("g")), Some(text("instance")));
    let joined = kafka.call(9, &join_request(&group).with_group_instance_id(instance.clone()));
    let (member, generation) = (joined.member_id, joined.generation_id);
    let sync = SyncGroupRequest::default().with_group_id(group).with_member_id(member.clone());
    assert_eq!(kafka.call(3, &sync.with_generation_id(generation)).error_code, 0);

    // A producer that names no member is fenced by its epoch alone.
    producer.send_offset("g", "t", 1);
    let staging = |offset| producer.staging("g", "t", offset).with_member_id(member.clone());
    assert_eq!(producer.stage(&staging(2).with_generation_id(generation)), 0);
    assert_eq!(producer.stage(&staging(3).with_generation_id(generation - 1)), 22);
    let stranger = staging(4).with_generation_id(generation).with_member_id(text("stranger"));
    assert_eq!(producer.stage(&stranger), 25);
    assert_eq!(producer.stage(&stranger.with_group_instance_id(instance)), 82);
    producer.commit();
    assert_eq!(brokers.position("g", "t", true), Ok(2));
}
