//! The Kafka protocol: the broker that serves it and a small client, on one codec.
//!
//! `wire` knows the encodings, `messages` lists each API's fields and versions, and `broker` gives them their meaning.

mod broker;
pub mod client;
mod messages;
mod wire;

pub use broker::{Broker, Entrance, Limits};
