"""Health, metadata and all three tasks, against the same records sent over Kafka."""

import json
import os

import grpc
import numpy as np
import tritonclient.grpc as triton
from confluent_kafka import Consumer, TopicPartition
from node import ADDRESS, LETTERS, PATIENCE, Stream, eventually, fatwood, flag, metric, results, strings, texts
from tritonclient.grpc import service_pb2, service_pb2_grpc

TEXTS = ["a b c", "the cat sat", "d"]
client = triton.InferenceServerClient(ADDRESS)


def over_kafka(topic: str, output: str, lines: list[str]) -> list[dict]:
    fatwood("produce", topic, stdin="\n".join(lines))
    return sorted(results(output, len(lines)), key=lambda result: result["source"]["offset"])


def assert_logged(answer: triton.InferResult, output: str, field: str, expected: list) -> None:
    kept = {result["id"]: result for result in results(output, 2 * len(expected))}
    assert [kept[name][field] for name in strings(answer, "id")] == expected


def describes_itself() -> None:
    assert client.is_server_live()
    eventually("the node to be ready", client.is_server_ready)
    assert grpc.insecure_channel(ADDRESS).unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
    assert client.get_server_metadata().name == "fatwood"
    names = ["double", "index", "quiz", "support", "triage", "chat", "embedder", "sorter"]
    eventually("all to be ready", lambda: all(map(client.is_model_ready, names)))
    assert [(it.name, it.state) for it in client.get_model_repository_index().models] == [(n, "READY") for n in names]
    assert not client.is_model_ready("absent") and not client.is_model_ready("chat", "2")

    for name in names:
        metadata, config = client.get_model_metadata(name), client.get_model_config(name).config
        assert [(it.name, it.shape) for it in metadata.outputs] == [(it.name, it.dims) for it in config.output]
        main = "value" if name in ("double", "quiz") else "text_input"
        assert [it.name for it in config.input if not it.optional] == [main] == [metadata.inputs[0].name]
        outputs = [triton.InferRequestedOutput(it.name) for it in metadata.outputs]
        if config.platform == "fatwood_model":
            given = client.infer(name, [texts("a")], metadata.versions[0], outputs).get_response()
            assert given.model_version == metadata.versions[0]
            for said, got in zip(metadata.outputs, given.outputs, strict=True):
                assert (said.name, said.datatype) == (got.name, got.datatype)
                assert [1 if size == -1 else size for size in said.shape] == got.shape, said


def generates() -> None:
    sampling = {"temperature": 1.0, "seed": 7, "logit_bias": LETTERS}
    chats = [json.dumps({"messages": [{"role": "user", "content": text}]} | sampling) for text in TEXTS]
    expected = over_kafka("questions", "answers", chats)
    parameters = sampling | {"logit_bias": json.dumps(LETTERS)}
    answer = client.infer("support", [texts(*TEXTS)], "1", request_id="mine", parameters=parameters)
    assert strings(answer, "text_output") == [result["text"] for result in expected]
    assert any(strings(answer, "text_output"))
    assert strings(answer, "finish_reason") == [result["finish_reason"] for result in expected]
    assert list(answer.as_numpy("num_input_tokens")) == [result["usage"]["prompt_tokens"] for result in expected]
    assert list(answer.as_numpy("num_output_tokens")) == [result["usage"]["completion_tokens"] for result in expected]
    assert (answer.get_response().id, answer.get_response().model_version) == ("mine", expected[0]["version"])
    assert_logged(answer, "answers", "text", strings(answer, "text_output"))

    # A model continues the text, and repeats it unless told not to.
    sampling = {"temperature": "1", "seed": "3", "max_tokens": "12", "logit_bias": LETTERS}
    inputs = [texts("a b"), texts(json.dumps(sampling), name="sampling_parameters")]
    body = json.dumps({"prompt": "a b", "temperature": 1, "seed": 3, "max_tokens": 12, "logit_bias": LETTERS})
    [text] = strings(client.infer("support", [texts(body, name="value")]), "text_output")
    assert strings(client.infer("chat", inputs), "text_output") == ["a b" + text]
    assert strings(client.infer("chat", [*inputs, flag("exclude_input_in_output")]), "text_output") == [text]
    several = strings(
        client.infer("chat", [*inputs, flag("exclude_input_in_output")], parameters={"n": 2}), "text_output"
    )
    assert len(several) == 2

    asked = client.infer(
        "quiz", [texts('{"ask": "a b"}', name="value")], outputs=[triton.InferRequestedOutput("result")]
    )
    assert json.loads(strings(asked, "result")[0])["request"]["messages"] == [{"role": "user", "content": "a b"}]

    stream = Stream(client)
    stream.ask("chat", [*inputs, flag("stream")], request_id="s", parameters={"n": 2}, enable_empty_final_response=True)
    responses = stream.answer()
    assert len(responses) > 1 and {it.get_response().id for it in responses} == {"s"}
    assert ["".join(strings(it, "text_output")[choice] for it in responses) for choice in (0, 1)] == several
    assert strings(responses[-1], "finish_reason") == ["length", "length"]
    stream.ask("absent", [texts("a")])
    assert stream.error().message().startswith("NOT_FOUND: ")
    stream.ask("support", [texts(body, name="value"), flag("stream")])
    assert "".join(strings(it, "text_output")[0] for it in stream.answer()) == text
    client.stop_stream()
    assert metric('grpc_stream_requests_total{code="OK"}') == 2


