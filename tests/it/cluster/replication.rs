//! Records on their way to every replica.

use crate::support::{Cluster, Message, Node};

#[test]
fn a_topic_that_is_made_on_three_nodes_has_a_replica_on_each() {
    let cluster = Cluster::start(3);
    cluster[2].apply("topics.orders.partitions = 6").success();
    assert_eq!(cluster.bootstrap().split(',').count(), 3);
    for row in cluster.settle().partitions {
        assert_eq!(row.replicas.in_sync.len(), 3);
    }
}

#[test]
fn a_node_grows_to_three_and_then_loses_a_box_and_nothing_else() {
    let mut cluster = Cluster::around(Node::with_manifest("topics.orders.partitions = 3"));
    for partition in 0..3 {
        cluster[1].connect().produce("orders", partition, &[Message::new("alone")]);
    }
    cluster.join(Node::options());
    for row in cluster.settle().partitions {
        assert_eq!((row.replicas.voters.len(), row.replicas.learners.len()), (1, 1));
    }
    cluster.join(Node::options());
    let settled = cluster.settle();
    let mut leaders = Vec::from_iter(settled.partitions.iter().map(|row| row.replicas.leader.unwrap().0));
    leaders.sort();
    assert_eq!(leaders, [1, 2, 3]);

    cluster[1].kill();
    for partition in 0..3 {
        let leader = cluster.leader("orders", partition);
        assert_eq!(cluster[leader].connect().produce("orders", partition, &[Message::new("after")]), 1);
    }
    cluster[1].restart();
    cluster.settle();
    cluster[2].stop();
    cluster[2].restart();
    cluster.settle();
}
