//! What the nodes agree on, and the Raft groups through which they agree.

pub mod catalog;
