//! Keeps other sites' pages from calling the node through their visitor's browser, unless their origin is allowed. It
//! is no authentication.
//!
//! A browser says in `Origin` and `Sec-Fetch-Site` whose page makes a request. A site that points its own name at this
//! node's address passes for the node's own page, but then that name is in `Host`. No page can forge any of these.

mod hosts;
mod origins;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub use self::hosts::HostName;
pub use self::origins::Origin;
use super::error::{ErrorBody, ErrorKind};
use crate::cluster::catalog::Profile;

/// Sent by Fatwood's commands, which may then call the node by any name. No page can set a header that starts `Sec-`.
pub const COMMAND_HEADER: &str = "sec-fatwood-command";

pub struct Guard {
    names: BTreeSet<HostName>,
    origins: BTreeSet<Origin>,
    /// Whether the listener is beyond loopback.
    is_exposed: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error(
        "pages from {0:?} may not call this node; open its console at the node's own address, or start it with \
         --allow-origin. A reverse proxy must pass the Host header on unchanged"
    )]
    Origin(String),
    #[error("other sites' pages may not call this node; type its address into the browser")]
    Site,
    #[error("this node does not go by the name {0}; call it by its IP address, or start it with --allow-host {0}")]
    Host(HostName),
    #[error("the Host header names no host; call the node by its IP address")]
    Garbled,
}

impl Guard {
    /// Besides the `allowed` names, a node goes by its machine's and by those that it advertises.
    pub fn new(listener: IpAddr, profile: &Profile, allowed: &BTreeSet<HostName>) -> Guard {
        let advertised = [&profile.http, &profile.kafka].into_iter().chain(&profile.peer);
        let advertised = advertised.filter_map(|address| address.host.parse().ok());
        let names = advertised.chain(HostName::of_this_machine()).chain(allowed.iter().cloned()).collect();
        Guard { names, origins: BTreeSet::new(), is_exposed: !listener.is_loopback() }
    }

    /// Lets the pages of these origins call the routes for records.
    pub fn allowing(self, origins: BTreeSet<Origin>) -> Guard {
        Guard { origins, ..self }
    }

    pub(super) async fn screen(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
        match guard.check(&request) {
            Ok(None) => next.run(request).await,
            Ok(Some(origin)) => origins::receive(origin, request, next).await,
            Err(refusal) => ErrorBody::new(ErrorKind::Forbidden, refusal).into_response(),
        }
    }

    /// Gives the origin, if it is another site's that is allowed. The node's own page stays that even if it is listed.
    fn check(&self, request: &Request) -> Result<Option<HeaderValue>, Refusal> {
        let guest = check_origin(request).and(check_site(request)).map(|()| None).or_else(|refusal| {
            let is_allowed = |header: &&HeaderValue| self.origins.iter().any(|origin| origin.is(header));
            request.headers().get(ORIGIN).filter(is_allowed).map(|header| Some(header.clone())).ok_or(refusal)
        })?;
        self.check_host(request).map(|()| guest)
    }

    /// A request without one is no browser's.
    fn check_host(&self, request: &Request) -> Result<(), Refusal> {
        let path = request.uri().path();
        // Load balancers and scrapers send whatever name they were given.
        let is_probe = self.is_exposed && (path == "/metrics" || path.starts_with("/health/"));
        if is_probe || request.headers().contains_key(COMMAND_HEADER) {
            return Ok(());
        }
        let is_own =
            |name: &HostName| name.is_beyond_dns() || self.names.contains(name) || self.is_exposed && name.is_private();
        request.headers().get_all(HOST).iter().try_for_each(|host| {
            let name = HostName::in_header(&text(host)).ok_or(Refusal::Garbled)?;
            if is_own(&name) { Ok(()) } else { Err(Refusal::Host(name)) }
        })
    }
}

/// The scheme is not compared, since a proxy may have added TLS.
fn check_origin(request: &Request) -> Result<(), Refusal> {
    let host = request.headers().get(HOST).map(text).unwrap_or_default();
    let is_own = |origin: &str| {
        let (authority, default_port) = match origin.split_once("://") {
            Some(("http", authority)) => (authority, ":80"),
            Some(("https", authority)) => (authority, ":443"),
            _ => return false,
        };
        !host.is_empty() && (authority == host || host.strip_suffix(default_port) == Some(authority))
    };
    let foreign = request.headers().get_all(ORIGIN).iter().map(text).find(|origin| !is_own(origin));
    foreign.map_or(Ok(()), |origin| Err(Refusal::Origin(origin)))
}

/// A link to the console may be followed, as the site that has the link learns nothing by it.
fn check_site(request: &Request) -> Result<(), Refusal> {
    let says = |name, value: &str| request.headers().get(name).is_some_and(|said| said == value);
    let is_link = (request.method(), request.uri().path()) == (&Method::GET, "/")
        && says("sec-fetch-mode", "navigate")
        && says("sec-fetch-dest", "document");
    let is_own = request.headers().get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none");
    if is_own || is_link { Ok(()) } else { Err(Refusal::Site) }
}

fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()
}
