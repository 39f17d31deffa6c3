"""Fatwood's side of every benchmark: one pipeline on a fresh node, driven topic to topic by confluent-kafka."""

import json
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from benches.invocation import CACHE
from benches.server import free_ports, serving

SILENCE_TIMEOUT_S = 300

MANIFEST = """
[models.measured]
source = {source}
precision = "{precision}"

[pipelines.measured]
input = "in"
output = "out"
model = "measured"
format = "text"
{settings}
"""

Result = dict[str, Any]


@dataclass(frozen=True)
class Fatwood:
    binary: Path
    threads: int

    @contextmanager
    def pipeline(self, model: Path, precision: str = "auto", settings: str = "") -> Iterator["Pipeline"]:
        kafka, http = (f"127.0.0.1:{port}" for port in free_ports(2))
        # Not in /tmp, which may be memory: syncs should cost what they cost a user.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            manifest = Path(folder) / "manifest.toml"
            manifest.write_text(MANIFEST.format(source=json.dumps(str(model)), precision=precision, settings=settings))
            command: list[str | Path] = [self.binary, "serve", "--data", Path(folder) / "data", "--apply", manifest]
            command += ["--kafka", kafka, "--http", http, "--threads", str(self.threads)]
            with (
                serving(command, f"http://{http}/health/ready") as pid,
                closing(Pipeline(self.binary, kafka, f"http://{http}", pid)) as pipeline,
            ):
                yield pipeline


class Pipeline:
    def __init__(self, binary: Path, bootstrap: str, url: str, pid: int) -> None:
        self.pid = pid
        self._status_command: list[str | Path] = [binary, "status", "--json", "--url", url]
        self._producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
        self._consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "bench", "enable.auto.commit": False})
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in ["out", "measured.dlq"]])

    def answer(self, texts: Sequence[str]) -> list[Result]:
        """Produces the texts and consumes their results, which it gives in the order of the texts."""
        self.produce(texts)
        return sorted(self.consume(len(texts)), key=lambda result: result["source"]["offset"])

    def produce(self, texts: Sequence[str]) -> None:
        produce_all(self._producer, "in", (text.encode() for text in texts))

    def consume(self, count: int) -> Iterator[Result]:
        for _ in range(count):
            message = self._consumer.poll(SILENCE_TIMEOUT_S)
            if message is None:
                raise TimeoutError("Fatwood stopped answering")
            if message.error():
                raise KafkaException(message.error())
            if message.topic() != "out":
                raise RuntimeError(f"a text became a dead letter: {message.headers()!r}")
            yield json.loads(message.value() or b"")

    def skip_results(self) -> None:
        """Leaves behind what has been answered so far."""
        _, end = self._consumer.get_watermark_offsets(TopicPartition("out", 0), timeout=SILENCE_TIMEOUT_S)
        self._consumer.seek(TopicPartition("out", 0, end))

    def lag(self) -> int:
        return int(json.loads(subprocess.check_output(self._status_command))["pipelines"][0]["lag"])

    def close(self) -> None:
        self._consumer.close()
        self._producer.close()


def produce_all(producer: Producer, topic: str, values: Iterable[bytes], partitions: int = 1) -> None:
    """Gives the values to the partitions in turn, as fast as they are taken, and waits until all are acknowledged."""
    for number, value in enumerate(values):
        while True:
            try:
                producer.produce(topic, value, partition=number % partitions, on_delivery=_require_delivery)
                break
            except BufferError:
                producer.poll(0.1)
    if producer.flush(SILENCE_TIMEOUT_S):
        raise TimeoutError("Fatwood did not acknowledge every record")


def _require_delivery(error: KafkaError | None, _: Message) -> None:
    if error:
        raise KafkaException(error)
