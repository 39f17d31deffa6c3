"""Fatwood's side: one pipeline on a fresh node, driven topic to topic by `fatwood produce` and `fatwood consume`."""

import fcntl
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any

from benches.gpu.setup import Setup
from benches.server import free_ports, serving

SILENCE_TIMEOUT_S = 120
# The commands send what they have at hand and then wait for its sync, so a small pipe would limit the rate.
PIPE_BYTES = 1 << 20

MANIFEST = """
models.measured = {{ source = {source}, precision = "bf16" }}
topics.in.partitions = {partitions}
pipelines.measured = {{ input = "in", output = "out", model = "measured" }}
"""

# When it was read, by `time.perf_counter`, and the result.
Arrival = tuple[float, dict[str, Any]]


def encode(requests: Sequence[dict[str, Any]]) -> list[bytes]:
    """Each request carries its number in a field that the model ignores and the result repeats."""
    return [f"{json.dumps({**request, 'user': str(number)})}\n".encode() for number, request in enumerate(requests)]


class Pipeline:
    def __init__(self, requests: IO[bytes], results: IO[bytes]) -> None:
        for pipe in (requests, results):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._requests = requests
        self._chunks: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
        threading.Thread(target=self._read, args=[os.dup(results.fileno())], daemon=True).start()

    def send(self, lines: Sequence[bytes]) -> None:
        self._requests.write(b"".join(lines))
        self._requests.flush()

    def receive(self, count: int) -> list[Arrival]:
        """Gives the results in the order of their requests. Nothing is parsed until all have been timed."""
        times: list[float] = []
        chunks = []
        while len(times) < count:
            try:
                arrived, chunk = self._chunks.get(timeout=SILENCE_TIMEOUT_S)
            except Empty:
                raise TimeoutError(f"Fatwood stopped answering after {len(times)} of {count} results") from None
            chunks.append(chunk)
            times += [arrived] * chunk.count(b"\n")
        arrivals = zip(times, map(json.loads, b"".join(chunks).splitlines()), strict=True)
        return sorted(arrivals, key=lambda arrival: int(arrival[1]["input"]["user"]))

    def burst(self, lines: Sequence[bytes]) -> tuple[float, list[dict[str, Any]]]:
        """Sends everything at once. Gives the seconds until the last result, and the results."""
        started = time.perf_counter()
        self.send(lines)
        arrivals = self.receive(len(lines))
        return max(arrived for arrived, _ in arrivals) - started, [result for _, result in arrivals]

    def _read(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as results:  # noqa: PTH123
            while chunk := results.read(PIPE_BYTES):
                self._chunks.put((time.perf_counter(), chunk))


@contextmanager
def pipeline(setup: Setup, model: Path, partitions: int) -> Iterator[Pipeline]:
    kafka, http = (f"127.0.0.1:{port}" for port in free_ports(2))
    with tempfile.TemporaryDirectory(dir=setup.folder) as folder:
        manifest = Path(folder) / "manifest.toml"
        manifest.write_text(MANIFEST.format(source=json.dumps(str(model)), partitions=partitions))
        serve: list[str | Path] = [setup.binary, "serve", "--data", Path(folder) / "data", "--apply", manifest]
        serve += ["--kafka", kafka, "--http", http, "--device", setup.device]
        url = ["--url", f"http://{http}"]
        with (
            serving(serve, f"http://{http}/health/ready"),
            subprocess.Popen([setup.binary, "produce", "in", *url], stdin=subprocess.PIPE) as producer,
            subprocess.Popen([setup.binary, "consume", "out", *url], stdout=subprocess.PIPE) as consumer,
        ):
            try:
                assert producer.stdin and consumer.stdout
                yield Pipeline(producer.stdin, consumer.stdout)
            finally:
                producer.kill()
                consumer.kill()
