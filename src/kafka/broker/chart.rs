//! The cluster as one client is told of it: which nodes there are, where to reach them, and who leads what.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::directory::{Directory, broker_id, leader_epoch};
use crate::cluster::catalog::{Catalog, PartitionId, Profile};
use crate::cluster::view::{Phase, Picture};
use crate::cluster::{GroupId, NodeId, Term};
use crate::kafka::messages::{BrokerMetadata, PartitionMetadata};
use crate::kafka::wire::ErrorCode;
use crate::manifest::HostPort;

/// How long a node that has gone is still listed. librdkafka forgets a new leader, and loses a second, if the same answer
/// drops the old one.
const LINGER: Duration = Duration::from_secs(9);

pub struct Chart<'a> {
    directory: &'a Directory,
    catalog: Arc<Catalog>,
    picture: Arc<Picture>,
    /// This node, and the others that are up and serve their Kafka ports.
    addresses: BTreeMap<NodeId, HostPort>,
}

impl<'a> Chart<'a> {
    /// `own` is where this client finds this node.
    pub fn new(directory: &'a Directory, own: &HostPort) -> Chart<'a> {
        let (catalog, picture) = (directory.metadata().catalog(), directory.metadata().view().picture());
        let starting = |node| picture.last_report(node).is_some_and(|report| report.phase == Phase::Starting);
        let serving = catalog.nodes.iter().filter(|&(&node, _)| picture.is_up(node) && !starting(node));
        let mut addresses = BTreeMap::from_iter(serving.map(|(&node, member)| (node, address(&member.profile, own))));
        addresses.insert(picture.node, own.clone());
        Chart { directory, catalog, picture, addresses }
    }

    pub fn brokers(&self) -> Vec<BrokerMetadata> {
        let own = &self.addresses[&self.picture.node];
        let lingers = |node| self.picture.silence(node).is_some_and(|silence| silence < LINGER);
        let gone = self.catalog.nodes.iter().filter(|&(node, _)| lingers(*node) && !self.addresses.contains_key(node));
        let gone = gone.map(|(&node, member)| broker(node, address(&member.profile, own)));
        self.addresses.iter().map(|(&node, address)| broker(node, address.clone())).chain(gone).collect()
    }

    pub fn broker(&self, node: NodeId) -> Option<BrokerMetadata> {
        Some(broker(node, self.addresses.get(&node)?.clone()))
    }

    pub fn cluster_id(&self) -> String {
        self.directory.metadata().cluster_id().simple().to_string()
    }

    /// The metadata's leader. Any node takes the requests that clients send there, so this one stands in for none.
    pub fn controller(&self) -> i32 {
        let leader = self.picture.leader(GroupId::Metadata).map(|(node, _)| node);
        broker_id(leader.filter(|node| self.addresses.contains_key(node)).unwrap_or(self.picture.node))
    }

    /// Never one that is known to have been replaced, even if its successor has gone since: epochs must not go back.
    pub fn leader(&self, id: PartitionId) -> Option<(NodeId, Term)> {
        let node = self.picture.node;
        // The view lags behind this node's own replica.
        let own = self.directory.tenure(id).ok().map(|tenure| (node, tenure.term));
        let other = self.picture.leader(id).map(|(leader, claim)| (leader, claim.term));
        let other = other.filter(|(leader, _)| *leader != node && self.addresses.contains_key(leader));
        let newest = self.picture.last_claim(id).map(|claim| claim.term);
        own.into_iter().chain(other).find(|&(_, term)| Some(term) >= newest)
    }

    /// Whether it has no leader, and enough voters to elect one.
    pub fn is_electing(&self, id: PartitionId) -> bool {
        let is_viable = |voters: &[NodeId]| {
            2 * voters.iter().filter(|&node| self.addresses.contains_key(node)).count() > voters.len()
        };
        self.leader(id).is_none() && self.catalog.placement(id).is_some_and(|placement| is_viable(&placement.voters))
    }

    pub fn describe(&self, id: PartitionId) -> PartitionMetadata {
        let (leader, claim) = (self.leader(id), self.picture.last_claim(id));
        // Where it belongs, the preferred leader first, and then where it still is.
        let mut replicas = Vec::from_iter(self.catalog.placement(id).into_iter().flat_map(|placed| placed.members()));
        let present = claim.into_iter().flat_map(|claim| claim.voters.iter().chain(&claim.learners)).copied();
        for node in present.chain(leader.map(|(node, _)| node)) {
            if !replicas.contains(&node) {
                replicas.push(node);
            }
        }
        let those =
            |test: &dyn Fn(NodeId) -> bool| replicas.iter().copied().filter(|&it| test(it)).map(broker_id).collect();
        let in_sync = |node| {
            leader.is_some_and(|(leader, _)| node == leader || claim.is_some_and(|it| it.in_sync.contains(&node)))
        };
        let offline = |node| match node == self.picture.node {
            true => !self.directory.has_replica(id),
            false => !self.addresses.contains_key(&node),
        };
        PartitionMetadata {
            error: if leader.is_some() { ErrorCode::NONE } else { ErrorCode::LEADER_NOT_AVAILABLE },
            index: id.index as i32,
            leader_id: leader.map_or(-1, |(node, _)| broker_id(node)),
            leader_epoch: leader.map(|(_, term)| term).or(claim.map(|claim| claim.term)).map_or(-1, leader_epoch),
            replicas: those(&|_| true),
            in_sync_replicas: those(&in_sync),
            offline_replicas: those(&offline),
        }
    }
}

fn broker(node: NodeId, HostPort { host, port }: HostPort) -> BrokerMetadata {
    BrokerMetadata { node_id: broker_id(node), host, port: port.into(), rack: None }
}

/// A node that its peers reach by loopback is on this box, so a client from elsewhere finds it where it found this one.
fn address(profile: &Profile, own: &HostPort) -> HostPort {
    let on_this_box = profile.peer.as_ref().is_none_or(is_local) && is_local(&profile.kafka);
    let host = if on_this_box && !is_local(own) { &own.host } else { &profile.kafka.host };
    HostPort { host: host.clone(), port: profile.kafka.port }
}

fn is_local(address: &HostPort) -> bool {
    address.is_loopback() || address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_from_elsewhere_is_sent_to_loopback_only_if_the_node_is_on_another_box() {
        let named = |peer: &str, kafka: &str, own: &str| {
            let kafka: HostPort = kafka.parse().unwrap();
            let profile = Profile { peer: peer.parse().ok(), http: kafka.clone(), kafka, labels: [].into() };
            address(&profile, &own.parse().unwrap()).to_string()
        };
        assert_eq!(named("127.0.0.1:2", "127.0.0.1:9093", "10.0.0.1:9092"), "10.0.0.1:9093");
        assert_eq!(named("127.0.0.2:2", "127.0.0.2:9093", "127.0.0.1:9092"), "127.0.0.2:9093");
        assert_eq!(named("127.0.0.1:2", "box:9093", "10.0.0.1:9092"), "box:9093");
        // A port that a container publishes.
        assert_eq!(named("node2:2", "localhost:9093", "10.0.0.1:9092"), "localhost:9093");
    }
}
