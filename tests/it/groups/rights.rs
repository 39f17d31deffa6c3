//! A client that may use a group, but only some of its topics.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;

use super::admin::{ids, offset_delete};
use super::consumers::{assigned, joining};
use crate::access::{acl, guarded_node, sign_in};
use crate::protocol::connection::*;
use crate::protocol::groups::{codes, commit_request};

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const READ: i8 = 3;
const DELETE: i8 = 6;

#[test]
fn each_topic_is_checked_in_commits_fetches_deletions_and_subscriptions() {
    let (node, mut admin) = guarded_node();
    admin.create("secret", 2);
    admin.grant(&[acl("ann", READ, GROUP, "g"), acl("ann", DELETE, GROUP, "g"), acl("ann", READ, TOPIC, "t")]);
    let mut ann = sign_in(&node, "ann");
    let mut commit = commit_request("g", &[(0, 5)]);
    commit.topics.insert(0, commit.topics[0].clone().with_name(name("secret")));
    assert_eq!(codes(admin.call(9, &commit)), [0]);
    assert_eq!(codes(admin.call(9, &commit_request("other", &[(0, 5)]))), [0]);
    let committed = ann.call(9, &commit).topics;
    assert_eq!(Vec::from_iter(committed.iter().map(|it| it.partitions[0].error_code)), [29, 0]);

    let asked = ["missing", "secret", "t"].map(|it| OffsetFetchRequestTopic::default().with_name(name(it)));
    let asked = asked.map(|topic| topic.with_partition_indexes(vec![0])).to_vec();
    for (topics, expected) in [(Some(asked), vec![(29, -1), (29, -1), (0, 5)]), (None, vec![(0, 5)])] {
        let fetched = ann.call(7, &OffsetFetchRequest::default().with_group_id(GroupId(text("g"))).with_topics(topics));
        let positions =
            fetched.topics.iter().map(|it| (it.partitions[0].error_code, it.partitions[0].committed_offset));
        assert_eq!(Vec::from_iter(positions), expected);
    }
    let deleted = ann.call(0, &offset_delete("g", &["secret", "t"])).topics;
    assert_eq!(Vec::from_iter(deleted.iter().map(|it| it.partitions[0].error_code)), [29, 0]);
    let listed = ann.call(5, &ListGroupsRequest::default()).groups;
    assert_eq!(Vec::from_iter(listed.into_iter().map(|it| it.group_id)), ids(&["g"]));
    let results =
        ann.call(2, &DeleteGroupsRequest::default().with_groups_names(ids(&["other", "g", "unknown"]))).results;
    assert_eq!(Vec::from_iter(results.iter().map(|it| it.error_code)), [30, 0, 30]);

    let naming_secret = |member| joining("g", member).with_subscribed_topic_names(Some(vec![name("secret")]));
    assert_eq!(ann.call(1, &naming_secret("ann")).error_code, 29);
    let everything =
        joining("g", "ann").with_subscribed_topic_names(None).with_subscribed_topic_regex(Some(text(".*")));
    assert_eq!(assigned(&ann.call(1, &everything)), [0]);
    let describe = ConsumerGroupDescribeRequest::default().with_group_ids(ids(&["g"]));
    let described = ann.call(1, &describe.clone().with_include_authorized_operations(true)).groups.remove(0);
    // Either right brings Describe with it.
    assert_eq!((described.members.len(), described.authorized_operations), (1, 1 << READ | 1 << DELETE | 1 << 8));
    assert_eq!(assigned(&admin.call(1, &naming_secret("admin"))), [0, 1]);
    let described = ann.call(1, &describe).groups.remove(0);
    assert_eq!((described.error_code, described.members.len()), (29, 0));
}
