//! The node's log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// openraft reports its routine work, and as errors the failures that we report ourselves.
const DEFAULT_FILTER: &str = "warn,fatwood=info,openraft=off";

/// `FATWOOD_LOG` chooses what is logged, in the syntax of `RUST_LOG`.
pub fn start_logging() {
    let filter = EnvFilter::try_from_env("FATWOOD_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    log.with_writer(stderr).with_ansi(stderr().is_terminal()).init();
}
