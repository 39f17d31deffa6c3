//! What every request that a node makes of an outside server has in common.

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// It trusts the system's certificates, and leaves each status for the caller to judge.
pub fn agent_config() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::tls::provider())
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("fatwood/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
}
