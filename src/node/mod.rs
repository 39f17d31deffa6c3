//! One running node: its parts wired together, started in order and stopped in reverse.

mod admission;
mod chronicle;
mod doors;
mod ports;
mod recovery;
mod secret;
mod settings;
mod verify;
mod vitals;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fatwood_engine::{Engine, EngineOptions};
use fatwood_storage::DataFolder;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::auth::Auth;
use crate::backup::Backups;
use crate::cluster::catalog::{Catalog, Change, Profile};
use crate::cluster::view::Phase;
use crate::cluster::{Arrival, Metadata, MetadataError};
use crate::context::Context;
use crate::context::follow::Ground;
use crate::coordinator::Coordinator;
use crate::http::{NodeStatus, Observer};
use crate::kafka::{Broker, Entrance};
use crate::manifest::{Manifest, Name};
use crate::mirror::Mirrors;
use crate::models::{Hub, Library, Roster};
use crate::partition::{Courier, Partitions, Scribe};
use crate::pipeline::{self, DeployError, Deployer, Site, Supervisor};
use crate::telemetry::traces::Tracer;
use crate::telemetry::{Activity, Event};
use crate::tls::Acceptor;
pub use admission::{ADMIN, Admission};
use chronicle::Chronicle;
use doors::{Doors, Rooms};
use ports::Ports;
pub use recovery::{Recovery, restore};
pub use secret::Secret;
pub use settings::{Given, Settings, SettingsError};
pub use verify::Verification;
pub use vitals::{Part, Vitals};

/// How long clients get to move to the new leaders. One that finds the port closed first waits ever longer to come back.
const LINGER: Duration = Duration::from_secs(1);
/// How long records that a model has begun get to finish at shutdown. The rest are answered after the next start.
const RECORDS_PATIENCE: Duration = Duration::from_secs(10);
/// How long requests under way get to finish at shutdown.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

const WAITING: &str = "waiting for a majority of the cluster's nodes";

pub struct Node {
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    pub grpc: Option<SocketAddr>,
    pub tls: Acceptor,
    admission: Admission,
    auth: Auth,
    profile: Profile,
    metadata: Metadata,
    partitions: Partitions,
    coordinator: Coordinator,
    supervisor: Arc<Supervisor>,
    deployer: Arc<Deployer>,
    /// Until the Kafka port is served.
    broker: Option<(Broker, TcpListener)>,
    observer: Arc<Observer>,
    scribe: Scribe,
    tracer: Option<Tracer>,
    /// Once there is a majority.
    chronicle: Option<Chronicle>,
    stranded: CancellationToken,
    stop: CancellationToken,
    tasks: JoinSet<()>,
    _lock: DataFolder,
}

