//! Several nodes.

mod faults;
mod groups;
mod joining;
mod kafka;
mod membership;
mod models;
mod pipelines;
pub mod recovery;
mod replication;
mod status;
