//! What every request that a node makes of an outside server has in common.

use std::net::IpAddr;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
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

/// Such a server is never reached through a proxy.
pub fn is_loopback(url: &str) -> bool {
    let is_own = |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    url.parse().is_ok_and(|uri: Uri| uri.host().is_some_and(|host| is_own(host.trim_matches(['[', ']']))))
}
