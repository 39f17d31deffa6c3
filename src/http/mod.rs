//! The HTTP port: health, metrics, and the API behind the commands and the console.

mod admin;
mod backup;
mod console;
mod error;
mod groups;
mod guard;
mod health;
mod manners;
mod metrics;
mod observer;
mod outlook;
mod records;
mod removal;
mod replication;
mod status;
mod token;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{delete, get, post};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::browse::Browser;
use crate::coordinator::Coordinator;
use crate::pipeline::Deployer;
pub use admin::Changes;
pub use error::{ErrorBody, ErrorKind};
pub use guard::{COMMAND_HEADER, Guard, HostName};
pub use observer::Observer;
pub use outlook::Replicas;
pub use removal::Departure;
pub use replication::{PartitionReplicas, Replication};
pub use status::{NodeState, NodeStatus, PipelineStatus, RecentWork, Status};
pub use token::JoinToken;

/// Room for the largest manifest, written as JSON.
const BODY_BYTES_MAX: usize = 32 << 20;

/// The parts of a node that its routes call on.
pub struct Parts {
    pub observer: Arc<Observer>,
    pub deployer: Arc<Deployer>,
    pub coordinator: Coordinator,
    pub browser: Browser,
    pub registry: Registry,
}

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(listener: TcpListener, guard: Guard, parts: Parts, stop: CancellationToken) {
    parts.observer.serve_shares();
    let guarded = router(parts).layer(from_fn_with_state(Arc::new(guard), Guard::screen));
    let server = axum::serve(listener, guarded.layer(from_fn(manners::finish)));
    if let Err(error) = server.with_graceful_shutdown(stop.cancelled_owned()).await {
        tracing::error!("the HTTP port has stopped: {error}");
    }
}

fn router(Parts { observer, deployer, coordinator, browser, registry }: Parts) -> Router {
    let exporter = metrics::Exporter::new(observer.clone(), coordinator.clone(), browser.clone(), registry);
    let observing = Router::new()
        .route("/api/status", get(async |State(observer): State<Arc<Observer>>| axum::Json(observer.status().await)))
        .route("/health/live", get(async || "live\n"))
        .route("/health/ready", get(health::ready))
        .route("/health/settled", get(health::settled));
    let changing = Router::new()
        .route("/api/apply", post(admin::apply))
        .route("/api/pipelines/{name}/pause", post(admin::pause))
        .route("/api/pipelines/{name}/resume", post(admin::resume))
        .route("/api/{kind}/{name}", delete(admin::delete).fallback(admin::misdirected));
    let clustering = Router::new()
        .route("/api/cluster", get(replication::show))
        .route("/api/cluster/token", post(token::issue))
        .route("/api/cluster/nodes/{id}", delete(removal::start).get(removal::follow));
    let browsing = Router::new()
        .route("/api/topics/{name}", get(records::topic))
        .route("/api/topics/{name}/records", get(records::page).post(records::send))
        .route("/api/topics/{name}/partitions/{partition}/records/{offset}", get(records::whole))
        .route("/api/pipelines/{name}/records", post(records::submit))
        .route("/api/pipelines/{name}/outcome", get(records::outcome))
        .route("/api/groups", get(groups::list).with_state((observer.clone(), coordinator, browser.clone())))
        .route_layer(DefaultBodyLimit::max(records::DRAFT_BYTES_MAX))
        .route_layer(from_fn_with_state(Arc::new(Semaphore::new(manners::BROWSING_MAX)), manners::ration));
    Router::new()
        .merge(browsing.with_state(browser))
        .merge(clustering.with_state(observer.metadata.clone()))
        .route("/metrics", get(metrics::scrape).with_state(Arc::new(exporter)))
        .merge(backup::routes(observer.backups.clone()))
        .merge(console::routes(observer.clone()))
        .merge(observing.with_state(observer))
        .merge(changing.with_state(deployer))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
}
