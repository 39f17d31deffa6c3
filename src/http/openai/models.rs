//! `GET /v1/models`, which lists what the user may call.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::auth::Pass;
use crate::calls::{Calls, Target, TargetKind};

pub async fn list(State(calls): State<Calls>, Extension(pass): Extension<Pass>) -> Json<Value> {
    let targets = calls.targets(&pass).await;
    // No route here can call a pipeline without a model.
    let models = Vec::from_iter(targets.iter().filter(|target| target.model.is_some()).map(describe));
    Json(json!({"object": "list", "data": models}))
}

pub async fn show(
    State(calls): State<Calls>,
    Extension(pass): Extension<Pass>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Refusal> {
    Ok(Json(describe(&calls.target(&pass, &id).await?)))
}

/// Clients need a number for `created`, and the catalog has no such time.
fn describe(target: &Target) -> Value {
    let kind = match target.kind {
        TargetKind::Pipeline => "pipeline",
        TargetKind::Model => "model",
    };
    json!({
        "id": target.name, "object": "model", "created": 0, "owned_by": "fatwood",
        "kind": kind, "task": target.task, "version": target.version, "ready": target.is_ready,
    })
}