impl Node {
    /// Takes the ports, the devices and the data folder, recovers the log, and serves HTTP.
    pub async fn open(settings: &Settings) -> Result<Node> {
        settings.admission.check_ahead(&settings.data, settings.join.is_some())?;
        let tls = Acceptor::open(settings.tls.clone())?;
        let Ports { kafka: kafka_listener, http: http_listener, grpc, peer, profile } = Ports::take(settings).await?;
        let (grpc_listener, advertised_grpc) = grpc.unzip();
        let grpc = grpc_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let (kafka, http) = (kafka_listener.local_addr()?, http_listener.local_addr()?);
        raise_open_file_limit();
        let options = EngineOptions { threads: settings.threads, kv_cache_bytes: settings.kv_cache_bytes };
        let engine = Engine::start(&settings.device, options)?;
        let _activity = Activity::begin("recovering the log");
        let data = DataFolder::open(&settings.data)?;
        Recovery::check_finished(&data)?;
        let (token, copy_rate) = (settings.join.clone(), settings.copy_rate);
        let is_placed = settings.peer.is_some() || settings.advertise_peer.is_some();
        let arrival = Arrival { port: peer, profile: profile.clone(), is_placed, token, copy_rate };
        let metadata = Metadata::open(&data, arrival).await?;
        metadata.view().report(|report| (report.device, report.grpc) = (engine.describe(), advertised_grpc.clone()));
        let partitions = Partitions::open(&data, metadata.clone()).await?;
        let mut registry = Registry::with_prefix("fatwood");
        let courier = Courier::start(metadata.clone(), partitions.clone(), &mut registry);
        let coordinator = Coordinator::open(metadata.clone(), partitions.clone(), courier.clone(), &mut registry).await;

        let (device, devices) = (engine.describe(), engine.device_names());
        let reason = engine.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        tracing::info!("the log is in {}, and models run on {device}{reason}", settings.data.display());
        let on_gpus = engine.runs_on_gpus();
        let library = Library::new(engine.clone(), Hub::from_env()).among(&metadata, &courier, data.path());
        let roster = Arc::new(Roster::new(library.clone(), profile.labels.clone(), on_gpus));

        let backups = Backups::new(metadata.clone(), courier.clone(), coordinator.clone(), &mut registry);
        let scribe = Scribe::new(metadata.clone(), courier.clone());
        let tracer = Tracer::start(settings.otlp.as_ref(), metadata.node().0, &mut registry)?;
        let ground = Ground::new(metadata.clone(), partitions.clone(), courier, &mut registry);
        let context = Context::start(&ground, roster.clone(), &mut registry);
        let site = Site::open(ground, context.clone(), tracer.clone(), settings.cache_bytes, &mut registry);
        let supervisor = Supervisor::start(site.clone(), roster.clone(), &mut registry);
        let deployer = Arc::new(Deployer::new(library, supervisor.clone()));
        let advertised = settings.advertise_kafka.clone();
        let node = NodeStatus {
            id: metadata.node().0,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            kafka: advertised.as_ref().map_or(kafka.to_string(), ToString::to_string),
            http: http.to_string(),
            grpc: advertised_grpc,
            device,
        };
        tls.register(&mut registry);
        let auth = Auth::new(metadata.clone(), settings.admission.anonymous(), &mut registry);
        let entrance = Entrance { advertised, auth: auth.clone(), tls: tls.clone(), limits: settings.kafka_limits };
        let broker = Broker::open(metadata.clone(), partitions.clone(), coordinator.clone(), entrance, &mut registry);
        let observer = Arc::new(Observer {
            node,
            tls: tls.is_secure(),
            devices,
            engine,
            metadata: metadata.clone(),
            partitions: partitions.clone(),
            roster,
            supervisor: supervisor.clone(),
            context,
            backups,
            mirrors: Mirrors::start(metadata.clone(), partitions.clone(), scribe.clone()),
            started: Arc::default(),
        });

        let doors = Doors { http: (http_listener, http), grpc: grpc_listener, tls: tls.clone(), auth: auth.clone() };
        let rooms = Rooms {
            site,
            observer: observer.clone(),
            deployer: deployer.clone(),
            coordinator: coordinator.clone(),
            scribe: scribe.clone(),
        };
        let stop = CancellationToken::new();
        let tasks = doors.open(rooms, (settings, &profile), registry, &stop);
        let broker = Some((broker, kafka_listener));
        Ok(Node {
            kafka,
            http,
            grpc,
            tls,
            admission: settings.admission.clone(),
            auth,
            profile,
            metadata,
            partitions,
            coordinator,
            supervisor,
            deployer,
            broker,
            observer,
            scribe,
            tracer,
            chronicle: None,
            stranded: CancellationToken::new(),
            stop,
            tasks,
            _lock: data,
        })
    }

