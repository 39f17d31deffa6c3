//! How a node tells operators what it is doing.

mod health;
mod logging;

pub use health::Health;
pub use logging::start_logging;
