//! Fatwood's inference engine. It runs models that generate, classify and embed, and knows no log or network.
//!
//! A request goes through the modules in this order:
//!
//! - `model` is the caller's handle. `prepare` turns the request into tokens, with the help of `text` and `tools`.
//! - `runner` holds it in the model's backlog until a replica on some `device` has room, and steps that replica.
//!   `precedence` is the order in which it waits.
//! - `scheduler` chooses each step's batch, and keeps the books of the paged KV cache.
//! - `models` are the architectures, written over the operations of a `backend`.
//! - `sampling` says how the backend is to draw each next token, and a `constraint` which tokens it may draw.
//!
//! `adapter` reads and writes LoRA adapters, which the models apply.
//! `selftest` checks a device's backend against the CPU's, and `tuning` trains adapters.

pub mod adapter;
pub mod backend;
mod constraint;
mod device;
mod device_error;
mod engine;
mod load_error;
mod model;
pub mod models;
mod precedence;
mod prepare;
mod request;
mod response;
mod runner;
mod sampling;
mod scheduler;
mod selftest;
mod text;
mod tools;
pub mod tuning;
pub mod types;

pub use adapter::ADAPTER_FILES;
pub use constraint::{JsonSchema, NamedSchema, ResponseFormat, SchemaError};
pub use device::{DeviceChoice, DeviceMemory, StartError};
pub use device_error::DeviceError;
pub use engine::{Engine, EngineOptions, MODEL_FILES};
pub use load_error::LoadError;
pub use model::{Model, Pending, Slot};
pub use models::{inspect, weight_files};
pub use precedence::OVERTAKES_MAX;
pub use prepare::Prepared;
pub use request::{Input, InputSize, Message, Request, RequestError, Role};
pub use response::{Candidate, FinishReason, Listener, ModelError, Output, Piece, Response, TokenLogprob};
pub use runner::{BatchSizes, ModelStats, Replica};
pub use sampling::{Logprobs, Penalties, Sampling, SamplingOptions};
pub use selftest::Check;
pub use tools::{Function, ToolCall, ToolChoice, Tools};
pub use types::{PAGE_TOKENS, PageId, Precision, Task, TokenId};
