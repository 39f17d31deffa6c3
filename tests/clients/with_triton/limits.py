"""Oversized, slow and abandoned calls beside a neighbour. It says when it is streaming, and the test stops the node."""

import socket
import struct

import tritonclient.grpc as triton
from node import ADDRESS, ENDLESS, Stream, eventually, flag, metric, refused, strings, texts
from tritonclient.grpc import service_pb2

DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4
INITIAL_WINDOW_SIZE = 4
PAGES = 'kv_cache_pages_used{model="rambler"}'

client, neighbour = triton.InferenceServerClient(ADDRESS), triton.InferenceServerClient(ADDRESS)
eventually("the models", lambda: all(map(client.is_model_ready, ["rambler", "sorter", "embedder"])))
label = strings(neighbour.infer("sorter", [texts("a b")]), "label")


def assert_neighbour_is_served() -> None:
    assert strings(neighbour.infer("sorter", [texts("a b")]), "label") == label


def await_taken(series: str) -> None:
    eventually(f"{series} to rise", lambda: metric(series) > 0)
    assert_neighbour_is_served()


def await_freed() -> None:
    held = [PAGES, 'num_requests_running{model="rambler"}', "grpc_rpcs_open", "grpc_buffered_bytes"]
    eventually("all to be freed", lambda: not any(map(metric, held)))
    assert_neighbour_is_served()


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def by_hand(body: bytes, flags: int = END_STREAM, metadata: dict[str, str] | None = None) -> socket.socket:
    """Calls ModelInfer as a client that never takes a byte of the response."""
    path = "/inference.GRPCInferenceService/ModelInfer"
    fields = {":method": "POST", ":scheme": "http", ":path": path, "content-type": "application/grpc"} | (
        metadata or {}
    )
    head = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(it)]) + it.encode() for name, it in fields.items()
    )
    host, port = ADDRESS.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 0))
        + frame(HEADERS, END_HEADERS, 1, head)
        + frame(DATA, flags, 1, body)
    )
    return connection


def message(model: str, count: int, parameters: dict | None = None) -> bytes:
    tensor = {
        "name": "text_input",
        "datatype": "BYTES",
        "shape": [count],
        "contents": {"bytes_contents": [b"a"] * count},
    }
    written = {name: {"string_param": str(value)} for name, value in (parameters or {}).items()}
    request = service_pb2.ModelInferRequest(model_name=model, inputs=[tensor], parameters=written).SerializeToString()
    return struct.pack(">BI", 0, len(request)) + request


huge = [texts("a" * (9 << 20))]
with refused("RESOURCE_EXHAUSTED", "the limit is 8388608"):
    client.infer("sorter", huge)
with refused("RESOURCE_EXHAUSTED", "inflates past the limit"):
    client.infer("sorter", huge, compression_algorithm="gzip")
with refused("RESOURCE_EXHAUSTED", "the limit is 16384"):
    client.get_model_metadata("a" * 20_000)
assert client.infer("sorter", [texts("a " * 20_000)], compression_algorithm="gzip").as_numpy("truncated")[0]
await_freed()

# A message that stops after its first bytes, and a response that is never read.
with by_hand(struct.pack(">BI", 0, 1 << 20) + b"start", flags=0):
    await_taken("grpc_buffered_bytes")
await_freed()
with by_hand(message("embedder", 1000)):
    await_taken("grpc_buffered_bytes")
await_freed()

call = client.async_infer("rambler", [texts("a")], lambda result, error: None, parameters=ENDLESS)
await_taken(PAGES)
call.cancel()
await_freed()
with by_hand(message("rambler", 2, ENDLESS)):
    await_taken(PAGES)
await_freed()
eventually("the count", lambda: metric('grpc_rpcs_total{method="ModelInfer",code="CANCELLED"}') == 4)

# The node keeps a deadline itself, for a client that does not.
with by_hand(message("rambler", 1, ENDLESS), metadata={"grpc-timeout": "100m"}):
    eventually("the deadline", lambda: metric('grpc_rpcs_total{method="ModelInfer",code="DEADLINE_EXCEEDED"}'))
    await_freed()
with refused("DEADLINE_EXCEEDED"):
    client.infer("rambler", [texts("a")], parameters=ENDLESS, client_timeout=0.1)
with refused("DEADLINE_EXCEEDED", "100ms"):
    client.infer("rambler", [texts("a")], parameters=ENDLESS, timeout=100_000)
await_freed()

stream = Stream(client)
stream.ask("rambler", [texts("a"), flag("stream")], parameters=ENDLESS)
stream.next()
await_taken(PAGES)
client.stop_stream(cancel_requests=True)
await_freed()

idle, stream = Stream(neighbour), Stream(client)
idle.ask("sorter", [texts("a")])
stream.ask("rambler", [texts("a"), flag("stream")], parameters=ENDLESS)
idle.next()
stream.next()
print('"streaming"', flush=True)
assert "UNAVAILABLE" in str(stream.error())
assert idle.error().status() == "StatusCode.UNAVAILABLE"
print('"ended"', flush=True)
