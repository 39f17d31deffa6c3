//! Constrained decoding: an answer may only go on with tokens that keep it on its way to JSON that fits a schema.
//!
//! A `schema` within the limits on its `extent` is compiled to a `grammar` over the model's `vocabulary`, on the
//! caller's thread. The model's thread then follows each answer through the grammar with a `cursor`, in one of
//! its `lanes`.

mod cursor;
mod extent;
mod grammar;
mod lanes;
mod schema;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use cursor::Cursor;
pub use grammar::{Grammar, Grammars, laid_out};
pub use lanes::Lanes;
pub use schema::{JsonSchema, NamedSchema, ResponseFormat, SchemaError};
