//! How many connections there may be, and for how long.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_address: usize,
    /// How long a connection may have no request under way.
    pub idle: Duration,
    /// How long a new connection has for TLS and SASL.
    pub login: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            connections: 50_000,
            connections_per_address: 20_000,
            idle: Duration::from_mins(30),
            login: Duration::from_secs(30),
        }
    }
}
