"""What producers notice of a rolling restart."""

import time

from benches.cluster.load import ANSWERED_RATE, steady
from benches.cluster.nodes import running
from benches.cluster.plan import Plan
from benches.cluster.report import Report, latencies

ROUNDS = 3


def run(plan: Plan, report: Report) -> None:
    rounds = plan.rounds or ROUNDS
    load = f"at {ANSWERED_RATE} writes a second to a pipeline"
    report.begin("Rolling restart", f"SIGTERM to each node in turn, {3 * rounds} restarts in all, {load}")
    stops = []
    with running(plan.binary, 3, plan.pipeline()) as cluster, steady(plan, cluster, "in", answered=True) as stream:
        started = time.monotonic()
        for node in list(cluster.nodes.values()) * rounds:
            signalled = time.monotonic()
            node.stop()
            stops.append(time.monotonic() - signalled)
            node.restart()
            cluster.settle()
            stream.await_flow(answered=True)
    report.figure("Slowest stop", f"{max(stops):.2f} s")
    report.figure("Produce latency", latencies(stream.latencies(started)))
    waits = [write.results[0] - write.sent for write in stream.writes if write.results and write.sent >= started]
    report.figure("Result latency", latencies(waits))
    stream.judge(report, answered=True)
