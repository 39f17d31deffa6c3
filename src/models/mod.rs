//! Where models come from: the Hugging Face [`Hub`] or a folder, and the [`Library`] of those that are loaded.

mod folder;
mod hub;
mod library;
mod roster;

pub use hub::{Hub, HubError};
pub use library::{Key, Library, LoadedModel, ModelError};
pub use roster::Roster;
