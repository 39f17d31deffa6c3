//! How a node tells operators what it is doing.

mod events;
mod health;
mod logging;

pub use events::{Announcement, Event};
pub use health::Health;
pub use logging::start_logging;
