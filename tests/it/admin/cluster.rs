//! Changes that are made through one node of three, and read through the others.

use kafka_protocol::messages::ListPartitionReassignmentsRequest;

use super::configs::{SET, TOPIC, editing, stated};
use super::partitions::{electing, growing, paging};
use super::replicas::{METADATA, quorum_of};
use crate::protocol::batches::filled;
use crate::protocol::connection::Connection;
use crate::support::{Cluster, Message, PATIENCE, eventually};

#[test]
fn a_change_through_any_node_holds_on_all_and_outlives_that_node() {
    let mut cluster = Cluster::start(3);
    cluster[1].connect().produce("t", 0, &[Message::new("first")]);
    let mut connection = Connection::open(&cluster[2]);
    eventually(PATIENCE, "the topic to change", || {
        let altered = connection.call(1, &editing(TOPIC, "t", &[(SET, "max.message.bytes", "2000")]));
        // An attempt that timed out may have taken effect, and then the next finds nothing to add.
        let grown = connection.call(3, &growing("t", 3, &[]));
        (altered.responses[0].error_code == 0 && matches!(grown.results[0].error_code, 0 | 37)).then_some(())
    });
    cluster.settle();
    eventually(PATIENCE, "the node to see nothing left to elect or move", || {
        let elected = connection.call(2, &electing("t", &[0, 1, 2])).replica_election_results.remove(0);
        let moves = connection.call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
        (elected.partition_result.iter().all(|it| it.error_code == 84) && moves.topics.is_empty()).then_some(())
    });
    eventually(PATIENCE, "the node to name three voters, and a leader among them", || {
        let quorum = connection.call(1, &quorum_of(METADATA)).topics.remove(0).partitions.remove(0);
        let voters = Vec::from_iter(quorum.current_voters.iter().map(|it| it.replica_id.0));
        (voters == [1, 2, 3] && voters.contains(&quorum.leader_id.0)).then_some(())
    });

    cluster[2].kill();
    for node in cluster.running() {
        let mut connection = Connection::open(node);
        eventually(PATIENCE, "the node to describe the topic without the one that is down", || {
            let partitions = connection.call(0, &paging(&["t"])).topics.remove(0).partitions;
            let carry_on = partitions.iter().filter(|it| matches!(it.leader_id.0, 1 | 3) && it.offline_replicas == [2]);
            (carry_on.count() == 3).then_some(())
        });
        eventually(PATIENCE, "the node to have the config", || {
            (stated(&mut connection, "t") == Ok(vec!["max.message.bytes=2000".to_owned()])).then_some(())
        });
    }
    eventually(PATIENCE, "a new partition to refuse a large batch", || {
        let produced = Connection::open(&cluster[cluster.leader("t", 2)]).produce("t", 2, filled(2000));
        assert!(produced.is_err());
        (produced == Err(10)).then_some(())
    });
    assert_eq!(cluster.any().connect().produce("t", 2, &[Message::new("small")]), 0);
}
