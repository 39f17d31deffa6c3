"""One fresh node with a manifest, and clients for it."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, Producer, TopicPartition

from benches.invocation import CACHE
from benches.node import SILENCE_TIMEOUT_S
from benches.server import HTTP, free_ports, serving


@dataclass(frozen=True)
class Plan:
    binary: Path
    model: str
    samples: int | None
    records: int | None

    def model_section(self) -> str:
        return f"models.chat.source = {json.dumps(self.model)}\n"


class Node:
    def __init__(self, binary: Path, bootstrap: str, url: str) -> None:
        self._binary, self._url, self.bootstrap = binary, url, bootstrap
        self.producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 0})
        self._consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "bench", "enable.auto.commit": False})

    def command(self, *arguments: str) -> None:
        subprocess.run([self._binary, *arguments, "--url", self._url], check=True, stdout=subprocess.DEVNULL)

    def apply(self, manifest: str) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
            print(manifest, file=file, flush=True)
            self.command("apply", file.name)

    def follow(self, *topics: str) -> None:
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])

    def receive(self) -> Message:
        """The next record of the topics that it follows."""
        message = self._consumer.poll(SILENCE_TIMEOUT_S)
        if message is None:
            raise TimeoutError("Fatwood stopped answering")
        if message.error():
            raise KafkaException(message.error())
        if (message.topic() or "").endswith(".dlq"):
            raise RuntimeError(f"a record became a dead letter: {message.headers()!r}")
        return message

    def count(self, topic: str, partitions: int = 1) -> int:
        places = (TopicPartition(topic, partition) for partition in range(partitions))
        return sum(self._consumer.get_watermark_offsets(place, timeout=SILENCE_TIMEOUT_S)[1] for place in places)

    def metric(self, series: str) -> float:
        with HTTP.open(f"{self._url}/metrics", timeout=SILENCE_TIMEOUT_S) as response:
            rows = (line.rpartition(" ") for line in response.read().decode().splitlines())
            return next(float(value) for name, _, value in rows if name == f"fatwood_{series}")

    def close(self) -> None:
        self._consumer.close()
        self.producer.close()


@contextmanager
def running(plan: Plan, manifest: str) -> Iterator[Node]:
    kafka, http = (f"127.0.0.1:{port}" for port in free_ports(2))
    # Not in /tmp, which may be memory: syncs should cost what they cost a user.
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        path = Path(folder) / "manifest.toml"
        path.write_text(manifest)
        command: list[str | Path] = [plan.binary, "serve", "--data", Path(folder) / "data", "--apply", path]
        with (
            serving([*command, "--kafka", kafka, "--http", http], f"http://{http}/health/ready"),
            closing(Node(plan.binary, kafka, f"http://{http}")) as node,
        ):
            yield node
