//! What the tests stand on: a running node, ways to talk to it, and waiting with a deadline.

pub mod authority;
pub mod cluster;
pub mod command;
pub mod models;
pub mod node;
pub mod notices;
pub mod port;
pub mod python;
pub mod real_client;
pub mod records;
pub mod wait;

pub use authority::Authority;
pub use cluster::Cluster;
pub use command::{Finished, fatwood, project_file};
pub use node::Node;
pub use notices::Notices;
pub use real_client::RealClient;
pub use records::{Connection, Message, Stored};
pub use wait::{PATIENCE, eventually};
