//! The HTTP port: health, metrics, and the API behind the commands and the console.

mod acls;
mod admin;
mod backup;
mod connections;
mod console;
mod error;
mod follow;
mod gate;
mod groups;
mod guard;
mod health;
mod intake;
mod learning;
mod manners;
mod metrics;
mod mirrors;
mod observer;
mod openai;
mod outlook;
mod records;
mod registry;
mod removal;
mod replication;
mod rights;
mod search;
mod status;
mod tables;
mod token;
mod transactions;
mod users;
mod wire;
mod wording;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{delete, get, post};
use axum::{Extension, Router};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::gate::Gate;
use self::intake::{Intake, Limits};
use self::manners::Turns;
use crate::auth::{Auth, Pass};
use crate::browse::Browser;
use crate::calls::Calls;
use crate::coordinator::Coordinator;
use crate::learning::Learning;
use crate::pipeline::Deployer;
use crate::port::Connections;
use crate::registry::SchemaRegistry;
use crate::tls::Acceptor;
pub use acls::Acls;
pub use admin::{Changes, Redriven};
pub use error::{ErrorBody, ErrorKind};
pub use follow::FollowLimits;
pub use guard::{COMMAND_HEADER, Guard, HostName, Origin};
pub use learning::adapters::AdapterListing;
pub use learning::export::ExportEnding;
pub use learning::tuning::{RunNumber, Runs};
pub use observer::Observer;
pub use openai::Endpoint;
pub use outlook::Replicas;
pub use removal::Departure;
pub use replication::{PartitionReplicas, Replication};
pub use status::{NodeState, NodeStatus, PipelineStatus, RecentWork, Status, table};
pub use token::JoinToken;
pub use users::{Added, IssuedKey, KeyOrder, KeyRow, NewUser, UserEdit, UserRow, Users};

/// Room for the largest manifest, written as JSON.
const BODY_BYTES_MAX: usize = 32 << 20;

/// The parts of a node that its routes call on.
pub struct Parts {
    pub observer: Arc<Observer>,
    pub deployer: Arc<Deployer>,
    pub coordinator: Coordinator,
    pub browser: Browser,
    pub calls: Calls,
    pub learning: Learning,
    pub schemas: SchemaRegistry,
    pub auth: Auth,
    pub registry: Registry,
}

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    tls: Acceptor,
    guard: Guard,
    limits: FollowLimits,
    mut parts: Parts,
    stop: CancellationToken,
) {
    parts.observer.serve_shares();
    let connections = Connections::new("HTTP", &mut parts.registry);
    let gate = Gate { auth: parts.auth.clone() };
    let following = follow::routes(&mut parts, limits, stop.clone());
    // The guard comes before the gate, so that another site's page cannot make a browser ask for a password.
    let routes = router(parts)
        .merge(following)
        .layer(from_fn_with_state(gate, Gate::screen))
        .layer(from_fn(follow::invite_back))
        .layer(from_fn_with_state(Arc::new(guard), Guard::screen))
        .layer(from_fn(registry::finish))
        .layer(from_fn(manners::finish));
    connections.serve(listener, tls, stop.clone(), |connection| connections::attend(connection, routes, stop)).await;
}

fn router(parts: Parts) -> Router {
    let Parts { observer, deployer, coordinator, browser, calls, learning, schemas, auth, registry } = parts;
    let exporter = metrics::Exporter::new(observer.clone(), coordinator.clone(), browser.clone(), registry);
    let observing = Router::new()
        .route("/api/status", get(show_status))
        .route("/api/mirrors", get(mirrors::list).with_state(observer.mirrors.clone()))
        .route("/health/live", get(async || "live\n"))
        .route("/health/ready", get(health::ready))
        .route("/health/settled", get(health::settled));
    let changing = Router::new()
        .route("/api/apply", post(admin::apply))
        .route("/api/pipelines/{name}/pause", post(admin::pause))
        .route("/api/pipelines/{name}/resume", post(admin::resume))
        .route("/api/pipelines/{name}/redrive", post(admin::redrive).with_state(observer.clone()))
        .route("/api/{kind}/{name}", delete(admin::delete).fallback(admin::misdirected));
    let clustering = Router::new()
        .route("/api/cluster", get(replication::show))
        .route("/api/cluster/token", post(token::issue))
        .route("/api/cluster/nodes/{id}", delete(removal::start).get(removal::follow));
    let piping = (browser.clone(), observer.metadata.clone());
    let transacting = (coordinator.clone(), observer.metadata.clone());
    let (turns, intake) = (Turns::default(), Intake::new(Limits::USUAL));
    let sending = records::Sending {
        browser: browser.clone(),
        metadata: observer.metadata.clone(),
        intake: intake.clone(),
        turns: turns.clone(),
    };
    let browsing = Router::new()
        .route("/api/topics/{name}", get(records::topic))
        .route("/api/topics/{name}/records", get(records::page))
        .route("/api/topics/{name}/partitions/{partition}/records/{offset}", get(records::whole))
        .route("/api/pipelines/{name}/outcome", get(records::outcome).with_state(piping))
        .route("/api/groups", get(groups::list).with_state((observer.clone(), coordinator, browser.clone())))
        .route("/api/transactions", get(transactions::list).with_state(transacting))
        .route_layer(from_fn_with_state(turns, manners::ration))
        .route("/api/topics/{name}/records", post(records::send).with_state(sending.clone()))
        .route("/api/pipelines/{name}/records", post(records::submit).with_state(sending));
    Router::new()
        .merge(browsing.with_state(browser))
        .merge(clustering.with_state(observer.metadata.clone()))
        .route("/metrics", get(metrics::scrape).with_state(Arc::new(exporter)))
        .merge(backup::routes(observer.backups.clone()))
        .merge(learning::routes(learning, intake))
        .merge(learning::adapters::routes(observer.clone()))
        .merge(search::routes(observer.context.indexes.clone(), observer.metadata.clone()))
        .merge(tables::routes(observer.context.tables.clone(), observer.metadata.clone()))
        .merge(openai::routes(calls))
        .merge(users::routes(auth.clone()))
        .merge(acls::routes(auth))
        .merge(console::routes(observer.clone()))
        .merge(observing.with_state(observer))
        .merge(changing.with_state(deployer))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .merge(registry::routes(schemas))
}

async fn show_status(State(observer): State<Arc<Observer>>, pass: Extension<Pass>) -> axum::Json<Status> {
    axum::Json(observer.status().await.screened(&pass))
}
