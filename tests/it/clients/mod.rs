//! Unchanged Kafka clients against the node. Each scenario runs once for each client that has its features.

mod basics;
mod driver;
mod login;
mod quix;
mod transactions;

pub use self::driver::{Client, Event};
use self::{basics::*, login::*, transactions::*};
use crate::support::Node;

/// Each client goes through the first scenarios, and through those that follow its name.
macro_rules! matrix {
    (@tests $client:ident [$($scenario:ident),*]) => {
        $(#[test] fn $scenario() { super::$scenario(super::Client(stringify!($client))) })*
    };
    ($all:tt $($client:ident: $own:tt)+) => {
        $(mod $client { matrix!(@tests $client $all); matrix!(@tests $client $own); })+
    };
}

// The first three clients sign in among the tests of access and of TLS.
matrix! {
    [
        every_codec_is_stored_as_sent_and_read_back,
        a_group_resumes_from_its_committed_offsets_after_a_crash,
        two_members_share_the_partitions_and_one_takes_over,
        producing_to_an_unknown_topic_creates_it,
        read_committed_leaves_out_aborted_open_and_fenced_transactions
    ]
    confluent_kafka: [
        a_topic_is_created_changed_and_deleted,
        a_pipeline_answers_and_shows_its_progress_as_a_group,
        offsets_are_committed_or_aborted_with_their_transaction
    ]
    kafka_python: [
        a_topic_is_created_changed_and_deleted,
        a_pipeline_answers_and_shows_its_progress_as_a_group,
        offsets_are_committed_or_aborted_with_their_transaction,
        an_admin_sees_a_transaction_and_its_end
    ]
    kcat: [a_pipeline_answers_and_shows_its_progress_as_a_group]
    aiokafka: [
        a_topic_is_created_changed_and_deleted,
        offsets_are_committed_or_aborted_with_their_transaction,
        each_mechanism_signs_in_over_tls
    ]
    java: [
        a_topic_is_created_changed_and_deleted,
        offsets_are_committed_or_aborted_with_their_transaction,
        an_admin_sees_a_transaction_and_its_end,
        each_mechanism_signs_in_over_tls
    ]
    kafkajs: [
        a_topic_is_created_changed_and_deleted,
        offsets_are_committed_or_aborted_with_their_transaction,
        each_mechanism_signs_in_over_tls
    ]
    sarama: [a_topic_is_created_changed_and_deleted, each_mechanism_signs_in_over_tls]
}

#[test]
fn java_members_share_the_partitions_under_the_consumer_protocol() {
    two_members_share_the_partitions_and_one_takes_over(Client("java with the consumer protocol"));
}

#[test]
fn java_commits_offsets_in_a_transaction_under_the_consumer_protocol() {
    offsets_are_committed_or_aborted_with_their_transaction(Client("java with the consumer protocol"));
}

pub fn ends(node: &Node, topic: &str) -> Vec<i64> {
    node.connect().bounds(topic).iter().map(|bounds| bounds.end.0).collect()
}
