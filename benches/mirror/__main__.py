"""Measures how fast a mirror catches up, beside a copier made of confluent-kafka's consumer and producer."""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from benches.cluster.report import Report
from benches.invocation import binary, exit_with, positive
from benches.node import SILENCE_TIMEOUT_S, produce_all
from benches.service.node import Node, Plan, running

RECORDS = 300_000
VALUE_BYTES = 1024
PARTITIONS = 4
COPIES = ["pushed", "pulled", "copied"]


def values(count: int) -> Iterator[bytes]:
    """JSON with a text of random words, which LZ4 shrinks about as much as it does prose."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(500)]
    text = " ".join(chance.choices(words, k=1_000_000))
    for number in range(count):
        start = chance.randrange(len(text) - VALUE_BYTES)
        yield json.dumps({"id": f"{number:09}", "text": text[start : start + VALUE_BYTES - 31]}).encode()


def copy(source: Node, target: Node, count: int) -> None:
    """Keeps what a mirror keeps, and adds an origin as it does, but stores no progress."""
    reading = {"bootstrap.servers": source.bootstrap, "group.id": "copier", "enable.auto.commit": False}
    consumer = Consumer({**reading, "isolation.level": "read_committed", "fetch.queue.backoff.ms": 10})
    writing = {"bootstrap.servers": target.bootstrap, "enable.idempotence": True}
    producer = Producer({**writing, "compression.type": "lz4", "linger.ms": 20, "queue.buffering.max.messages": count})
    consumer.assign([TopicPartition("source", partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
    while count:
        messages = consumer.consume(min(count, 1000), SILENCE_TIMEOUT_S)
        if not messages:
            raise TimeoutError("the source stopped answering")
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
            partition, timestamp = message.partition() or 0, message.timestamp()[1]
            headers: list[tuple[str, str | bytes | None]] = [("origin", f"source/{partition}/{message.offset()}")]
            producer.produce("copied", message.value(), message.key(), partition, timestamp=timestamp, headers=headers)
        count -= len(messages)
        producer.poll(0)
    if producer.flush(SILENCE_TIMEOUT_S):
        raise TimeoutError("the target did not acknowledge every record")
    consumer.close()


def rate(target: Node, topic: str, count: int, start: Callable[[], None]) -> float:
    """Records a second, from before `start` until the target has them all."""
    began = time.monotonic()
    start()
    while target.count(topic, PARTITIONS) < count:
        if time.monotonic() > began + SILENCE_TIMEOUT_S:
            raise TimeoutError(f"{topic} is still incomplete")
        time.sleep(0.02)
    return count / (time.monotonic() - began)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run mirror", description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--records", type=positive, default=RECORDS, metavar="N", help="the backlog (%(default)s)")
    options = parser.parse_args()
    plan, report, count = Plan(binary(options.binary), "", None, None), Report(), options.records

    def topics(names: list[str]) -> str:
        return "".join(f"topics.{name}.partitions = {PARTITIONS}\n" for name in names)

    with running(plan, topics(["source"])) as source, running(plan, topics(COPIES)) as target:
        produce_all(source.producer, "source", values(count), PARTITIONS)
        report.begin("catch-up", f"{count} records of 1 KiB in {PARTITIONS} partitions, two nodes on this machine, LZ4")
        push = f"[mirrors.m]\nbootstrap = '{target.bootstrap}'\npush = ['source']\nrename.source = 'pushed'"
        pull = f"[mirrors.m]\nbootstrap = '{source.bootstrap}'\npull = ['pulled']\nrename.pulled = 'source'"
        rates = {
            "confluent-kafka copier": rate(target, "copied", count, lambda: copy(source, target, count)),
            "push": rate(target, "pushed", count, lambda: source.apply(push)),
            "pull": rate(target, "pulled", count, lambda: target.apply(pull)),
        }
        for name, figure in rates.items():
            ratio = figure / rates["confluent-kafka copier"]
            report.figure(name, f"{figure:,.0f} records/s, {figure * VALUE_BYTES / 1e6:.0f} MB/s, {ratio:.2f}x")
        report.none("repeated records", sum(target.count(topic, PARTITIONS) - count for topic in COPIES))
    return report.conclude()


if __name__ == "__main__":
    exit_with(main)
