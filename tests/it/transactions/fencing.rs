//! Who holds a transactional id: successors, new epochs and timeouts.

use super::producer::TIMEOUT_MS;
use super::*;
use crate::protocol::batches::records;
use crate::support::{PATIENCE, eventually};

#[track_caller]
fn assert_fenced(zombie: &mut Producer) {
    assert_eq!(zombie.produce("t", 0, &["zombie"]), Err(STALE_EPOCH));
    assert_eq!(zombie.stage(&zombie.staging("g", "t", 99)), STALE_EPOCH);
    assert_eq!([zombie.add("t", 0), zombie.end(true), zombie.end(false), zombie.init()], [FENCED; 4]);
}

#[test]
fn a_successor_aborts_the_open_transaction_and_fences_its_producer() {
    let (node, brokers, [mut first]) = node_with_producers(2, ["p"]);
    first.send("t", 0, &["lost"]);
    assert_eq!(first.add("t", 1), 0);
    first.send_offset("g", "t", 5);

    let mut second = Producer::start(&node.kafka(), "p");
    assert!(second.id == first.id && second.epoch > first.epoch);
    assert_eq!([brokers.stored("t", 0), brokers.stored("t", 1)], [&["lost", "ABORT"][..], &["ABORT"]]);
    assert_eq!(records(&brokers.fetch("t", 0, 1).records)[0].producer_epoch, first.epoch + 1);
    assert_eq!(brokers.position("g", "t", true), Ok(-1));
    assert_fenced(&mut first);

    second.send("t", 0, &["kept"]);
    assert_fenced(&mut first);
    second.commit();
    // A successor that comes straight after a commit leaves it standing.
    Producer::start(&node.kafka(), "p");
    assert_fenced(&mut second);
    assert_eq!(brokers.stored("t", 0), ["lost", "ABORT", "kept", "COMMIT"]);
}

#[test]
fn a_producer_that_asks_again_for_a_new_epoch_gets_the_same_one() {
    let (node, brokers, [mut producer]) = node_with_producers(1, ["p"]);
    for is_open in [false, true] {
        if is_open {
            producer.send("t", 0, &["lost"]);
        }
        let (mut retry, mut late, before) = (producer.clone(), producer.clone(), (producer.id, producer.epoch));
        assert_eq!([producer.init(), retry.init()], [0, 0]);
        assert_eq!([(producer.id, producer.epoch), (retry.id, retry.epoch)], [(before.0, before.1 + 1); 2]);

        producer.send("t", 0, &["kept"]);
        late.init();
        assert_eq!(producer.end(true), 0, "a copy that comes late must not abort the next transaction");
    }
    assert_eq!(brokers.read_settled("t", 0), ["kept", "kept"]);

    let mut retry = producer.clone();
    assert_eq!(producer.init(), 0);
    Producer::start(&node.kafka(), "p");
    assert_eq!([retry.init(), producer.init()], [FENCED; 2]);
}

#[test]
fn a_transaction_that_outlasts_its_timeout_is_aborted_and_an_idle_producer_is_left_alone() {
    let (node, brokers, []) = node_with_producers(1, []);
    let starting = |id: &str, timeout_ms| {
        let mut producer = Producer::unstarted(&node.kafka(), id);
        producer.timeout_ms = timeout_ms;
        (producer.init(), producer)
    };
    assert_eq!([0, -1, TIMEOUT_MS + 1].map(|timeout_ms| starting("p", timeout_ms).0), [50; 3]);
    assert_eq!(starting("", 1000).0, 42);

    let (_, idle) = starting("idle", 1);
    let mut slow = eventually(PATIENCE, "a transaction to be filled before it times out", || {
        let (_, mut slow) = starting("slow", 1000);
        let is_filled = slow.add("t", 0) == 0 && slow.produce("t", 0, &["lost"]).is_ok();
        (is_filled && slow.stage(&slow.staging("g", "t", 5)) == 0).then_some(slow)
    });
    brokers.await_state("slow", "CompleteAbort");
    assert_eq!(brokers.read_settled("t", 0), NOTHING);
    assert_eq!(brokers.position("g", "t", true), Ok(-1));
    assert_fenced(&mut slow);
    assert_eq!(idle.add("t", 0), 0);
}
