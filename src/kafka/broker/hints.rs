//! Tells a client that has come to the wrong node where the leader is, which saves it a Metadata request.

use std::collections::BTreeSet;

use super::chart::Chart;
use super::directory::{Directory, TopicKey, broker_id, leader_epoch, partition_id};
use crate::cluster::NodeId;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::HostPort;

pub struct Hints<'a> {
    directory: &'a Directory,
    address: &'a HostPort,
    /// Made at the first need, which most responses never have.
    chart: Option<Chart<'a>>,
    named: BTreeSet<NodeId>,
}

impl<'a> Hints<'a> {
    pub fn new(directory: &'a Directory, address: &'a HostPort) -> Hints<'a> {
        Hints { directory, address, chart: None, named: BTreeSet::new() }
    }

    pub fn add_to_produce(mut self, response: &mut ProduceResponse, version: i16) {
        for ProducedTopic { name, id, partitions } in &mut response.topics {
            for partition in partitions {
                let topic = TopicKey::in_version(version, name, *id);
                partition.current_leader = self.leader(topic, partition.index, partition.error).unwrap_or_default();
            }
        }
        response.node_endpoints = self.endpoints();
    }

    pub fn add_to_fetch(mut self, response: &mut FetchResponse, version: i16) {
        for FetchedTopic { name, id, partitions } in &mut response.topics {
            for partition in partitions {
                let topic = TopicKey::in_version(version, name, *id);
                partition.current_leader = self.leader(topic, partition.index, partition.error).unwrap_or_default();
            }
        }
        response.node_endpoints = self.endpoints();
    }

    fn leader(&mut self, topic: TopicKey, index: i32, error: ErrorCode) -> Option<CurrentLeader> {
        if !matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH) {
            return None;
        }
        let id = partition_id(self.directory.listing().topic(topic).ok()?, index).ok()?;
        let (node, term) = self.chart.get_or_insert_with(|| Chart::new(self.directory, self.address)).leader(id)?;
        self.named.insert(node);
        Some(CurrentLeader { node_id: broker_id(node), epoch: leader_epoch(term) })
    }

    fn endpoints(self) -> Vec<BrokerMetadata> {
        self.named.iter().filter_map(|&node| self.chart.as_ref()?.broker(node)).collect()
    }
}
