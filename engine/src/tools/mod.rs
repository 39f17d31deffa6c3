//! Function calling.
//!
//! A request `offer`s functions. The `conversation` that the chat template is given describes them, and earlier calls,
//! in the model's `dialect`. The `reader` takes calls out of the answer's text, and where they must fit their schemas,
//! the answer is constrained to a `syntax`.

mod conversation;
mod dialect;
mod offer;
mod reader;
mod syntax;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use conversation::{Conversation, Manner};
pub(crate) use dialect::Dialect;
pub use offer::{Function, ToolCall, ToolChoice, Tools};
pub(crate) use reader::CallReader;
pub(crate) use syntax::syntax;
