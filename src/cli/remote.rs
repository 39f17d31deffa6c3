//! The node that a command talks to.

use std::io::Read;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use ureq::http::{HeaderValue, Request, Response, Uri};
use ureq::middleware::MiddlewareNext;
use ureq::{Agent, Body, SendBody};
use uuid::Uuid;

use crate::cluster::NodeId;
use crate::http::{COMMAND_HEADER, Changes, Departure, ErrorBody, JoinToken, Status};
use crate::kafka::client::Client;
use crate::manifest::{HostPort, Manifest, Name};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A change has no such limit, since it may have to download a model.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// Far above the status of the most partitions that a cluster can have, with the longest names.
const BODY_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The node's HTTP address
    #[arg(long, env = "FATWOOD_URL", default_value = "http://127.0.0.1:8092", value_parser = plain_http)]
    url: Uri,
}

impl Remote {
    pub fn at(http: &HostPort) -> Result<Remote> {
        Ok(Remote { url: format!("http://{http}").parse()? })
    }

    pub fn status(&self) -> Result<Status> {
        self.get("status")
    }

    pub fn apply(&self, manifest: &Manifest, dry_run: bool) -> Result<Changes> {
        self.read(agent().post(self.route("apply")).query("dry_run", dry_run.to_string()).send_json(manifest))
    }

    pub fn delete(&self, kind: &str, name: &Name) -> Result<Changes> {
        self.read(agent().delete(self.route(&format!("{kind}/{name}"))).call())
    }

    /// `verb` is `pause` or `resume`.
    pub fn steer(&self, pipeline: &Name, verb: &str) -> Result<Changes> {
        self.read(agent().post(self.route(&format!("pipelines/{pipeline}/{verb}"))).send_empty())
    }

    pub fn token(&self, life: Duration) -> Result<JoinToken> {
        self.read(
            agent().post(self.route("cluster/token")).query("life_seconds", life.as_secs().to_string()).send_empty(),
        )
    }

    pub fn remove(&self, node: NodeId) -> Result<Departure> {
        self.read(agent().delete(self.route(&format!("cluster/nodes/{node}"))).call())
    }

    /// Takes a second, unless the node is gone before that.
    pub fn departure(&self, node: NodeId) -> Result<Departure> {
        self.get(&format!("cluster/nodes/{node}"))
    }

    /// Has no time limit.
    pub fn backup(&self) -> Result<impl Read + use<>> {
        Ok(self.accept(agent().post(self.route("backups")).send_empty())?.into_body().into_reader())
    }

    pub fn confirm_backup(&self, id: Uuid) -> Result<()> {
        let request = agent().post(self.route(&format!("backups/{id}/stored")));
        self.accept(request.config().timeout_global(Some(STATUS_TIMEOUT)).build().send_empty()).map(drop)
    }

    /// Connects to the Kafka port that `status` names.
    pub async fn kafka(&self, status: &Status) -> Result<Client> {
        let named = &status.nodes.first().context("the status names no node")?.node.kafka;
        let address = match (named.parse::<SocketAddr>(), self.url.host()) {
            (Ok(every), Some(host)) if every.ip().is_unspecified() => format!("{host}:{}", every.port()),
            _ => named.clone(),
        };
        Ok(Client::connect(&address).await?)
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.read(agent().get(self.route(route)).config().timeout_global(Some(STATUS_TIMEOUT)).build().call())
    }

    fn route(&self, route: &str) -> String {
        format!("{}/api/{route}", self.url.to_string().trim_end_matches('/'))
    }

    fn read<T: DeserializeOwned>(&self, response: Result<Response<Body>, ureq::Error>) -> Result<T> {
        let mut response = self.accept(response)?;
        let body = response.body_mut().with_config().limit(BODY_BYTES_MAX).read_json();
        body.map_err(|_| self.foreign(&response))
    }

    /// Lets only a success through.
    fn accept(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let mut response = response.map_err(|cause| {
            anyhow!("no node answers at {} ({cause}); start one with `fatwood serve`, or set --url", self.url)
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let error = response.body_mut().read_json::<ErrorBody>();
        Err(error.map_or_else(|_| self.foreign(&response), Into::into))
    }

    fn foreign(&self, response: &Response<Body>) -> anyhow::Error {
        anyhow!("{} answered {}, but not as a Fatwood node does; check --url", self.url, response.status())
    }
}

fn agent() -> Agent {
    Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .middleware(as_command)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .build()
        .into()
}

/// Lets `--url` have any name that leads to the node.
fn as_command(mut request: Request<SendBody>, next: MiddlewareNext) -> Result<Response<Body>, ureq::Error> {
    request.headers_mut().insert(COMMAND_HEADER, HeaderValue::from_static("1"));
    next.handle(request)
}

fn plain_http(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("http"));
    url.ok_or("expected a URL like http://127.0.0.1:8092")
}
