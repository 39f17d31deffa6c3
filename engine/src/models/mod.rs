//! The architectures, each written once for every backend.

mod network;

pub use network::{Decoder, Encoder, Network, Span};
