//! What the node says of itself and of its models, which here include its pipelines.

use tonic::{Code, Status};

use super::inference::{InputName, OutputName, Signature, find};
use super::messages::{
    Config, ConfigInput, ConfigOutput, ConfigResponse, Flag, Health, HealthRequest, Index, IndexEntry, IndexRequest,
    ModelMetadata, ModelRequest, ServerMetadata, Tensor,
};
use super::method::SERVICE;
use crate::auth::Pass;
use crate::calls::{Calls, Target, TargetKind};

const NAME: &str = "fatwood";
/// Triton's, by its names for them.
const EXTENSIONS: [&str; 3] = ["classification", "model_configuration", "parameters"];
const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

pub fn health(HealthRequest { service }: &HealthRequest, is_ready: bool) -> Result<Health, Status> {
    match service.as_str() {
        "" | SERVICE => Ok(Health { status: if is_ready { SERVING } else { NOT_SERVING } }),
        _ => Err(Status::not_found(format!("no service {service:?}; ask for none, or for {SERVICE:?}"))),
    }
}

pub fn server() -> ServerMetadata {
    let extensions = EXTENSIONS.map(str::to_owned).into();
    ServerMetadata { name: NAME.to_owned(), version: env!("CARGO_PKG_VERSION").to_owned(), extensions }
}

/// As with Triton, one that does not exist is not ready, so a script can wait for it.
pub async fn readiness(calls: &Calls, pass: &Pass, request: ModelRequest) -> Result<Flag, Status> {
    match find(calls, pass, &request.name, &request.version).await {
        Ok(target) => Ok(Flag { is_set: target.is_ready }),
        Err(status) if matches!(status.code(), Code::NotFound | Code::Unavailable) => Ok(Flag { is_set: false }),
        Err(status) => Err(status),
    }
}

pub async fn metadata(calls: &Calls, pass: &Pass, request: ModelRequest) -> Result<ModelMetadata, Status> {
    let (target, signature, width) = study(calls, pass, request).await?;
    let input = |name: InputName| Tensor::described(name.as_str(), name.datatype(), name.shape());
    let output = |name: OutputName| Tensor::described(name.as_str(), name.datatype(), name.shape(width));
    Ok(ModelMetadata {
        versions: Vec::from_iter(target.version.as_deref().map(str::to_owned)),
        platform: platform(&target),
        inputs: signature.inputs().map(input).collect(),
        outputs: signature.outputs().map(output).collect(),
        name: target.name,
    })
}

pub async fn config(calls: &Calls, pass: &Pass, request: ModelRequest) -> Result<ConfigResponse, Status> {
    let (target, signature, width) = study(calls, pass, request).await?;
    let input = |name: InputName| ConfigInput {
        name: name.as_str().to_owned(),
        data_type: name.datatype() as i32,
        dims: name.shape(),
        optional: name != signature.main_input(),
    };
    let output = |name: OutputName| ConfigOutput {
        name: name.as_str().to_owned(),
        data_type: name.datatype() as i32,
        dims: name.shape(width),
    };
    let config = Config {
        platform: platform(&target),
        inputs: signature.inputs().map(input).collect(),
        outputs: signature.outputs().map(output).collect(),
        backend: NAME.to_owned(),
        name: target.name,
    };
    Ok(ConfigResponse { config: Some(config) })
}

pub async fn index(calls: &Calls, pass: &Pass, request: IndexRequest) -> Result<Index, Status> {
    if !request.repository.is_empty() {
        return Err(Status::not_found(format!("no repository {:?}; leave the name empty", request.repository)));
    }
    let entry = |target: Target| IndexEntry {
        version: target.version.as_deref().unwrap_or_default().to_owned(),
        state: if target.is_ready { "READY" } else { "UNAVAILABLE" }.to_owned(),
        reason: if target.is_ready { "" } else { "`fatwood status` says why" }.to_owned(),
        name: target.name,
    };
    let targets = calls.targets(pass).await.into_iter();
    Ok(Index { models: targets.filter(|target| target.is_ready || !request.only_ready).map(entry).collect() })
}

/// With the number of its labels or the size of its embeddings, if that is known.
async fn study(
    calls: &Calls,
    pass: &Pass,
    request: ModelRequest,
) -> Result<(Target, Signature, Option<usize>), Status> {
    let target = find(calls, pass, &request.name, &request.version).await?;
    let signature = Signature::of(&target)?;
    let width = if target.labels.is_empty() { calls.embedding_size(&target).await } else { Some(target.labels.len()) };
    Ok((target, signature, width))
}

fn platform(target: &Target) -> String {
    match target.kind {
        TargetKind::Pipeline => format!("{NAME}_pipeline"),
        TargetKind::Model => format!("{NAME}_model"),
    }
}
