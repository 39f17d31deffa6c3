//! The gRPC port's metrics. Labels come from our own tables, never from a request.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tonic::Code;

use super::status::code_name;
use crate::port::Ration;

#[derive(Default)]
pub struct Metrics {
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
    rpcs: Family<RpcLabels, Counter>,
    inferences: Family<InferenceLabels, Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RpcLabels {
    method: &'static str,
    code: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct InferenceLabels {
    code: &'static str,
}

impl Metrics {
    pub fn register(registry: &mut Registry, rpcs: &Ration, buffers: &Ration) -> Metrics {
        let metrics = Metrics::default();
        let registry = registry.sub_registry_with_prefix("grpc");
        registry.register("rpcs", "RPCs that have ended", metrics.rpcs.clone());
        registry.register("stream_requests", "Requests answered within streams", metrics.inferences.clone());
        registry.register("rpcs_open", "RPCs under way, and requests within streams", rpcs.gauge());
        registry.register("buffered_bytes", "Room taken by large messages on their way in or out", buffers.gauge());
        registry.register("received_bytes", "Bytes of requests", metrics.received_bytes.clone());
        registry.register("sent_bytes", "Bytes of responses", metrics.sent_bytes.clone());
        // So that the first shows as an increase.
        let code = code_name(Code::Ok);
        drop(metrics.rpcs.get_or_create(&RpcLabels { method: "ModelInfer", code }));
        drop(metrics.inferences.get_or_create(&InferenceLabels { code }));
        metrics
    }

    pub fn count_rpc(&self, method: &'static str, code: Code) {
        self.rpcs.get_or_create(&RpcLabels { method, code: code_name(code) }).inc();
    }

    pub fn count_stream_request(&self, code: Code) {
        self.inferences.get_or_create(&InferenceLabels { code: code_name(code) }).inc();
    }
}
