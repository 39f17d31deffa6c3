//! What a record says: its decoded value, the request in it, and templates and expressions over it.

mod answer;
mod background;
mod bounds;
mod expression;
mod feedback;
mod framed;
mod judged;
mod numbers;
mod request;
mod schema;
pub mod schemas;
mod scope;
mod sight;
mod strict;
mod template;
mod tools;
mod value;

pub use answer::{Choice, Generated};
pub use background::Background;
pub use expression::Expression;
pub use feedback::{Feedback, FeedbackError};
pub use judged::{Judged, Postmark};
pub use request::{BodyError, RequestBody};
pub use scope::Scope;
pub use sight::{Names, Sight};
pub use template::{Template, TemplateError};
pub use value::{DecodeError, Decoded, prose};
