//! The HTTP port: health, metrics, and the API behind the commands.

mod admin;
mod cluster;
mod error;
mod metrics;
mod report;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::pipeline::Deployer;
pub use admin::Changes;
pub use cluster::{JoinToken, PartitionReplicas, Replicas, Replication};
pub use error::{ErrorBody, ErrorKind};
pub use status::{NodeStatus, Observer, Status};

/// Room for the largest manifest, written as JSON.
const BODY_BYTES_MAX: usize = 32 << 20;

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    observer: Observer,
    deployer: Arc<Deployer>,
    registry: Registry,
    stop: CancellationToken,
) {
    let server = axum::serve(listener, router(observer, deployer, registry));
    if let Err(error) = server.with_graceful_shutdown(stop.cancelled_owned()).await {
        tracing::error!("the HTTP port has stopped: {error}");
    }
}

fn router(observer: Observer, deployer: Arc<Deployer>, registry: Registry) -> Router {
    let observer = Arc::new(observer);
    let observing = Router::new()
        .route("/", get(async |State(observer): State<Arc<Observer>>| observer.status().to_string()))
        .route("/api/status", get(async |State(observer): State<Arc<Observer>>| axum::Json(observer.status())))
        .route("/health/live", get(async || "live\n"))
        .route("/health/ready", get(ready));
    let changing =
        Router::new().route("/api/apply", post(admin::apply)).route("/api/{kind}/{name}", delete(admin::delete));
    let clustering = Router::new()
        .route("/api/cluster", get(cluster::show))
        .route("/api/cluster/token", post(cluster::token))
        .route("/api/cluster/nodes/{id}", delete(cluster::remove));
    Router::new()
        .merge(clustering.with_state(observer.metadata.clone()))
        .route("/metrics", get(metrics::scrape).with_state((observer.clone(), Arc::new(registry))))
        .merge(observing.with_state(observer))
        .merge(changing.with_state(deployer))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
}

async fn ready(State(observer): State<Arc<Observer>>) -> (StatusCode, String) {
    match observer.unready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
    }
}
