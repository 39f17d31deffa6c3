//! The ways in and out besides the Kafka port.

mod answers;
mod formats;
mod grpc;
mod openai;
mod registry;
