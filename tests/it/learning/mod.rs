//! The learning loop: feedback, exports, replays, experiments and tuning.

mod adapters;
mod drift;
mod export;
pub mod feedback;
mod replay;
mod rollout;
mod tuning;
mod whole_loop;
