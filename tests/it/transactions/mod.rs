//! Transactions, request by request, against what Kafka does.

mod admin;
mod brokers;
mod cleanup;
mod crashes;
mod fencing;
mod offsets;
mod pipelines;
mod producer;
mod reading;
mod strays;
mod versions;

pub use self::brokers::Brokers;
pub use self::cleanup::deleting_records;
pub use self::producer::{Producer, added, staged};
use crate::protocol::connection::node_with_topic;
use crate::support::Node;

const STALE_EPOCH: i16 = 47;
const INVALID_STATE: i16 = 48;
const WRONG_PRODUCER: i16 = 49;
const CONCURRENT: i16 = 51;
const UNSTABLE: i16 = 88;
pub const FENCED: i16 = 90;

const NOTHING: [&str; 0] = [];

/// A node with the topic `t`, and a producer for each transactional id.
fn node_with_producers<const N: usize>(partitions: i32, ids: [&str; N]) -> (Node, Brokers, [Producer; N]) {
    let (node, _) = node_with_topic(partitions);
    let address = node.kafka();
    (node, Brokers::at(&address), ids.map(|id| Producer::start(&address, id)))
}
