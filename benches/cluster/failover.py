"""How soon writes and results resume after a leader is killed."""

import statistics
import time

from benches.cluster.load import ANSWERED_RATE, Stream, steady
from benches.cluster.nodes import Cluster, running
from benches.cluster.plan import PARTITIONS, Plan
from benches.cluster.report import Report

ROUNDS = 10
WRITES_TARGET_S = 2
RESULTS_TARGET_S = 3
CALM_S = 2


def run(plan: Plan, report: Report) -> None:
    rounds = plan.rounds or ROUNDS
    report.begin("Failover", f"SIGKILL of a leader, {rounds} times, at {ANSWERED_RATE} writes a second to a pipeline")
    with running(plan.binary, 3, plan.pipeline()) as cluster, steady(plan, cluster, "in", answered=True) as stream:
        writes, results = zip(*(_kill(cluster, stream, turn, report) for turn in range(rounds)), strict=True)
    for name, times, target in [("Writes", writes, WRITES_TARGET_S), ("Results", results, RESULTS_TARGET_S)]:
        figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
        report.judge(f"{name} resume after", figures, f"{target} s at worst", max(times) <= target)
    stream.judge(report, answered=True)


def _kill(cluster: Cluster, stream: Stream, turn: int, report: Report) -> tuple[float, float]:
    time.sleep(CALM_S)
    cluster.settle()
    groups = cluster.nodes[1].groups()
    leaders = sorted({groups["in", partition].leader or 0 for partition in range(PARTITIONS)} - {0})
    victim = leaders[turn % len(leaders)]
    led = [partition for partition in range(PARTITIONS) if groups["in", partition].leader == victim]

    killed = time.monotonic()
    cluster.nodes[victim].kill()
    # Until it is gone, the victim itself might acknowledge.
    gone = time.monotonic()
    write, result = (stream.first_after(gone, led, answered) - killed for answered in (False, True))
    role = " and the metadata" if groups["", 0].leader == victim else ""
    report.figure(f"Node {victim}, leading {len(led)} inputs{role}", f"writes {write:.2f} s, results {result:.2f} s")

    cluster.nodes[victim].restart()
    cluster.settle()
    stream.await_flow(answered=True)
    return write, result
