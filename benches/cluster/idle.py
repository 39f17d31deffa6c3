"""What many partitions cost while nothing happens, and how long they take to create and to fail over."""

import time
from contextlib import closing
from itertools import repeat

from benches.cluster.load import producer
from benches.cluster.nodes import Cluster, running, wait_until
from benches.cluster.plan import MEGABYTE, Plan
from benches.cluster.report import Report
from benches.node import produce_all

PARTITIONS = 1000
SECONDS = 60
CPU_TARGET = 0.1
MEMORY_TARGET_MB = 300
QUIET_S = 10


def run(plan: Plan, report: Report) -> None:
    partitions, seconds = plan.partitions or PARTITIONS, plan.seconds or SECONDS
    report.begin("Idle", f"{partitions} partitions with a record each, on three nodes, watched for {seconds} s")
    with running(plan.binary, 3) as cluster:
        started = time.monotonic()
        cluster.apply(f"topics.idle.partitions = {partitions}")
        applied = time.monotonic() - started
        cluster.settle()
        report.figure("Creating them", f"{applied:.2f} s, and all in sync after {time.monotonic() - started:.2f} s")
        with closing(producer(plan, cluster)) as client:
            produce_all(client, "idle", repeat(b"idle", partitions), partitions)
        time.sleep(min(QUIET_S, seconds))
        _watch(cluster, seconds, report)
        _fail_over(cluster, report)


def _watch(cluster: Cluster, seconds: int, report: Report) -> None:
    started, before = time.monotonic(), {number: node.cpu_seconds() for number, node in cluster.nodes.items()}
    peaks = dict.fromkeys(cluster.nodes, 0)
    for _ in range(seconds):
        time.sleep(1)
        peaks = {number: max(peaks[number], node.resident_bytes()) for number, node in cluster.nodes.items()}
    for number, node in cluster.nodes.items():
        share, size = (node.cpu_seconds() - before[number]) / (time.monotonic() - started), peaks[number] / MEGABYTE
        report.judge(f"Node {number}, CPU", f"{share:.1%} of a core", f"under {CPU_TARGET:.0%}", share < CPU_TARGET)
        report.judge(
            f"Node {number}, memory", f"{size:.0f} MB", f"under {MEMORY_TARGET_MB} MB", size < MEMORY_TARGET_MB
        )


def _fail_over(cluster: Cluster, report: Report) -> None:
    victim, survivor = cluster.nodes[1], cluster.nodes[2]
    led = sum(group.leader == 1 for (topic, _), group in survivor.groups().items() if topic == "idle")
    killed = time.monotonic()
    victim.kill()
    wait_until("new leaders", lambda: all(group.leader not in (None, 1) for group in survivor.groups().values()))
    report.figure(f"SIGKILL of the leader of {led}", f"all have a leader after {time.monotonic() - killed:.2f} s")
    restarted = time.monotonic()
    victim.restart()
    cluster.settle()
    report.figure("Its restart", f"all in place and in sync after {time.monotonic() - restarted:.2f} s")
