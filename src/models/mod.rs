//! Where models come from (the Hugging Face [`Hub`], a folder, another node, the log or a server that runs them),
//! and the [`Library`] of those that are loaded.

mod answer;
mod backend;
pub(crate) mod breaker;
mod edition;
mod error;
mod folder;
mod hub;
mod job;
mod library;
mod remote;
mod roster;
mod served;
mod sharing;
mod store;

pub use answer::{Answer, Listener};
pub use breaker::BreakerFigures;
pub use error::ModelError;
pub use folder::{Inventory, Item, Layout, TRAINING_FILE};
pub use hub::{Hub, HubError, PullError, Pulled};
pub use library::{AdapterFiles, Key, Library, LoadedModel, ModelFiles};
pub use remote::{REMOTE_DEVICE, Subject};
pub use roster::{Hold, Roster, is_needed, showing_figures};
pub use served::{AskError, Prepared, Served};
pub use sharing::{audit_copy, copies_in};
