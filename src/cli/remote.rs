//! The node that a command talks to.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Request, Response, Uri};
use ureq::middleware::MiddlewareNext;
use ureq::{Agent, Body, SendBody};
use uuid::Uuid;

use super::credentials::{Credentials, Misuse};
use crate::cluster::NodeId;
use crate::http::{COMMAND_HEADER, Changes, Departure, ErrorBody, JoinToken, Redriven, Status};
use crate::kafka::client::{Access, Client, Login};
use crate::manifest::{HostPort, Manifest, Name};
use crate::tls::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A change has no such limit, since it may have to download a model.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// Far above the status of the most partitions that a cluster can have, with the longest names.
const BODY_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The node's HTTP address, with https:// if it has TLS
    #[arg(long, env = "FATWOOD_URL", default_value = "http://127.0.0.1:8092", value_parser = http_url)]
    url: Uri,

    #[command(flatten)]
    credentials: Credentials,

    /// Kept, so that a password is asked for once.
    #[arg(skip)]
    gathered: Arc<OnceLock<(Option<Login>, Trust)>>,
}

impl Remote {
    /// Another node of the same cluster.
    pub fn at(&self, http: &HostPort) -> Result<Remote> {
        Ok(Remote { url: format!("{}://{http}", self.url.scheme_str().unwrap_or("http")).parse()?, ..self.clone() })
    }

    pub fn status(&self) -> Result<Status> {
        self.get("status")
    }

    pub fn apply(&self, manifest: &Manifest, dry_run: bool) -> Result<Changes> {
        self.post(&format!("apply?dry_run={dry_run}"), manifest)
    }

    pub fn delete(&self, kind: &str, name: &Name) -> Result<Changes> {
        self.read(self.agent()?.delete(self.route(&format!("{kind}/{name}"))).call())
    }

    /// `verb` is `pause` or `resume`.
    pub fn steer(&self, pipeline: &Name, verb: &str) -> Result<Changes> {
        self.order(&format!("pipelines/{pipeline}/{verb}"))
    }

    pub fn redrive(&self, pipeline: &Name) -> Result<Redriven> {
        self.order(&format!("pipelines/{pipeline}/redrive"))
    }

    pub fn token(&self, life: Duration) -> Result<JoinToken> {
        self.order(&format!("cluster/token?life_seconds={}", life.as_secs()))
    }

    pub fn remove(&self, node: NodeId) -> Result<Departure> {
        self.read(self.agent()?.delete(self.route(&format!("cluster/nodes/{node}"))).call())
    }

    /// Takes a second, unless the node is gone before that.
    pub fn departure(&self, node: NodeId) -> Result<Departure> {
        self.get(&format!("cluster/nodes/{node}"))
    }

    /// Has no time limit.
    pub fn backup(&self) -> Result<impl Read + use<>> {
        Ok(self.accept(self.agent()?.post(self.route("backups")).send_empty())?.into_body().into_reader())
    }

    /// A `GET` whose answer is a file's bytes.
    pub fn file(&self, route: &str) -> Result<impl Read + use<>> {
        Ok(self.accept(self.agent()?.get(self.route(route)).call())?.into_body().into_reader())
    }

    pub fn confirm_backup(&self, id: Uuid) -> Result<()> {
        let request = self.agent()?.post(self.route(&format!("backups/{id}/stored")));
        self.accept(request.config().timeout_global(Some(STATUS_TIMEOUT)).build().send_empty()).map(drop)
    }

