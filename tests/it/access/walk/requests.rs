//! For each API, a request that would work for an admin, and how it must be refused.

use kafka_protocol::messages::*;

use super::Refusal::{Always, Filtered, Undescribed};
use super::Walk;
use crate::access::quotas::setting;
use crate::access::{ALL, TOPIC, acl, describe_every_acl, every_acl, upsertion};
use crate::admin::replicas::{METADATA, moving, quorum_of, reassigning};
use crate::protocol::batches::batch;
use crate::protocol::connection::{fetch_request, name, new_topic, produce_request, text};
use crate::protocol::groups::{commit_request, join_request};
use crate::protocol::topics::asking_for;
use crate::transactions::{Producer, deleting_records};

const TOPIC_DENIED: i16 = 29;
const GROUP_DENIED: i16 = 30;
const CLUSTER_DENIED: i16 = 31;
const TRANSACTION_DENIED: i16 = 53;

/// A message with these fields, and the defaults of the rest.
macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn group(id: &str) -> GroupId {
    GroupId(text(id))
}

pub fn records(walk: &mut Walk) {
    // Newer versions name no topic, so both tries are of the one that exists.
    let id = walk.secret_id;
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        let mut request = produce_request(topic, 0, batch(&["forged"]));
        request.topic_data[0].topic_id = id;
        request
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        let mut request = fetch_request(topic, &[(0, 0)]);
        request.topics[0].topic_id = id;
        request
    });
    walk.visit(Always(CLUSTER_DENIED), |_, _| with!(InitProducerIdRequest { transactional_id: None }));
    walk.visit(Always(TRANSACTION_DENIED), |_, id| {
        with!(InitProducerIdRequest { transactional_id: Some(text(id).into()) })
    });
    walk.visit(Undescribed(TOPIC_DENIED), |_, topic| {
        use list_offsets_request::*;
        let partitions = vec![with!(ListOffsetsPartition { timestamp: -1 })];
        with!(ListOffsetsRequest {
            topics: vec![with!(ListOffsetsTopic { name: name(topic), partitions: partitions })]
        })
    });
    walk.visit(Undescribed(TOPIC_DENIED), |_, topic| {
        use offset_for_leader_epoch_request::*;
        let topic = with!(OffsetForLeaderTopic { topic: name(topic), partitions: vec![Default::default()] });
        with!(OffsetForLeaderEpochRequest { topics: vec![topic] })
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| deleting_records(topic, -1));
    // Versions below 3 have no place for the error.
    walk.visit(Filtered, |_, _| with!(DescribeLogDirsRequest { topics: None }));
}

pub fn discovery(walk: &mut Walk) {
    walk.visit(Undescribed(TOPIC_DENIED), |_, topic| asking_for(&[topic]));
    walk.visit(Filtered, |version, _| with!(MetadataRequest { topics: (version == 0).then(Vec::new) }));
    walk.visit(Filtered, |_, _| DescribeClusterRequest::default());
    walk.visit(Undescribed(TOPIC_DENIED), |_, topic| {
        let topics = vec![with!(describe_topic_partitions_request::TopicRequest { name: name(topic) })];
        with!(DescribeTopicPartitionsRequest { topics: topics })
    });
    walk.visit(Filtered, |_, _| DescribeTopicPartitionsRequest::default());
    walk.visit(Undescribed(GROUP_DENIED), |version, id| match version {
        ..4 => with!(FindCoordinatorRequest { key: text(id) }),
        _ => with!(FindCoordinatorRequest { coordinator_keys: vec![text(id)] }),
    });
}

pub fn describe_configs(topic: &str) -> DescribeConfigsRequest {
    use describe_configs_request::*;
    let topic =
        with!(DescribeConfigsResource { resource_type: 2, resource_name: text(topic), configuration_keys: None });
    with!(DescribeConfigsRequest { resources: vec![topic] })
}

pub fn topics(walk: &mut Walk) {
    walk.visit(Always(TOPIC_DENIED), |_, topic| with!(CreateTopicsRequest { topics: vec![new_topic(topic, 1)] }));
    walk.visit(Always(TOPIC_DENIED), |version, topic| match version {
        ..6 => with!(DeleteTopicsRequest { topic_names: vec![name(topic)] }),
        _ => with!(DeleteTopicsRequest {
            topics: vec![with!(delete_topics_request::DeleteTopicState { name: Some(name(topic)) })]
        }),
    });
    let id = walk.secret_id;
    walk.visit(Always(TOPIC_DENIED), |version, topic| match version {
        ..6 => with!(DeleteTopicsRequest { topic_names: vec![name(topic)] }),
        _ => {
            with!(DeleteTopicsRequest { topics: vec![with!(delete_topics_request::DeleteTopicState { topic_id: id })] })
        }
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        use create_partitions_request::*;
        let topic = with!(CreatePartitionsTopic { name: name(topic), count: 2, assignments: None });
        with!(CreatePartitionsRequest { topics: vec![topic] })
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| describe_configs(topic));
    walk.visit(Always(CLUSTER_DENIED), |_, _| {
        let mut of_broker = describe_configs("1");
        of_broker.resources[0].resource_type = 4;
        of_broker
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        use alter_configs_request::*;
        let configs = vec![with!(AlterableConfig { name: text("retention.ms"), value: Some(text("3600000")) })];
        let topic = with!(AlterConfigsResource { resource_type: 2, resource_name: text(topic), configs: configs });
        with!(AlterConfigsRequest { resources: vec![topic] })
    });
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        use incremental_alter_configs_request::*;
        let configs = vec![with!(AlterableConfig { name: text("retention.ms"), value: Some(text("3600000")) })];
        let topic = with!(AlterConfigsResource { resource_type: 2, resource_name: text(topic), configs: configs });
        with!(IncrementalAlterConfigsRequest { resources: vec![topic] })
    });
    walk.visit(Always(CLUSTER_DENIED), |_, _| ListConfigResourcesRequest::default());
    walk.visit(Always(CLUSTER_DENIED), |_, topic| {
        let topic = with!(elect_leaders_request::TopicPartitions { topic: name(topic), partitions: vec![0] });
        with!(ElectLeadersRequest { topic_partitions: Some(vec![topic]) })
    });
    walk.visit(Undescribed(CLUSTER_DENIED), |_, _| ListPartitionReassignmentsRequest::default());
    walk.visit(Always(CLUSTER_DENIED), |_, topic| reassigning(topic, Some(&[1])));
    walk.visit(Always(CLUSTER_DENIED), |_, topic| moving(topic, "/elsewhere"));
    walk.visit(Undescribed(CLUSTER_DENIED), |_, _| quorum_of(METADATA));
}

