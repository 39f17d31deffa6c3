//! The methods that the port has.

use tonic::Status;

pub const SERVICE: &str = "inference.GRPCInferenceService";

const METHODS: [(&str, &str, Method); 10] = [
    (SERVICE, "ModelInfer", Method::ModelInfer),
    (SERVICE, "ModelStreamInfer", Method::ModelStreamInfer),
    (SERVICE, "ServerLive", Method::ServerLive),
    (SERVICE, "ServerReady", Method::ServerReady),
    (SERVICE, "ServerMetadata", Method::ServerMetadata),
    (SERVICE, "ModelReady", Method::ModelReady),
    (SERVICE, "ModelMetadata", Method::ModelMetadata),
    (SERVICE, "ModelConfig", Method::ModelConfig),
    (SERVICE, "RepositoryIndex", Method::RepositoryIndex),
    ("grpc.health.v1.Health", "Check", Method::Check),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    ModelInfer,
    ModelStreamInfer,
    ServerLive,
    ServerReady,
    ServerMetadata,
    ModelReady,
    ModelMetadata,
    ModelConfig,
    RepositoryIndex,
    Check,
}

impl Method {
    /// With its name.
    pub fn at(path: &str) -> Result<(&'static str, Method), Status> {
        let (service, name) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        let found = METHODS.iter().find(|known| (known.0, known.1) == (service, name));
        found.map(|&(_, name, method)| (name, method)).ok_or_else(|| {
            let advice = match name {
                "RepositoryModelLoad" | "RepositoryModelUnload" => "; declare models with `fatwood apply`",
                "ModelStatistics" => "; the HTTP port has /metrics",
                _ if name.contains("SharedMemory") => "; send tensors in the request",
                _ => "",
            };
            Status::unimplemented(format!("Fatwood does not have the method {path}{advice}"))
        })
    }
}
