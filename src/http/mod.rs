//! The HTTP port: health, metrics, and the API behind the commands.

mod admin;
mod console;
mod error;
mod health;
mod metrics;
mod observer;
mod outlook;
mod removal;
mod replication;
mod status;
mod token;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{delete, get, post};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::pipeline::Deployer;
pub use admin::Changes;
pub use error::{ErrorBody, ErrorKind};
pub use observer::Observer;
pub use outlook::Replicas;
pub use removal::Departure;
pub use replication::{PartitionReplicas, Replication};
pub use status::{NodeState, NodeStatus, PipelineStatus, RecentWork, Status};
pub use token::JoinToken;

/// Room for the largest manifest, written as JSON.
const BODY_BYTES_MAX: usize = 32 << 20;

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    observer: Arc<Observer>,
    deployer: Arc<Deployer>,
    registry: Registry,
    stop: CancellationToken,
) {
    observer.serve_shares();
    let server = axum::serve(listener, router(observer, deployer, registry));
    if let Err(error) = server.with_graceful_shutdown(stop.cancelled_owned()).await {
        tracing::error!("the HTTP port has stopped: {error}");
    }
}

fn router(observer: Arc<Observer>, deployer: Arc<Deployer>, registry: Registry) -> Router {
    let observing = Router::new()
        .route("/api/status", get(async |State(observer): State<Arc<Observer>>| axum::Json(observer.status().await)))
        .route("/health/live", get(async || "live\n"))
        .route("/health/ready", get(health::ready))
        .route("/health/settled", get(health::settled));
    let changing = Router::new()
        .route("/api/apply", post(admin::apply))
        .route("/api/pipelines/{name}/pause", post(admin::pause))
        .route("/api/pipelines/{name}/resume", post(admin::resume))
        .route("/api/{kind}/{name}", delete(admin::delete));
    let clustering = Router::new()
        .route("/api/cluster", get(replication::show))
        .route("/api/cluster/token", post(token::issue))
        .route("/api/cluster/nodes/{id}", delete(removal::start).get(removal::follow));
    Router::new()
        .merge(clustering.with_state(observer.metadata.clone()))
        .route("/metrics", get(metrics::scrape).with_state((observer.clone(), Arc::new(registry))))
        .merge(console::routes(observer.clone()))
        .merge(observing.with_state(observer))
        .merge(changing.with_state(deployer))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
}
