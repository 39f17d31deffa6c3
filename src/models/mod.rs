//! Where models come from (the Hugging Face [`Hub`], a folder or another node), and the [`Library`] of those that are
//! loaded.

mod edition;
mod error;
mod folder;
mod hub;
mod job;
mod library;
mod roster;
mod served;
mod sharing;

pub use error::ModelError;
pub use hub::{Hub, HubError, PullError, Pulled};
pub use library::{Key, Library, LoadedModel};
pub use roster::{Hold, Roster, is_needed};
pub use served::{Answer, AskError, Listener, Prepared, Served};
pub use sharing::{audit_copy, copies_in};
