//! What the tests stand on: a running node, ways to talk to it, and waiting with a deadline.

pub mod command;
pub mod node;
pub mod python;
pub mod wait;

pub use command::{Finished, fatwood};
pub use node::Node;
pub use wait::{PATIENCE, eventually};
