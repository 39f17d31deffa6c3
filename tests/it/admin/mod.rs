//! Administering topics through the Kafka port.

mod cluster;
mod configs;
mod partitions;
pub mod replicas;
mod rights;
