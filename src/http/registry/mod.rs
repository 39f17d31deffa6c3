//! The REST API of Confluent's Schema Registry, at the root of the port.

mod body;
mod json;
mod manners;
mod query;
mod refusal;
mod rights;
mod schemas;
mod settings;
mod subjects;

use axum::extract::FromRef;
use axum::routing::{MethodRouter, any, get, post};
use axum::{Json, Router};

pub use self::manners::finish;
use self::refusal::Refusal;
use super::intake::Intake;
use crate::cluster::catalog::schemas::SchemaKind;
use crate::registry::SchemaRegistry;

#[derive(Clone)]
struct Parts {
    registry: SchemaRegistry,
    intake: Intake,
}

/// Whether paths that begin with this segment are the registry's. Its handlers check the rights.
pub fn has_root(segment: &str) -> bool {
    let unsupported = ["contexts", "associations", "exporters", "dek-registry"];
    ["subjects", "schemas", "compatibility", "config", "mode"].contains(&segment) || unsupported.contains(&segment)
}

pub fn routes(registry: SchemaRegistry) -> Router {
    let config = get(settings::config).put(settings::configure).delete(settings::unconfigure);
    let mode = get(settings::mode).put(settings::set_mode).delete(settings::unset_mode);
    let supported = [
        ("/subjects", get(subjects::list)),
        ("/subjects/{subject}", post(subjects::look_up).delete(subjects::delete)),
        ("/subjects/{subject}/versions", get(subjects::versions).post(subjects::register)),
        ("/subjects/{subject}/versions/{version}", get(subjects::version).delete(subjects::delete)),
        ("/subjects/{subject}/versions/{version}/schema", get(subjects::text)),
        ("/subjects/{subject}/versions/{version}/referencedby", get(subjects::referrers)),
        ("/compatibility/subjects/{subject}/versions", post(subjects::test)),
        ("/compatibility/subjects/{subject}/versions/{version}", post(subjects::test)),
        ("/schemas", get(schemas::list)),
        ("/schemas/types", get(async || Json(SchemaKind::ALL))),
        ("/schemas/ids/{id}", get(schemas::by_id)),
        ("/schemas/ids/{id}/schema", get(schemas::text)),
        ("/schemas/ids/{id}/subjects", get(schemas::subjects)),
        ("/schemas/ids/{id}/versions", get(schemas::versions)),
        ("/schemas/guids/{guid}", get(schemas::by_guid)),
        ("/config", config.clone()),
        ("/config/{subject}", config),
        ("/mode", mode.clone()),
        ("/mode/{subject}", mode),
        ("/contexts", get(async || Json(["."]))),
    ];
    // Confluent's server takes a slash at the end, and some clients send one.
    let router = supported.into_iter().fold(Router::new(), |router, (path, handlers)| {
        router.route(path, handlers.clone()).route(&format!("{path}/"), handlers)
    });
    router
        // Serializers ask this before they fall back on `<topic>-value`.
        .route("/associations/resources/{namespace}/{name}", get(async || Json([(); 0])))
        .route("/associations/resources/{namespace}", unsupported("associations"))
        .route("/associations", unsupported("associations"))
        .route("/subjects/{subject}/metadata", unsupported("data contracts (metadata)"))
        .route("/subjects/{subject}/versions/{version}/tags", unsupported("data contracts (tags)"))
        .route("/contexts/{*rest}", unsupported("contexts"))
        .route("/exporters", unsupported("exporters"))
        .route("/exporters/{*rest}", unsupported("exporters"))
        .route("/dek-registry/{*rest}", unsupported("encryption keys (dek-registry)"))
        .with_state(Parts { registry, intake: Intake::new(body::LIMITS) })
}

fn unsupported(what: &'static str) -> MethodRouter<Parts> {
    any(move || async move { Refusal::unsupported(what) })
}

impl FromRef<Parts> for SchemaRegistry {
    fn from_ref(parts: &Parts) -> SchemaRegistry {
        parts.registry.clone()
    }
}

impl FromRef<Parts> for Intake {
    fn from_ref(parts: &Parts) -> Intake {
        parts.intake.clone()
    }
}
