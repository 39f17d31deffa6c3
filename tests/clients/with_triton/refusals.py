"""Wrong requests, each of which gets an error that says what is wrong."""

import grpc
import numpy as np
import tritonclient.grpc as triton
from node import ADDRESS, Stream, fatwood, flag, refused, results, texts
from tritonclient.grpc import service_pb2

client = triton.InferenceServerClient(ADDRESS)
infer = grpc.insecure_channel(ADDRESS).unary_unary("/inference.GRPCInferenceService/ModelInfer")
a = texts("a")
numbers = triton.InferInput("text_input", [1], "INT32").set_data_from_numpy(np.array([1], np.int32))
shared = triton.InferInput("text_input", [1], "BYTES").set_shared_memory("region", 8)
shared_output = triton.InferRequestedOutput("text_output")
shared_output.set_shared_memory("region", 8)

for words, model, inputs, options in [
    ("text_input is missing", "chat", [], {}),
    ('no input "input_ids"; it has text_input, value', "chat", [texts("a", name="input_ids")], {}),
    ('no input "key"', "chat", [a, texts("k", name="key")], {}),
    ('no input "text_input"', "double", [a], {}),
    ("given twice", "chat", [a, a], {}),
    ("either text_input or value", "chat", [a, texts("{}", name="value")], {}),
    ('datatype is BYTES, not "INT32"', "chat", [numbers], {}),
    ("not [2, 2]", "chat", [texts(*"abcd", shape=[2, 2])], {}),
    ("n from 1 to 2048", "sorter", [texts(*"a" * 2049)], {}),
    ("more elements than its shape [1]", "sorter", [texts("a", "b").set_shape([1])], {}),
    ("shape is [3], but it has 2", "sorter", [texts("a", "b").set_shape([3])], {}),
    ("not [-1]", "sorter", [texts("a").set_shape([-1])], {}),
    ("element 1 is not UTF-8", "sorter", [texts("a", b"\xff")], {}),
    ("no shared memory", "chat", [shared], {}),
    ("no shared memory", "chat", [a], {"outputs": [shared_output]}),
    ('no output "embedding"', "chat", [a], {"outputs": [triton.InferRequestedOutput("embedding")]}),
    ('"classification" of the output "id"', "chat", [a], {"outputs": [triton.InferRequestedOutput("id", 1)]}),
    ('did you mean "temperature"', "chat", [a], {"parameters": {"temprature": 1}}),
    ("temperature", "chat", [a], {"parameters": {"temperature": "hot"}}),
    ("temperature", "sorter", [a], {"parameters": {"temperature": 1}}),
    ("no valid value", "chat", [a], {"parameters": {"top_p": float("nan")}}),
    ("put this in it", "chat", [texts("{}", name="value")], {"parameters": {"seed": 1}}),
    ("same input `key`", "support", [a], {"sequence_id": 4}),
    ("fatwood.priority", "support", [a], {"priority": 1}),
    ("is a JSON object", "chat", [a, texts("[" * 100_000, name="sampling_parameters")], {}),
    ("stop", "chat", [a], {"parameters": {"stop": 1}}),
    ("use ModelStreamInfer", "chat", [a, flag("stream")], {}),
    ("it takes one input", "chat", [texts("a", "b"), flag("stream")], {}),
    ("tokens", "chat", [texts("a " * 500)], {}),
    ("xxx…", "chat", [texts("a", name="x" * 100_000)], {}),
    ("id has more than", "chat", [a], {"request_id": "x" * 2000}),
]:
    with refused("INVALID_ARGUMENT", words):
        client.infer(model, inputs, **options)

with refused("NOT_FOUND", "absent"):
    client.infer("absent", [a])
with refused("NOT_FOUND", 'no version "2"'):
    client.get_model_metadata("chat", "2")
with refused("UNIMPLEMENTED", "RepositoryModelLoad; declare models"):
    client.load_model("chat")
with refused("UNIMPLEMENTED", "SystemSharedMemoryStatus"):
    client.get_system_shared_memory_status()


def refusal(message: bytes) -> grpc.RpcError:
    try:
        infer(message)
    except grpc.RpcError as error:
        return error
    raise AssertionError("not refused")


def request(model: str, name: str, raw: list[bytes]) -> bytes:
    tensor = {"name": name, "datatype": "BYTES", "shape": [1]}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[tensor], raw_input_contents=raw).SerializeToString()


for words, message in [
    ("no ModelInferRequest", b"\xff\xff\xff"),
    ("over 4096 fields", b"\x2a\x00" * 1_000_000),
    ("element 0 is cut short", request("chat", "text_input", [b"\xff\xff\xff\xffa"])),
    ("1 inputs have 2 raw_input_contents", request("chat", "text_input", [b"", b""])),
]:
    error = refusal(message)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT and words in error.details(), error

# A record that fails in its pipeline is a dead letter, which the error names.
error = refusal(request("double", "value", [b"\x02\x00\x00\x00{}"]))
assert dict(error.trailing_metadata())["fatwood.id"] in error.details(), error
assert results("double.dlq", 1) == [{}]

# So does an error of the port's own, once the records are in the log.
uneven = [texts('{"input": "a", "dimensions": 2}', '{"input": "a"}', name="value")]
with refused("ABORTED", "in the log as"):
    client.infer("index", uneven)
stream = Stream(client)
stream.ask("index", uneven)
assert "in the log as" in stream.error().message()
stream.ask("embedder", uneven)
assert "in the log" not in stream.error().message()
client.stop_stream()

with refused("INVALID_ARGUMENT", 'call the model itself as "models/sorter"'):
    client.infer("triage", [a], parameters={"temperature": 1})
fatwood("pipeline", "pause", "support")
with refused("FAILED_PRECONDITION", "paused"):
    client.infer("support", [a])
