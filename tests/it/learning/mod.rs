//! The learning loop: feedback, exports, replays, experiments and tuning.

mod export;
pub mod feedback;
mod replay;
mod tuning;
mod whole_loop;
