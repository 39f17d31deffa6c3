"""What producers notice while one node grows to three, and the new ones are filled at the default copy rate."""

import time

from benches.cluster.load import PLAIN_RATE, pour, steady
from benches.cluster.nodes import running
from benches.cluster.plan import PARTITIONS, Plan
from benches.cluster.report import Report, latencies
from benches.cluster.throughput import SECONDS

MEGABYTES = 1000


def run(plan: Plan, report: Report) -> None:
    megabytes = plan.megabytes or MEGABYTES
    report.begin("Growth", f"two nodes join one that holds {megabytes} MB, at {PLAIN_RATE} writes a second")
    phases = []
    with running(plan.binary, 1, f"topics.plain.partitions = {PARTITIONS}") as cluster:
        pour(plan, cluster, "plain", megabytes)
        with steady(plan, cluster, "plain", answered=False) as stream:
            started = time.monotonic()
            time.sleep(plan.seconds or SECONDS)
            phases.append(("Latency before", started, time.monotonic()))
            for number in (2, 3):
                started = time.monotonic()
                cluster.add()
                cluster.settle()
                took = time.monotonic() - started
                report.figure(f"Node {number} is in sync after", f"{took:.1f} s, at {megabytes / took:.0f} MB/s")
                phases.append((f"Latency while node {number} is filled", started, started + took))
    for name, start, end in phases:
        report.figure(name, latencies(stream.latencies(start, end)))
    stream.judge(report, answered=False)
