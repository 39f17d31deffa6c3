//! What feedback says. It is read from `<pipeline>.judged`, where the pipeline's joiner has put each with its result.

mod lesson;
mod newest;

pub use lesson::Lesson;
pub use newest::{Judgements, newest};
