"""Whether models that keep every core busy cause elections."""

import time
from contextlib import closing

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from benches.cluster.load import PLAIN_RATE, consumer, producer, steady
from benches.cluster.nodes import Cluster, running
from benches.cluster.plan import CORES, PARTITIONS, Plan
from benches.cluster.report import Report, latencies
from benches.node import SILENCE_TIMEOUT_S, produce_all
from benches.texts import built_in_reviews, repeated

SECONDS = 600
# Waiting in each partition, for each core.
DEPTH = 5000
SAMPLE_INTERVAL_S = 5
# Below these shares of all cores, the run shows nothing. The clients take the difference.
MACHINE_BUSY_MIN = 0.95
NODES_BUSY_MIN = 0.8


class Backlog:
    def __init__(self, writer: Producer, reader: Consumer) -> None:
        self._writer, self._reader = writer, reader
        self._texts = [text.encode() for text in repeated(built_in_reviews(), DEPTH * CORES * PARTITIONS)]
        self._each = 0
        self.answered = 0

    def top_up(self) -> None:
        """Adds to every partition when the emptiest runs low."""
        outputs = (TopicPartition("out", partition) for partition in range(PARTITIONS))
        ends = [self._reader.get_watermark_offsets(output, timeout=SILENCE_TIMEOUT_S)[1] for output in outputs]
        self.answered = sum(ends)
        if self._each - max(ends) < DEPTH * CORES // 2:
            produce_all(self._writer, "in", self._texts, PARTITIONS)
            self._each += DEPTH * CORES

    def waiting(self) -> int:
        return self._each * PARTITIONS - self.answered


def run(plan: Plan, report: Report) -> None:
    seconds = plan.seconds or SECONDS
    load = f"beside {PLAIN_RATE} writes a second to another topic"
    report.begin(
        "Saturation", f"three nodes with {CORES} inference threads each work a backlog for {seconds} s, {load}"
    )
    with (
        running(plan.binary, 3, f"topics.plain.partitions = {PARTITIONS}\n{plan.pipeline()}") as cluster,
        closing(producer(plan, cluster)) as writer,
        closing(consumer(plan, cluster)) as reader,
        steady(plan, cluster, "plain", answered=False) as stream,
    ):
        started, before = time.monotonic(), _epochs(cluster)
        _saturate(cluster, Backlog(writer, reader), seconds, report)
        cluster.settle()
        elections = sum(epoch - before.get(group, epoch) for group, epoch in _epochs(cluster).items())
    report.none(f"Elections, in {len(before)} groups", elections)
    report.figure("Produce latency", latencies(stream.latencies(started)))
    stream.judge(report, answered=False)


def _saturate(cluster: Cluster, backlog: Backlog, seconds: int, report: Report) -> None:
    def used() -> float:
        return sum(node.cpu_seconds() for node in cluster.nodes.values())

    backlog.top_up()
    psutil.cpu_percent()
    started, used_before = time.monotonic(), used()
    while (left := started + seconds - time.monotonic()) > 0:
        time.sleep(min(left, SAMPLE_INTERVAL_S))
        backlog.top_up()
    machine, nodes = psutil.cpu_percent() / 100, (used() - used_before) / (time.monotonic() - started) / CORES
    report.figure("Records answered", f"{backlog.answered}, with {backlog.waiting()} still waiting")
    for name, share, least in [("the machine", machine, MACHINE_BUSY_MIN), ("the nodes", nodes, NODES_BUSY_MIN)]:
        report.judge(f"CPU use of {name}", f"{share:.1%} of {CORES} cores", f"at least {least:.0%}", share >= least)


def _epochs(cluster: Cluster) -> dict[tuple[str, int], int]:
    """Every election, and every handover, raises its group's epoch."""
    while True:
        groups = cluster.nodes[1].groups()
        epochs = {name: group.epoch for name, group in groups.items() if group.epoch is not None}
        if len(epochs) == len(groups):
            return epochs
        cluster.settle()
