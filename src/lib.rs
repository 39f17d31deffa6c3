//! Fatwood: a Kafka-compatible log and an inference server in one binary.
//!
//! Each group of modules below imports only from the groups under it. `docs/architecture.md` follows a record through
//! them.

pub mod cli;

pub mod service;

pub mod node;

pub mod grpc;
pub mod http;
pub mod kafka;

pub mod browse;
pub mod calls;
pub mod learning;
pub mod mirror;
pub mod registry;

pub mod backup;
pub mod pipeline;

pub mod context;

pub mod auth;
pub mod coordinator;
pub mod models;
pub mod record;

pub mod partition;

pub mod cluster;
pub mod port;

pub mod manifest;
pub mod telemetry;
pub mod tls;

mod https;
