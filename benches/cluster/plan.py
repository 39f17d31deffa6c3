"""What to measure, and with which clients."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import confluent_kafka

CORES = len(os.sched_getaffinity(0))
MEGABYTE = 1_000_000
# Of every topic under load: two led by each node.
PARTITIONS = 6

PIPELINE = """
topics.in.partitions = {partitions}
models.measured.source = {source}

[pipelines.measured]
input = "in"
output = "out"
model = "measured"
format = "text"
"""


@dataclass(frozen=True)
class Plan:
    binary: Path
    model: str
    producer: Mapping[str, str]
    consumer: Mapping[str, str]
    # Where one of these is None, each part has its own default.
    rounds: int | None
    seconds: int | None
    partitions: int | None
    megabytes: int | None

    def pipeline(self) -> str:
        """A manifest in which the model answers `in` into `out`."""
        return PIPELINE.format(partitions=PARTITIONS, source=json.dumps(self.model))

    def describe(self) -> str:
        settings = [f"{key}={value}" for key, value in [*self.producer.items(), *self.consumer.items()]]
        client = f"librdkafka {confluent_kafka.libversion()[0]} with its defaults and {', '.join(settings)}"
        return f"All nodes and clients share {CORES} cores. The client is {client}."
