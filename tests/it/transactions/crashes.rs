//! Transactions through restarts and failovers.

use kafka_protocol::messages::InitProducerIdResponse;

use super::*;
use crate::support::Cluster;

#[test]
fn open_and_aborted_transactions_outlast_a_crash_and_a_stop() {
    let (mut node, brokers, [mut done, mut open, mut zombie]) = node_with_producers(2, ["done", "open", "taken"]);
    let mut kept = Vec::new();
    // The first start replays the log, the second reads a checkpoint, and the third does both.
    for (round, end) in (0..).zip([Node::kill, Node::stop, Node::kill]) {
        zombie.send("t", 0, &["lost"]);
        let successor = Producer::start(&node.kafka(), "taken");
        done.send("t", 0, &["lost"]);
        done.send_offset("done", "t", 100);
        done.abort();
        done.send("t", 0, &["committed"]);
        done.send_offset("done", "t", round);
        done.commit();
        brokers.await_state("done", "CompleteCommit");
        kept.push("committed");
        let mut retry = open.clone();
        let first = open.send("t", 0, &["before"]);
        assert_eq!(open.add("t", 1), 0);
        open.send_offset("open", "t", round);

        end(&mut node);
        node.restart();
        assert_eq!(brokers.ends("t", 0), (first, first + 1));
        assert_eq!(brokers.read("t", 0, 0), kept);
        assert_eq!(["done", "open"].map(|group| brokers.position(group, "t", true)), [Ok(round), Err(UNSTABLE)]);
        assert_eq!([done.end(true), zombie.end(true)], [0, FENCED]);
        assert_eq!(retry.produce("t", 0, &["before"]), Ok(first));
        open.produce("t", 0, &["after"]).unwrap();
        open.produce("t", 1, &["after"]).unwrap();
        open.commit();
        kept.extend(["before", "after"]);
        assert_eq!(brokers.read_settled("t", 0), kept);
        assert_eq!(brokers.position("open", "t", true), Ok(round));
        zombie = successor;
    }
    assert_eq!(brokers.read_settled("t", 1), ["after"; 3]);
}

#[test]
fn a_half_finished_commit_is_completed_by_the_next_coordinator() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics = { lone.replication = 1, t.partitions = 3 }").success();
    let (bootstrap, brokers) = (cluster.bootstrap(), Brokers::at(&cluster.bootstrap()));
    let [mut half, mut undone, mut open] = ["half", "undone", "open"].map(|id| Producer::start(&bootstrap, id));
    cluster.settle();
    for (producer, value) in [(&mut half, "half"), (&mut undone, "lost")] {
        (0..3).for_each(|partition| _ = producer.send("t", partition, &[value]));
        producer.send("lone", 0, &[value]);
        producer.send_offset(&producer.name, "t", 1);
    }
    open.send("t", 0, &["before"]);
    open.send_offset("open", "t", 2);

    let holder = cluster.leader("lone", 0);
    cluster[holder].kill();
    half.commit();
    undone.abort();
    let states = ["half", "undone"].map(|id| brokers.describe(id).transaction_state);
    assert_eq!(states.each_ref().map(|state| state.as_str()), ["PrepareCommit", "PrepareAbort"]);
    assert_eq!(brokers.read_settled("t", 1), ["half"]);
    let successor = Producer::unstarted(&bootstrap, "half").initing();
    let unless_busy = |it: &InitProducerIdResponse| if it.error_code == CONCURRENT { 0 } else { it.error_code };
    assert_eq!(brokers.ask(4, &successor, unless_busy).error_code, CONCURRENT, "it must wait for the last marker");

    let coordinator = cluster.leader("__consumer_offsets", 0);
    cluster[coordinator].kill();
    cluster[holder].restart();
    // No producer asks for anything meanwhile.
    assert_eq!(brokers.read_settled("lone", 0), ["half"]);
    brokers.await_state("half", "CompleteCommit");
    brokers.await_state("undone", "CompleteAbort");
    let positions = ["half", "undone", "open"].map(|group| brokers.position(group, "t", true));
    assert_eq!(positions, [Ok(1), Ok(-1), Err(UNSTABLE)]);
    let mut stored = brokers.stored("t", 1);
    stored.sort();
    assert_eq!(stored, ["ABORT", "COMMIT", "half", "lost"], "a verdict that is delivered again leaves no more markers");

    assert_eq!(brokers.read("t", 0, 0), ["half"]);
    open.send("t", 2, &["after"]);
    open.commit();
    let read = [0, 2].map(|partition| brokers.read_settled("t", partition));
    assert_eq!(read, [["half", "before"], ["half", "after"]]);
    assert_eq!(brokers.position("open", "t", true), Ok(2));
}
