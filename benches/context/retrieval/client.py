"""One index of one node, as a program outside it sees it."""

import json
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any

import numpy as np
from confluent_kafka import Producer

from benches.cluster.nodes import Node, wait_until
from benches.context.retrieval.yardsticks import Matrix
from benches.server import START_TIMEOUT_S

GROUPS = 100
EMBEDDED_AT_ONCE = 100

MANIFEST = """
models.embedder.source = {source}

[indexes.docs]
topic = "documents"
model = "embedder"
text = "{{{{ value.text }}}}"
metadata = {{ group = "value.group" }}
"""


class UnavailableError(RuntimeError):
    """The same request may succeed later."""


class Client:
    def __init__(self, node: Node) -> None:
        self._connection = HTTPConnection(node.http, timeout=START_TIMEOUT_S)

    def search(self, body: Mapping[str, object]) -> tuple[list[dict[str, Any]], float]:
        """Gives the passages, and the seconds from sending the request to having the whole answer."""
        encoded = json.dumps(body).encode()
        started = time.perf_counter()
        answer = self._ask("POST", "/api/indexes/docs/search", encoded)
        seconds = time.perf_counter() - started
        return json.loads(answer)["passages"], seconds

    def insist(self, body: Mapping[str, object]) -> list[dict[str, Any]]:
        deadline = time.monotonic() + START_TIMEOUT_S
        while True:
            try:
                return self.search(body)[0]
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def embed(self, texts: Sequence[str]) -> Matrix:
        rows = []
        for start in range(0, len(texts), EMBEDDED_AT_ONCE):
            body = {"model": "embedder", "input": texts[start : start + EMBEDDED_AT_ONCE]}
            rows += json.loads(self._ask("POST", "/v1/embeddings", json.dumps(body).encode()))["data"]
        return np.array([row["embedding"] for row in rows], np.float32)

    def await_gauge(self, name: str, value: int) -> None:
        """For as long as it keeps moving."""
        while (seen := self._gauge(name)) != value:
            wait_until(f"{name} to move from {seen} to {value}", lambda: self._gauge(name) != seen)
            time.sleep(0.1)

    def close(self) -> None:
        """The next request connects again."""
        self._connection.close()

    def _gauge(self, name: str) -> int | None:
        lines = self._ask("GET", "/metrics", None).decode().splitlines()
        return next((int(line.split()[-1]) for line in lines if line.startswith(f"fatwood_index_{name}{{")), None)

    def _ask(self, method: str, path: str, body: bytes | None) -> bytes:
        self._connection.request(method, path, body, {"content-type": "application/json"})
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != HTTPStatus.OK:
            failure = UnavailableError if response.status == HTTPStatus.SERVICE_UNAVAILABLE else RuntimeError
            raise failure(f"{method} {path} failed: {answer.decode()}")
        return answer


def put(producer: Producer, first: int, texts: Sequence[str]) -> None:
    """Produces documents whose keys count up from `first`, and waits for their acknowledgements."""
    for number, text in enumerate(texts, start=first):
        producer.produce("documents", json.dumps({"text": text, "group": number % GROUPS}), str(number))
        if number % 10_000 == 0:
            producer.flush(START_TIMEOUT_S)
    if producer.flush(START_TIMEOUT_S):
        raise TimeoutError("Fatwood did not acknowledge every document")
