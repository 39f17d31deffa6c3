//! The inference engine.

pub mod backend;
pub mod load_error;
pub mod models;
pub mod types;
