//! Administering topics through the Kafka port.

mod cluster;
pub mod configs;
mod partitions;
pub mod replicas;
mod rights;
