//! Fatwood's inference engine. It runs models that generate, classify and embed, and knows no log or network.
//!
//! A request goes through the modules in this order:
//!
//! - `model` is the caller's handle. `prepare` turns the request into tokens, with the help of `text`.
//! - `runner` is the engine's thread, on which the models take turns.
//! - `scheduler` chooses each step's batch, and keeps the books of the paged KV cache.
//! - `models` are the architectures, written over the operations of a `backend`.
//! - `sampling` picks each next token.

pub mod backend;
mod engine;
mod load_error;
mod model;
pub mod models;
mod prepare;
mod request;
mod response;
mod runner;
mod sampling;
mod scheduler;
mod text;
pub mod types;

pub use engine::{Engine, EngineOptions, MODEL_FILES};
pub use load_error::LoadError;
pub use model::{Model, Pending, Slot};
pub use models::inspect;
pub use prepare::Prepared;
pub use request::{Input, InputSize, Message, Request, RequestError, Role};
pub use response::{FinishReason, ModelError, Output, Response};
pub use runner::ModelStats;
pub use sampling::{Sampling, SamplingOptions};
pub use types::{PAGE_TOKENS, PageId, Precision, Task, TokenId};
