//! The doors that open as soon as the log has been recovered: HTTP and gRPC. Kafka's waits for a majority.

use std::net::SocketAddr;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Settings;
use crate::auth::Auth;
use crate::browse::Browser;
use crate::calls::{self, Calls};
use crate::cluster::catalog::Profile;
use crate::coordinator::Coordinator;
use crate::grpc;
use crate::http::{self, Guard, Observer};
use crate::learning::{self, Learning};
use crate::partition::Scribe;
use crate::pipeline::{Deployer, Site};
use crate::registry::SchemaRegistry;
use crate::tls::Acceptor;

pub(super) struct Doors {
    pub http: (TcpListener, SocketAddr),
    pub grpc: Option<TcpListener>,
    pub tls: Acceptor,
    pub auth: Auth,
}

/// What lies behind them.
pub(super) struct Rooms {
    pub site: Site,
    pub observer: Arc<Observer>,
    pub deployer: Arc<Deployer>,
    pub coordinator: Coordinator,
    pub scribe: Scribe,
}

impl Doors {
    /// The tasks end once `stop` is cancelled and the requests under way are answered.
    pub fn open(
        self,
        Rooms { site, observer, deployer, coordinator, scribe }: Rooms,
        (settings, profile): (&Settings, &Profile),
        mut registry: Registry,
        stop: &CancellationToken,
    ) -> JoinSet<()> {
        let Doors { http: (http_listener, http), grpc, tls, auth } = self;
        let (metadata, roster, mut tasks) = (&observer.metadata, &observer.roster, JoinSet::new());
        let parts = learning::Parts {
            data: settings.data.clone(),
            metadata: metadata.clone(),
            courier: site.courier.clone(),
            scribe: scribe.clone(),
            roster: roster.clone(),
            supervisor: observer.supervisor.clone(),
            deployer: deployer.clone(),
            stop: stop.clone(),
        };
        let learning = Learning::start(&parts, &mut registry);
        let calls = Calls::start(calls::Parts { site, roster: roster.clone(), stop: stop.clone() }, &mut registry);

        let watched = observer.clone();
        let is_ready = Box::new(move || watched.obstacle().is_none());
        let parts = grpc::Parts { auth: auth.clone(), calls: calls.clone(), is_ready, stop: stop.clone() };
        let grpc_server = grpc::Server::new(parts, &mut registry);
        if let Some(listener) = grpc {
            tasks.spawn(grpc_server.serve(listener, tls.clone()));
        }

        let parts = http::Parts {
            browser: Browser::start(metadata.clone(), observer.partitions.clone(), scribe, stop.clone()),
            schemas: SchemaRegistry::new(metadata.clone(), &mut registry),
            observer,
            deployer,
            coordinator,
            calls,
            learning,
            auth,
            registry,
        };
        let guard = Guard::new(http.ip(), profile, &settings.allowed_hosts).allowing(settings.allowed_origins.clone());
        tasks.spawn(http::serve(http_listener, tls.clone(), guard, settings.follow_limits, parts, stop.clone()));
        tasks.spawn(tls.watch(stop.clone()));
        tasks
    }
}
