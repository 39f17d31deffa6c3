//! The ways in and out besides the Kafka port.

mod answers;
mod browsers;
mod calls;
mod formats;
mod grpc;
mod mirror;
mod openai;
mod registry;
