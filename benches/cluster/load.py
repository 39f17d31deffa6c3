"""Clients: a steady stream of writes whose fates are recorded, and bulk data."""

import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count, cycle, repeat
from threading import Event

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer, TopicPartition

from benches.cluster.nodes import Cluster, wait_until
from benches.cluster.plan import MEGABYTE, PARTITIONS, Plan
from benches.cluster.report import Report
from benches.node import produce_all
from benches.texts import built_in_reviews

BULK_RECORD_BYTES = 1000
# Writes a second: where a model answers each, and where none does.
ANSWERED_RATE = 60
PLAIN_RATE = 500
# How long after the last write a result may still come.
RESULT_TIMEOUT_S = 60


@dataclass
class Write:
    """Its times are from the monotonic clock."""

    partition: int
    sent: float
    acknowledged: float | None = None
    error: KafkaError | None = None
    results: list[float] = field(default_factory=list)

    def on_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.error = error
        else:
            self.acknowledged = time.monotonic()


class Stream:
    """A write's key is its place in `writes`. Results keep that key."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.clients: list[Future[None]] = []

    def first_after(self, moment: float, partitions: Iterable[int], answered: bool) -> float:
        """When the last of the partitions had its first acknowledgement, or result, for a write sent after `moment`."""
        wanted = set(partitions)

        def firsts() -> dict[int, float]:
            self._check_clients()
            found: dict[int, float] = {}
            for write in self.writes:
                done = next(iter(write.results), None) if answered else write.acknowledged
                if done is not None and write.sent > moment and write.partition in wanted:
                    found[write.partition] = min(done, found.get(write.partition, done))
            return found

        wait_until("results" if answered else "acknowledgements", lambda: firsts().keys() == wanted)
        return max(firsts().values())

    def await_flow(self, answered: bool) -> None:
        self.first_after(time.monotonic(), range(PARTITIONS), answered)

    def latencies(self, start: float = 0, end: float = float("inf")) -> list[float]:
        """Of the acknowledged writes that were sent between these moments."""
        return [w.acknowledged - w.sent for w in self.writes if w.acknowledged is not None and start <= w.sent < end]

    def judge(self, report: Report, answered: bool) -> None:
        failed = [write for write in self.writes if write.acknowledged is None]
        report.none(f"Failed produces, of {len(self.writes)}", len(failed))
        for reason in {write.error.str() if write.error else "no answer" for write in failed}:
            report.figure("A reason", reason)
        if answered:
            wrong = sum(len(write.results) != 1 for write in self.writes if write.acknowledged is not None)
            report.none("Acknowledged writes without exactly one result", wrong)

    def _check_clients(self) -> None:
        for client in self.clients:
            if client.done():
                client.result()


@contextmanager
def steady(plan: Plan, cluster: Cluster, topic: str, answered: bool) -> Iterator[Stream]:
    """Writes to each partition in turn, and reads `out` if `answered`. The block starts once all of that flows."""
    stream, stop_writing, stop_reading = Stream(), Event(), Event()
    rate = ANSWERED_RATE if answered else PLAIN_RATE
    with ThreadPoolExecutor(2) as threads:
        stream.clients.append(threads.submit(_write, producer(plan, cluster), topic, rate, stream, stop_writing))
        if answered:
            stream.clients.append(threads.submit(_read, consumer(plan, cluster), stream, stop_reading))
        try:
            stream.await_flow(answered)
            yield stream
            stop_writing.set()
            stream.clients[0].result()
            deadline = time.monotonic() + RESULT_TIMEOUT_S
            awaited = [write for write in stream.writes if answered and write.acknowledged is not None]
            wait_until("results", lambda: all(write.results for write in awaited) or time.monotonic() > deadline)
        finally:
            stop_writing.set()
            stop_reading.set()
    for client in stream.clients:
        client.result()


def producer(plan: Plan, cluster: Cluster) -> Producer:
    # Its log would report every connection that a kill breaks.
    return Producer({"bootstrap.servers": cluster.bootstrap(), "log_level": 0, **plan.producer})


def consumer(plan: Plan, cluster: Cluster) -> Consumer:
    own = {"bootstrap.servers": cluster.bootstrap(), "log_level": 0, "group.id": "bench", "enable.auto.commit": False}
    return Consumer({**own, **plan.consumer})


def pour(plan: Plan, cluster: Cluster, topic: str, megabytes: int) -> float:
    """Produces as fast as the cluster takes it, and gives the megabytes a second."""
    value = os.urandom(BULK_RECORD_BYTES)
    with closing(producer(plan, cluster)) as client:
        produce_all(client, topic, repeat(value, PARTITIONS), PARTITIONS)
        started = time.monotonic()
        produce_all(client, topic, repeat(value, megabytes * MEGABYTE // BULK_RECORD_BYTES), PARTITIONS)
        return megabytes / (time.monotonic() - started)


def _write(client: Producer, topic: str, rate: int, stream: Stream, stop: Event) -> None:
    with closing(client):
        started = time.monotonic()
        for number, text in zip(count(), cycle(built_in_reviews())):
            # Acknowledgements are timed as they come, and a slow one does not delay the next write.
            while (early := started + number / rate - time.monotonic()) > 0:
                client.poll(max(early, 0.001))
            if stop.is_set():
                break
            write = Write(number % PARTITIONS, time.monotonic())
            stream.writes.append(write)
            client.produce(topic, text, str(number), partition=write.partition, on_delivery=write.on_delivery)
            client.poll(0)
        client.flush(RESULT_TIMEOUT_S)


def _read(client: Consumer, stream: Stream, stop: Event) -> None:
    with closing(client):
        client.assign([TopicPartition("out", partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
        while not stop.is_set():
            message = client.poll(0.1)
            # The client retries by itself, and a result that never comes is counted.
            if message is not None and not message.error():
                stream.writes[int(message.key() or b"")].results.append(time.monotonic())
