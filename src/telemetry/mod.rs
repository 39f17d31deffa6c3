//! How a node tells operators what it is doing.

mod activity;
mod events;
mod health;
mod logging;
pub mod traces;

pub use activity::Activity;
pub use events::{Announcement, EVENTS_TOPIC, Event};
pub use health::Health;
pub use logging::{LogFormat, log_fatal, start_logging};
