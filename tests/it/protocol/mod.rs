//! The Kafka protocol, request by request. Messages go through `kafka-protocol`, which shares no code with the node.

pub mod batches;
pub mod connection;
mod fetch;
pub mod groups;
mod hostile;
mod produce;
pub mod topics;
mod versions;
