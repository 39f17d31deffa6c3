//! TLS for the Kafka, HTTP and gRPC ports, and for the commands that call them.

mod acceptor;
mod files;
mod stream;
mod trust;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use acceptor::{Accepted, Acceptor};
pub use files::{Files, TlsError};
pub use stream::Stream;
pub use trust::{Connector, Trust};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
