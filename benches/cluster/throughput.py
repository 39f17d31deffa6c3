"""What replication costs a producer: three nodes beside one."""

import time
from functools import partial

from benches.cluster.load import BULK_RECORD_BYTES, PLAIN_RATE, pour, steady
from benches.cluster.nodes import running
from benches.cluster.plan import PARTITIONS, Plan
from benches.cluster.report import Report, latencies, percentile
from benches.contest import Run, Side, compare

ROUNDS = 3
MEGABYTES = 500
SECONDS = 10


def run(plan: Plan, report: Report) -> None:
    megabytes = plan.megabytes or MEGABYTES
    bulk = f"{megabytes} MB in records of {BULK_RECORD_BYTES} bytes"
    report.begin("Throughput", f"{bulk}, and latency at {PLAIN_RATE} writes a second; there is no target")
    sides = [
        Side(name, {f"{PARTITIONS} partitions": partial(_measure, plan, size, megabytes)})
        for name, size in [("A cluster of three", 3), ("One node", 1)]
    ]
    standings = compare(sides, plan.rounds or ROUNDS, "MB/s")
    three, one = ([latency for run in standing.runs for latency in run.answers] for standing in standings)
    report.figure("Latency on three nodes", latencies(three))
    report.figure("Latency on one node", latencies(one))
    report.figure("Median latency, three to one", f"{percentile(three, 0.5) / percentile(one, 0.5):.2f}x")


def _measure(plan: Plan, size: int, megabytes: int) -> Run[float]:
    with running(plan.binary, size, f"topics.plain.partitions = {PARTITIONS}") as cluster:
        with steady(plan, cluster, "plain", answered=False) as stream:
            started = time.monotonic()
            time.sleep(plan.seconds or SECONDS)
        if any(write.acknowledged is None for write in stream.writes):
            raise RuntimeError("a produce failed, so the comparison is void")
        return Run(pour(plan, cluster, "plain", megabytes), stream.latencies(started))
