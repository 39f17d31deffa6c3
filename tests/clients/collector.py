"""An OTLP collector that decodes with OpenTelemetry's own package, and runs until its standard input ends.

It prints its URL, and then each span, as JSON lines.
"""

import json
import sys
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def plain(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    return [plain(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, str(kind))


def table(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {each.key: plain(each.value) for each in attributes}


def describe(span: Span) -> dict[str, object]:
    return {
        "name": span.name,
        "kind": Span.SpanKind.Name(span.kind),
        "trace": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "state": span.trace_state,
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        "status": [Status.StatusCode.Name(span.status.code), span.status.message],
        "attributes": table(span.attributes),
        "dump": str(span),
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if (self.path, self.headers["Content-Type"]) != ("/v1/traces", "application/x-protobuf"):
            self.send_error(404)
            return
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for sent in request.resource_spans:
            sender = {"resource": table(sent.resource.attributes), "authorization": self.headers["Authorization"]}
            for span in (span for scope in sent.scope_spans for span in scope.spans):
                print(json.dumps(describe(span) | sender), flush=True)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps(f"http://127.0.0.1:{server.server_port}"), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