    /// Waits for a majority of the cluster, serves Kafka, applies `manifest`, loads the models and starts the pipelines.
    pub async fn start(&mut self, manifest: &Manifest) -> Result<()> {
        self.enrol().await?;
        self.admission.enforce(&self.auth).await?;
        if let Err(error) = Activity::during("recovering the log", self.partitions.reconcile()).await {
            tracing::warn!("{error}");
        }
        Event::NodeStarted { version: env!("CARGO_PKG_VERSION") }.announce("it has recovered its log");
        self.chronicle = Some(Chronicle::open(self.observer.clone(), self.scribe.clone()).await);
        // The log need not wait for models. But a client that came before the manifest's topics would have them
        // made for it, with one partition.
        let changes = pipeline::check(manifest, &self.metadata.catalog())?;
        if !changes.iter().any(|change| matches!(change, Change::PutTopic(_))) {
            self.serve_kafka();
        }
        if *manifest != Manifest::default() {
            Activity::during("applying the manifest", self.apply(manifest)).await?;
        }
        self.serve_kafka();
        self.supervisor.reconcile(&self.catalog().models.keys().cloned().collect()).await;
        let _ = self.observer.started.set(());
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_secure() { "https" } else { "http" }, self.http)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.metadata.catalog()
    }

    pub fn observer(&self) -> Arc<Observer> {
        self.observer.clone()
    }

    pub fn deployer(&self) -> Arc<Deployer> {
        self.deployer.clone()
    }

    /// Resolves if the start has waited a while for a majority in vain. It keeps waiting.
    pub fn stranded(&self) -> impl Future<Output = ()> + use<> {
        self.stranded.clone().cancelled_owned()
    }

    /// Resolves if the node cannot carry on, and must be started again.
    pub fn failure(&self) -> impl Future<Output = MetadataError> + use<> {
        self.metadata.failure()
    }

    /// Whether it has been ready.
    pub fn has_started(&self) -> bool {
        self.observer.started.initialized()
    }

    /// No record depends on a clean stop. It only spares clients an election, and the next start some work.
    pub async fn shutdown(mut self) {
        let _draining = Activity::begin("draining the records under way");
        self.supervisor.note_clean_stop();
        if let Some(chronicle) = self.chronicle.take() {
            Event::NodeStopping.announce("it was told to, or cannot carry on");
            chronicle.close().await;
        }
        let hand_over = async {
            self.observer.mirrors.shutdown().await;
            if self.metadata.hand_over().await {
                tokio::time::sleep(LINGER).await;
            }
        };
        if tokio::join!(hand_over, tokio::time::timeout(RECORDS_PATIENCE, self.supervisor.drain())).1.is_err() {
            tracing::info!("leaving the records that are still under way to the next runner");
        }
        let _closing = Activity::begin("closing the log");
        self.stop.cancel();
        let drained = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(DRAIN_PATIENCE, drained).await.is_err() {
            tracing::warn!("stopping with requests still under way");
        }
        self.supervisor.shutdown().await;
        self.observer.context.shutdown().await;
        self.coordinator.shutdown().await;
        self.partitions.shutdown().await;
        self.metadata.shutdown().await;
        if let Some(tracer) = self.tracer {
            tracer.stop().await;
        }
    }

    async fn enrol(&self) -> Result<(), MetadataError> {
        let _activity = (!self.metadata.leads()).then(|| Activity::begin(WAITING));
        loop {
            match self.metadata.enrol(&self.profile).await {
                Err(MetadataError::NoMajority) => self.note_stranded(),
                enrolled => return enrolled,
            }
        }
    }

    fn note_stranded(&self) {
        tracing::warn!("{WAITING}");
        self.stranded.cancel();
    }

    /// Producers count on the log, and other nodes on its replicas. So a model that cannot load ends only a lone node, and
    /// only if it is new to it.
    async fn apply(&self, manifest: &Manifest) -> Result<(), DeployError> {
        let can_spare = |model: &Name| self.catalog().nodes.len() > 1 || self.catalog().models.contains_key(model);
        loop {
            match self.deployer.apply(manifest).await {
                Ok(changes) => changes.iter().for_each(|change| tracing::info!("{change}")),
                Err(DeployError::Metadata(MetadataError::NoMajority)) => {
                    self.note_stranded();
                    continue;
                }
                Err(error @ DeployError::NotInForce(_)) => tracing::warn!("{error}"),
                Err(ref error @ DeployError::Model { ref name, .. }) if can_spare(name) => {
                    tracing::error!("this node serves without applying its manifest: {error}");
                }
                Err(error) => return Err(error),
            }
            return Ok(());
        }
    }

    fn serve_kafka(&mut self) {
        if let Some((broker, listener)) = self.broker.take() {
            self.tasks.spawn(broker.serve(listener, self.stop.clone()));
            self.metadata.view().report(|report| report.phase = Phase::Serving);
        }
    }
}

/// Every partition and connection takes a descriptor, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
}