pub fn groups(walk: &mut Walk) {
    walk.visit(Always(GROUP_DENIED), |_, id| join_request(&group(id)));
    walk.visit(Always(GROUP_DENIED), |_, id| with!(SyncGroupRequest { group_id: group(id) }));
    walk.visit(Always(GROUP_DENIED), |_, id| with!(HeartbeatRequest { group_id: group(id) }));
    walk.visit(Always(GROUP_DENIED), |_, id| with!(LeaveGroupRequest { group_id: group(id) }));
    walk.visit(Always(GROUP_DENIED), |_, id| commit_request(id, &[(0, 0)]));
    walk.visit(Undescribed(GROUP_DENIED), |version, id| {
        use offset_fetch_request::*;
        let topics = vec![with!(OffsetFetchRequestTopic { name: name(id), partition_indexes: vec![0] })];
        match version {
            ..8 => with!(OffsetFetchRequest { group_id: group(id), topics: Some(topics) }),
            _ => with!(OffsetFetchRequest {
                groups: vec![with!(OffsetFetchRequestGroup { group_id: group(id), topics: None })]
            }),
        }
    });
    walk.visit(Always(GROUP_DENIED), |_, id| {
        let topic = with!(offset_delete_request::OffsetDeleteRequestTopic {
            name: name(id),
            partitions: vec![Default::default()]
        });
        with!(OffsetDeleteRequest { group_id: group(id), topics: vec![topic] })
    });
    walk.visit(Filtered, |_, _| ListGroupsRequest::default());
    walk.visit(Undescribed(GROUP_DENIED), |_, id| with!(DescribeGroupsRequest { groups: vec![group(id)] }));
    walk.visit(Always(GROUP_DENIED), |_, id| with!(DeleteGroupsRequest { groups_names: vec![group(id)] }));
    walk.visit(Undescribed(GROUP_DENIED), |_, id| with!(ConsumerGroupDescribeRequest { group_ids: vec![group(id)] }));
    walk.visit(Always(GROUP_DENIED), |_, id| {
        let joining = with!(ConsumerGroupHeartbeatRequest { group_id: group(id), member_id: text("member") });
        let subscribed = joining.with_rebalance_timeout_ms(60_000).with_subscribed_topic_names(Some(vec![name(id)]));
        subscribed.with_topic_partitions(Some(Vec::new()))
    });
}

/// `open` has a transaction under the id that exists.
pub fn transactions(walk: &mut Walk, open: &Producer) {
    let under = |id: &str| {
        let mut producer = open.clone();
        producer.name = id.to_owned();
        producer
    };
    walk.visit(Always(TRANSACTION_DENIED), |_, id| under(id).producing(id, 0, &["forged"]));
    walk.visit(Always(TRANSACTION_DENIED), |_, id| under(id).adding(&[(id, 0)]));
    walk.visit(Always(TRANSACTION_DENIED), |_, id| under(id).adding_offsets(id));
    walk.visit(Always(TRANSACTION_DENIED), |_, id| under(id).staging(id, id, 0));
    walk.visit(Always(TRANSACTION_DENIED), |_, id| under(id).ending(true));
    walk.visit(Always(TOPIC_DENIED), |_, topic| {
        let topic = with!(describe_producers_request::TopicRequest { name: name(topic), partition_indexes: vec![0] });
        with!(DescribeProducersRequest { topics: vec![topic] })
    });
    walk.visit(Undescribed(TRANSACTION_DENIED), |_, id| {
        with!(DescribeTransactionsRequest { transactional_ids: vec![text(id).into()] })
    });
    walk.visit(Filtered, |_, _| ListTransactionsRequest::default());
}

pub fn access(walk: &mut Walk) {
    walk.visit(Undescribed(CLUSTER_DENIED), |_, _| describe_every_acl());
    walk.visit(Always(CLUSTER_DENIED), |_, topic| {
        with!(CreateAclsRequest { creations: vec![acl("*", ALL, TOPIC, topic)] })
    });
    walk.visit(Always(CLUSTER_DENIED), |_, _| with!(DeleteAclsRequest { filters: vec![every_acl()] }));
    walk.visit(Always(CLUSTER_DENIED), |_, _| DescribeClientQuotasRequest::default());
    walk.visit(Always(CLUSTER_DENIED), |_, user| setting(Some(user), "producer_byte_rate", Some(1.0)));
    walk.visit(Undescribed(CLUSTER_DENIED), |_, _| DescribeUserScramCredentialsRequest::default());
    walk.visit(Always(CLUSTER_DENIED), |_, user| {
        with!(AlterUserScramCredentialsRequest { upsertions: vec![upsertion(user, "new")] })
    });
}
