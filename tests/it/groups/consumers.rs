//! The consumer protocol, request by request.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use serde_json::{Value, json};

use crate::protocol::connection::*;
use crate::protocol::groups::{codes, commit_request, join_request};
use crate::support::{PATIENCE, eventually};

pub fn beat(group: &str, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(GroupId(text(group)));
    request.with_member_id(text(member)).with_member_epoch(epoch)
}

/// Subscribes to `t`.
pub fn joining(group: &str, member: &str) -> ConsumerGroupHeartbeatRequest {
    let request = beat(group, member, 0).with_rebalance_timeout_ms(300_000).with_topic_partitions(Some(Vec::new()));
    request.with_subscribed_topic_names(Some(vec![name("t")]))
}

pub fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Vec<i32> {
    assert_eq!((response.error_code, &response.error_message), (0, &None));
    let topics = &response.assignment.as_ref().expect("there is no assignment").topic_partitions;
    topics.iter().flat_map(|topic| topic.partitions.clone()).collect()
}

#[test]
fn members_share_a_topic_commit_and_are_described_in_every_version() {
    let (node, mut connection) = node_with_topic(4);
    let topic = topic_ids(&node)["t"].0;
    for version in connection.versions::<ConsumerGroupHeartbeatRequest>() {
        let group = &format!("group-{version}");
        let join = |member| joining(group, member).with_server_assignor(Some(text("range")));
        let first = connection.call(version, &join(if version == 0 { "" } else { "a" }).with_rack_id(Some(text("r"))));
        let a = &first.member_id.clone().unwrap().to_string();
        assert_eq!((assigned(&first), first.member_epoch), (vec![0, 1, 2, 3], 1));
        let second = connection.call(version, &join("z").with_instance_id(Some(text("static"))));
        assert_eq!((assigned(&second), second.member_epoch), (vec![], 2));
        assert_eq!(assigned(&connection.call(version, &beat(group, a, 1))), [0, 1]);

        let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId(text(group))]);
        let described = connection.call(version, &describe).groups.remove(0);
        assert_eq!((described.group_state.as_str(), described.assignor_name.as_str()), ("Reconciling", "range"));
        let [one, other] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!((one.member_epoch, one.rack_id.as_deref(), one.client_id.as_str()), (1, Some("r"), "test"));
        assert_eq!((other.instance_id.as_deref(), &other.subscribed_topic_names), (Some("static"), &vec![name("t")]));
        let target = &other.target_assignment.topic_partitions[0];
        assert_eq!((target.topic_id, target.topic_name.as_str(), &target.partitions), (topic, "t", &vec![2, 3]));
        assert_eq!(other.assignment.topic_partitions, []);

        let owned = TopicPartitions::default().with_topic_id(topic).with_partitions(vec![0, 1]);
        let obeyed = connection.call(version, &beat(group, a, 1).with_topic_partitions(Some(vec![owned])));
        assert_eq!((obeyed.error_code, obeyed.member_epoch, obeyed.assignment), (0, 2, None));
        assert_eq!(assigned(&connection.call(version, &beat(group, "z", 2))), [2, 3]);

        for (member, epoch, code) in [("z", 2, 0), ("z", 1, 113), ("nobody", 2, 25)] {
            let commit = commit_request(group, &[(3, 7)]).with_member_id(text(member));
            assert_eq!(codes(connection.call(9, &commit.with_generation_id_or_member_epoch(epoch))), [code]);
            let asked = OffsetFetchRequestGroup::default().with_group_id(GroupId(text(group))).with_topics(None);
            let asked = asked.with_member_id(Some(text(member))).with_member_epoch(epoch);
            let fetched = connection.call(9, &OffsetFetchRequest::default().with_groups(vec![asked])).groups.remove(0);
            let offset = fetched.topics.first().map(|topic| topic.partitions[0].committed_offset);
            assert_eq!((fetched.error_code, offset), (code, (code == 0).then_some(7)));
        }
    }

    let listed = eventually(PATIENCE, "the groups", || {
        Some(serde_json::from_str::<Value>(&node.get("/api/groups").1).unwrap()).filter(|it| it["unread"].is_null())
    });
    let group = &listed["groups"][1];
    assert_eq!([&group["state"], &group["protocol"], &group["assignor"]], ["stable", "consumer", "range"]);
    let expected = json!({"id": "z", "client_id": "test", "instance_id": "static", "assignment": {"t": [2, 3]}});
    assert_eq!(group["members"][1], expected);
    let series = r#"fatwood_group_assigned_partitions{group="group-1",protocol="consumer"}"#;
    assert_eq!(eventually(PATIENCE, "the metric", || metric(&node, series)), 4);
}

#[test]
fn what_a_group_cannot_take_is_refused_with_a_reason() {
    let (_node, mut connection) = node_with_topic(1);
    let instance = Some(text("static"));
    assert_eq!(assigned(&connection.call(1, &joining("g", "a").with_instance_id(instance.clone()))), [0]);
    assert_eq!(connection.call(3, &join_request(&GroupId(text("classic")))).error_code, 0);
    assert_eq!(connection.call(3, &join_request(&GroupId(text("g")))).error_code, 23);
    for (request, code, reason) in [
        (joining("classic", "b"), 23, "group.protocol=classic"),
        (joining("fatwood.support", "b"), 24, "reserved"),
        (joining("g", "b").with_server_assignor(Some(text("sticky"))), 112, "uniform or range"),
        (joining("g", "b").with_subscribed_topic_regex(Some(text("["))), 128, "unclosed"),
        (joining("g", "b").with_instance_id(instance.clone()), 111, "has not left"),
        (joining("g", "b").with_rebalance_timeout_ms(-1), 42, "rebalance timeout"),
        (beat("g", "b", 1).with_instance_id(instance), 82, "group.instance.id"),
        (beat("g", "b", 1), 25, "no such member"),
        (beat("g", "a", 9), 110, "join again"),
    ] {
        let refused = connection.call(1, &request);
        assert_eq!(refused.error_code, code, "{request:?}");
        assert!(refused.error_message.as_ref().unwrap().contains(reason), "{refused:?}");
    }
    assert_eq!(connection.call(1, &beat("g", "a", -1)).member_epoch, -1);
    assert_eq!(connection.call(3, &join_request(&GroupId(text("g")))).error_code, 0);
}
