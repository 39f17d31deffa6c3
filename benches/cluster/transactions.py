"""What transactions cost a producer, beside idempotent writes without them."""

import os
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

from benches.cluster.load import BULK_RECORD_BYTES, producer
from benches.cluster.nodes import running
from benches.cluster.plan import MEGABYTE, PARTITIONS, Plan
from benches.cluster.report import Report, latencies
from benches.contest import Run, Side, compare

ROUNDS = 3
MEGABYTES = 300
# Of bulk data, in one transaction.
CHUNK_RECORDS = 10_000
SMALL_COUNT = 300


def run(plan: Plan, report: Report) -> None:
    megabytes = plan.megabytes or MEGABYTES
    for name, size in [("one node", 1), ("three nodes", 3)]:
        report.begin(
            f"Transactions on {name}", f"{megabytes} MB, {CHUNK_RECORDS} records at a time; there is no target"
        )
        sides = [
            Side(side, {f"{PARTITIONS} partitions": partial(_measure, plan, size, megabytes, is_transactional)})
            for side, is_transactional in [("With transactions", True), ("Without", False)]
        ]
        for standing in compare(sides, plan.rounds or ROUNDS, "MB/s"):
            seconds = [latency for run in standing.runs for latency in run.answers]
            report.figure(f"{standing.side.name}, a record in each partition", latencies(seconds))


def _measure(plan: Plan, size: int, megabytes: int, is_transactional: bool) -> Run[float]:
    if is_transactional:
        plan = replace(plan, producer={**plan.producer, "transactional.id": "bench"})
    value = os.urandom(BULK_RECORD_BYTES)
    with (
        running(plan.binary, size, f"topics.plain.partitions = {PARTITIONS}") as cluster,
        closing(producer(plan, cluster)) as client,
    ):

        def write(count: int) -> float:
            """Gives the seconds until a consumer can read all of them."""
            started = time.monotonic()
            if is_transactional:
                client.begin_transaction()
            for number in range(count):
                client.produce("plain", value, partition=number % PARTITIONS)
            if is_transactional:
                client.commit_transaction()
            elif client.flush():
                raise RuntimeError("records were left unsent, so the comparison is void")
            return time.monotonic() - started

        if is_transactional:
            client.init_transactions()
        write(PARTITIONS)
        small = [write(PARTITIONS) for _ in range(SMALL_COUNT)]
        chunks = max(1, megabytes * MEGABYTE // BULK_RECORD_BYTES // CHUNK_RECORDS)
        seconds = sum(write(CHUNK_RECORDS) for _ in range(chunks))
        return Run(chunks * CHUNK_RECORDS * BULK_RECORD_BYTES / MEGABYTE / seconds, small)
