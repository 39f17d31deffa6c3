//! What sets a replay's or a shadow's aide apart: its records are results, and its own results hold those beside the
//! new answers.

mod retained;
mod verdict;

pub use retained::{Answered, Retained, takes};
pub use verdict::{Verdict, last_turn, weigh};