    /// Connects to the Kafka port that `status` names.
    pub async fn kafka(&self, status: &Status) -> Result<Client> {
        let named = &status.nodes.first().context("the status names no node")?.node.kafka;
        let (bound, host) = (named.parse::<SocketAddr>().ok(), self.url.host());
        let address = match (bound, host) {
            (Some(every), Some(host)) if every.ip().is_unspecified() => format!("{host}:{}", every.port()),
            _ => named.clone(),
        };
        let (login, trust) = self.gather()?;
        let tls = status.tls.then(|| trust.connector()).transpose()?;
        // Both ports show one certificate, and it has just passed for the URL's host.
        let first_name = bound.and(host).map(str::to_owned);
        Ok(Client::connect_with(&address, Access { tls, first_name, login: login.clone() }).await?)
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.read(self.agent()?.get(self.route(route)).config().timeout_global(Some(STATUS_TIMEOUT)).build().call())
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.agent()?.post(self.route(route)).send_json(body))
    }

    pub fn put(&self, route: &str, body: &impl Serialize) -> Result<()> {
        self.accept(self.agent()?.put(self.route(route)).send_json(body)).map(drop)
    }

    pub fn patch(&self, route: &str, body: &impl Serialize) -> Result<()> {
        self.accept(self.agent()?.patch(self.route(route)).send_json(body)).map(drop)
    }

    /// A `POST` without a body.
    pub fn order<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.read(self.agent()?.post(self.route(route)).send_empty())
    }

    /// A `DELETE` whose answer says nothing more.
    pub fn discard(&self, route: &str) -> Result<()> {
        self.accept(self.agent()?.delete(self.route(route)).call()).map(drop)
    }

    fn route(&self, route: &str) -> String {
        format!("{}/api/{route}", self.url.to_string().trim_end_matches('/'))
    }

    fn gather(&self) -> Result<&(Option<Login>, Trust)> {
        if let Some(gathered) = self.gathered.get() {
            return Ok(gathered);
        }
        let (trust, login) = (self.credentials.trust()?, self.credentials.login()?);
        Ok(self.gathered.get_or_init(|| (login, trust)))
    }

    fn agent(&self) -> Result<Agent> {
        let (login, trust) = self.gather()?;
        let authorization = login.as_ref().map(authorization).transpose()?;
        let sign = move |mut request: Request<SendBody>, next: MiddlewareNext| {
            // This lets `--url` have any name that leads to the node.
            request.headers_mut().insert(COMMAND_HEADER, HeaderValue::from_static("1"));
            request.headers_mut().extend(authorization.clone().map(|value| (AUTHORIZATION, value)));
            next.handle(request)
        };
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).middleware(sign);
        Ok(config.tls_config(trust.for_http()?).timeout_connect(Some(CONNECT_TIMEOUT)).build().into())
    }

    fn read<T: DeserializeOwned>(&self, response: Result<Response<Body>, ureq::Error>) -> Result<T> {
        let mut response = self.accept(response)?;
        let body = response.body_mut().with_config().limit(BODY_BYTES_MAX).read_json();
        body.map_err(|_| self.foreign(&response))
    }

    /// Lets only a success through.
    fn accept(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let mut response = response.map_err(|cause| self.unanswered(cause))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let error = response.body_mut().read_json::<ErrorBody>();
        Err(error.map_or_else(|_| self.foreign(&response), Into::into))
    }

    fn unanswered(&self, cause: ureq::Error) -> anyhow::Error {
        let url = &self.url;
        let tls = match &cause {
            ureq::Error::Rustls(tls) => Some(tls),
            ureq::Error::Io(cause) => cause.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        match tls {
            None => anyhow!("no node answers at {url} ({cause}); start one with `fatwood serve`, or set --url"),
            Some(rustls::Error::InvalidMessage(_)) => anyhow!("{url} does not speak TLS; use http:// in --url"),
            Some(tls @ rustls::Error::AlertReceived(_)) => anyhow!("{url} refused TLS ({tls}); check --client-cert"),
            Some(tls) if tls.to_string().contains("CaUsedAsEndEntity") => {
                anyhow!("cannot trust {url}, whose certificate is an authority's; give it one with CA:FALSE")
            }
            Some(tls) => anyhow!("cannot trust {url} ({tls}); check --url, and name its authority with --ca-file"),
        }
    }

    fn foreign(&self, response: &Response<Body>) -> anyhow::Error {
        anyhow!("{} answered {}, but not as a Fatwood node does; check --url", self.url, response.status())
    }
}

/// Any text, as one part of a route.
pub fn in_path(text: &str) -> String {
    let escape = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(escape).collect()
}

fn authorization(Login { user, secret }: &Login) -> Result<HeaderValue, Misuse> {
    let text = match user.as_str() {
        "" => format!("Bearer {secret}"),
        user => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))),
    };
    let mut value = HeaderValue::try_from(text).map_err(|_| Misuse("that is not an API key".to_owned()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn http_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or("expected a URL like http://127.0.0.1:8092")
}

/// Whether the node did not answer, or cannot for now, as in an election.
pub fn may_pass(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_none_or(|error: &ErrorBody| error.kind().may_pass())
}
