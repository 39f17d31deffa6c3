//! Administering topics through the Kafka port.

mod cluster;
mod configs;
mod partitions;
mod rights;
