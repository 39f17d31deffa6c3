//! Fatwood: a Kafka-compatible log and an inference server in one binary.

pub mod cluster;
pub mod coordinator;
pub mod manifest;
pub mod models;
pub mod partition;
