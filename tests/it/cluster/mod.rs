//! Several nodes.

mod faults;
mod groups;
mod kafka;
mod membership;
mod models;
mod pipelines;
mod recovery;
mod replication;
