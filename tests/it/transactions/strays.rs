//! Requests that come late, twice, or outside any transaction.

use kafka_protocol::messages::*;

use super::*;
use crate::protocol::batches::{idempotent, now_ms};
use crate::protocol::connection::*;
use crate::support::{PATIENCE, eventually};

#[test]
fn a_batch_that_the_coordinator_does_not_expect_never_opens_a_transaction() {
    let (node, brokers, [mut producer]) = node_with_producers(2, ["p"]);
    assert_eq!(producer.produce("t", 0, &["before any"]), Err(INVALID_STATE));
    producer.send("t", 0, &["a"]);
    assert_eq!(producer.produce("t", 1, &["not added"]), Err(INVALID_STATE));
    let outside = idempotent(producer.id, producer.epoch, 1, &["not transactional"]);
    assert_eq!(Connection::open(&node).produce("t", 0, outside), Err(INVALID_STATE));

    let mut both = producer.producing("t", 1, &["not added"]);
    both.topic_data.extend(producer.producing("t", 0, &["b"]).topic_data);
    let answers = Connection::open(&node).call(BY_NAME, &both).responses;
    assert_eq!(Vec::from_iter(answers.iter().map(|it| it.partition_responses[0].error_code)), [INVALID_STATE, 0]);
    assert_eq!(producer.produce("t", 0, &["b"]), Ok(1), "a retry");

    for (commits, state) in [(true, "CompleteCommit"), (false, "CompleteAbort")] {
        assert_eq!([producer.add("t", 0), producer.end(commits)], [0, 0]);
        brokers.await_state("p", state);
        assert_eq!(producer.produce("t", 0, &["late"]), Err(INVALID_STATE));
    }
    assert_eq!(producer.add("t", 1), 0);
    assert_eq!(producer.produce("t", 0, &["late, in the next transaction"]), Err(INVALID_STATE));

    let (mut nameless, mut impostor) = (producer.clone(), producer.clone());
    (nameless.name, impostor.id) = ("unknown".to_owned(), producer.id + 1000);
    for mut stranger in [nameless, impostor] {
        assert_eq!(stranger.produce("t", 1, &["a stranger's"]), Err(WRONG_PRODUCER));
        assert_eq!([stranger.add("t", 1), stranger.end(true)], [WRONG_PRODUCER; 2]);
    }
    assert_eq!(brokers.stored("t", 0), ["a", "b", "COMMIT", "ABORT"]);
    assert_eq!([brokers.ends("t", 0), brokers.ends("t", 1)], [(4, 4), (0, 0)]);
}

#[test]
fn a_verdict_can_be_repeated_but_not_changed_and_partitions_are_added_all_or_none() {
    let (node, brokers, [mut producer]) = node_with_producers(1, ["p"]);
    let mut kafka = Connection::open(&node);
    assert_eq!(added(&kafka.call(3, &producer.adding(&[("t", 0), ("t", 1), ("missing", 0)]))), [55, 3, 3]);
    assert_ne!(producer.add("__consumer_offsets", 0), 0);
    assert_eq!([producer.end(true), producer.end(false)], [INVALID_STATE; 2]);
    for commits in [true, false] {
        producer.send("t", 0, &["a"]);
        assert_eq!([commits, commits, !commits].map(|commits| producer.end(commits)), [0, 0, INVALID_STATE]);
    }
    brokers.await_state("p", "CompleteAbort");
    assert_eq!(brokers.stored("t", 0), ["a", "COMMIT", "a", "ABORT"]);
}

#[test]
fn a_delayed_verdict_on_an_older_connection_does_not_end_a_later_transaction() {
    let (node, brokers, [mut producer]) = node_with_producers(1, ["p"]);
    for commits in [true, false] {
        // One took part in the first transaction, and one was opened only to end it.
        let (mut used, mut bare) = (Connection::open(&node), Connection::open(&node));
        producer.send("t", 0, &["first"]);
        assert_eq!(added(&used.call(3, &producer.adding(&[("t", 0)]))), [0]);
        bare.versions::<EndTxnRequest>();
        let connected_ms = now_ms();
        assert_eq!(producer.end(commits), 0);
        eventually(PATIENCE, "the clock to move on", || (now_ms() > connected_ms).then_some(()));

        let second = producer.send("t", 0, &["second"]);
        for connection in [&mut used, &mut bare] {
            assert_eq!(connection.call(3, &producer.ending(commits)).error_code, CONCURRENT);
        }
        assert_eq!(brokers.describe("p").transaction_state.as_str(), "Ongoing");
        assert_eq!(brokers.ends("t", 0), (second, second + 1));
        // A client that is still listening there asks again, and is believed.
        assert_eq!(bare.call(3, &producer.ending(!commits)).error_code, 0);
    }
    assert_eq!(brokers.read_settled("t", 0), ["first", "second"]);
    assert_eq!(brokers.stored("t", 0), ["first", "COMMIT", "second", "ABORT", "first", "ABORT", "second", "COMMIT"]);
}

#[test]
fn a_topic_that_is_deleted_meanwhile_holds_no_transaction_up_and_its_namesake_gets_nothing() {
    let (node, brokers, [mut producer]) = node_with_producers(1, ["p"]);
    let mut kafka = Connection::open(&node);
    kafka.create("gone", 1);
    producer.send("t", 0, &["kept"]);
    producer.send("gone", 0, &["lost"]);
    producer.send_offset("g", "gone", 1);
    producer.send_offset("g", "t", 1);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("gone")]);
    assert_eq!(kafka.call(5, &delete).responses[0].error_code, 0);
    assert_eq!(producer.produce("gone", 0, &["lost"]), Err(3));
    kafka.create("gone", 1);
    assert_eq!(producer.produce("gone", 0, &["lost"]), Err(INVALID_STATE));

    producer.commit();
    brokers.await_state("p", "CompleteCommit");
    assert_eq!(brokers.read("t", 0, 0), ["kept"]);
    assert_eq!(brokers.stored("gone", 0), NOTHING);
    assert_eq!(["t", "gone"].map(|topic| brokers.position("g", topic, true)), [Ok(1), Ok(-1)]);
}
