//! The Kafka protocol, request by request. Messages go through `kafka-protocol`, which shares no code with the node.

mod batches;
pub mod connection;
mod fetch;
mod groups;
mod hostile;
mod produce;
mod topics;
mod versions;
