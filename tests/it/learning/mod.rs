//! The learning loop: feedback, exports, replays, experiments and tuning.