def classifies() -> None:
    expected = over_kafka("reviews", "verdicts", TEXTS)
    for name in ["sorter", "triage"]:
        answer = client.infer(name, [texts(*TEXTS, shape=[3, 1])], compression_algorithm="gzip")
        labels = strings(answer, "labels")
        assert answer.as_numpy("label").shape == (3, 1)
        assert strings(answer, "label") == [result["label"] for result in expected]
        scores = [[result["scores"][label] for label in labels] for result in expected]
        assert np.array_equal(answer.as_numpy("scores"), np.array(scores, dtype=np.float32))
    assert_logged(answer, "verdicts", "input", TEXTS)

    top = client.infer("sorter", [texts(*TEXTS)], outputs=[triton.InferRequestedOutput("scores", class_count=1)])
    assert [output.name for output in top.get_response().outputs] == ["scores"]
    for found, result in zip(strings(top, "scores"), expected, strict=True):
        label = result["label"]
        assert found == f"{np.float32(result['scores'][label]):.6f}:{labels.index(label)}:{label}"
    assert list(client.infer("sorter", [texts("a", "a " * 2000)]).as_numpy("truncated")) == [False, True]


def embeds() -> None:
    expected = [it["embedding"] for it in over_kafka("documents", "vectors", [json.dumps({"input": t}) for t in TEXTS])]
    for name in ["embedder", "index"]:
        answer = client.infer(name, [texts(*TEXTS)], compression_algorithm="deflate")
        assert np.array_equal(answer.as_numpy("embedding"), np.array(expected, dtype=np.float32))
    assert_logged(answer, "vectors", "embedding", expected)

    # As KServe's clients send it, and as large as a batch can be.
    request = service_pb2.ModelInferRequest(model_name="embedder")
    tensor = request.inputs.add(name="text_input", datatype="BYTES", shape=[2048])
    tensor.contents.bytes_contents.extend(TEXTS[at % 3].encode() for at in range(2048))
    answer = triton.InferResult(
        service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(ADDRESS)).ModelInfer(request)
    )
    assert np.array_equal(answer.as_numpy("embedding"), np.array([expected[at % 3] for at in range(2048)], np.float32))


def keeps_a_keys_order_and_headers() -> None:
    stream = Stream(client, {"fatwood.priority": "3"})
    for number in range(20):
        stream.ask(
            "double", [texts(json.dumps({"n": number}), name="value"), texts("k", name="key")], request_id=str(number)
        )
    answers = {it.get_response().id: json.loads(strings(it, "result")[0]) for it in [stream.next() for _ in range(20)]}
    assert answers == {str(number): {"twice": 2 * number} for number in range(20)}
    client.stop_stream()

    consumer = Consumer({"bootstrap.servers": os.environ["KAFKA"], "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition("doubles", 0, 0)])
    records = consumer.consume(20, PATIENCE)
    assert [json.loads(record.value())["twice"] for record in records] == list(range(0, 40, 2))
    assert all(record.key() == b"k" and ("fatwood.priority", b"3") in record.headers() for record in records)


describes_itself()
generates()
classifies()
embeds()
keeps_a_keys_order_and_headers()
