//! What a record says: its decoded value, the request in it, and templates over it.

mod request;
mod template;
mod value;

pub use request::{BodyError, RequestBody};
pub use template::{Template, TemplateError};
pub use value::{DecodeError, Decoded};
