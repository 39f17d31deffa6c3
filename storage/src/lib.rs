//! One partition's files: Kafka record batches, and the segment log that holds them.
//!
//! All I/O is blocking. The crate knows no network, no Raft library and no model.

pub mod batch;
mod offset;

pub use offset::Offset;
