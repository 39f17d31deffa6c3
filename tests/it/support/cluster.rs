//! Several nodes that have joined each other.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use fatwood::cluster::NodeId;
use fatwood::http::{Replicas, Replication};

use super::node::{Node, NodeOptions};
use super::wait::{PATIENCE, eventually};

/// Indexed by node id. A busy machine can cause an election at any time, so a test must not count on who leads.
pub struct Cluster {
    pub nodes: BTreeMap<u64, Node>,
}

impl Cluster {
    /// Returns once it has settled.
    #[track_caller]
    pub fn start(size: usize) -> Cluster {
        Cluster::start_with(size, Node::options)
    }

    #[track_caller]
    pub fn start_with(size: usize, options: impl Fn() -> NodeOptions) -> Cluster {
        let mut cluster = Cluster::around(options().start());
        (1..size).for_each(|_| _ = cluster.join(options()));
        cluster.settle();
        cluster
    }

    pub fn around(first: Node) -> Cluster {
        Cluster { nodes: [(1, first)].into() }
    }

    /// Returns the new node's id, once it is ready.
    #[track_caller]
    pub fn join(&mut self, options: NodeOptions) -> u64 {
        let token = self.any().run(&["cluster", "token"]).success();
        let node = options.flags(&["--join", token.trim()]).start();
        let id = node.id();
        self.nodes.insert(id, node);
        id
    }

    /// A node that runs.
    pub fn any(&self) -> &Node {
        self.running().next().expect("no node runs")
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.is_running())
    }

    /// The Kafka listeners of all nodes, for a client's bootstrap list.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.nodes.values().map(Node::kafka)).join(",")
    }

    /// Waits until every node that runs sees every group in its place and in sync.
    #[track_caller]
    pub fn settle(&self) -> Replication {
        eventually(PATIENCE, "the cluster to settle", || {
            let mut seen = self.running().map(Node::replication).collect::<Vec<_>>();
            seen.iter().all(|replication| replication.settled).then(|| seen.remove(0))
        })
    }

    /// Waits until a node that runs leads the partition, and gives its id.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: u32) -> u64 {
        eventually(PATIENCE, &format!("a leader of {topic}/{partition}"), || {
            let NodeId(leader) = self.any().replicas(topic, partition)?.leader?;
            self.nodes.get(&leader).is_some_and(Node::is_running).then_some(leader)
        })
    }
}

impl Node {
    #[track_caller]
    pub fn id(&self) -> u64 {
        fatwood::cluster::Seat::load(&self.data_folder()).unwrap().expect("the node has no seat").node.0
    }

    #[track_caller]
    pub fn replication(&self) -> Replication {
        serde_json::from_str(&self.get("/api/cluster").1).unwrap()
    }

    #[track_caller]
    pub fn replicas(&self, topic: &str, partition: u32) -> Option<Replicas> {
        let mut all = self.replication().partitions.into_iter();
        Some(all.find(|row| (row.topic.as_str(), row.partition) == (topic, partition))?.replicas)
    }
}

impl Index<u64> for Cluster {
    type Output = Node;

    fn index(&self, id: u64) -> &Node {
        &self.nodes[&id]
    }
}

impl IndexMut<u64> for Cluster {
    fn index_mut(&mut self, id: u64) -> &mut Node {
        self.nodes.get_mut(&id).expect("no such node")
    }
}
