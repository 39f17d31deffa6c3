"""Pipelines without a model: the latency that their expressions and checks add, and the records that they pass."""

import json
import time
from statistics import median

from benches.cluster.report import Report, latencies
from benches.node import SILENCE_TIMEOUT_S, produce_all
from benches.service.node import Plan, running
from benches.texts import built_in_reviews, repeated

SAMPLES = 300
ADDED_MAX_MS = 1
RECORDS = 400_000
PARTITIONS = 4
RATE_MIN = 50_000

SHAPE = """
filter = "value.lang == 'en'"
value = "{'text': value.body | trim, 'stars': value.stars}"
"""
LATENCY = f"""
pipelines.plain = {{ input = "plain", output = "plain.out" }}

[pipelines.checked]
input = "checked"
output = "checked.out"
{SHAPE}
routes = [{{ when = "value.stars == 0", output = "escalations" }}]
reject = "'password' in value.body"
deadline = "1h"
tenant = "value.shop"
limits.default.requests_per_minute = 1_000_000
"""
THROUGHPUT = f"""
topics.in.partitions = {PARTITIONS}

[pipelines.shaped]
input = "in"
output = "out"
{SHAPE}
"""


def latency(plan: Plan, report: Report) -> None:
    samples = plan.samples or SAMPLES
    report.begin("Shaping", f"{samples} records, one at a time, from the producer to the consumer")
    seconds: dict[str, list[float]] = {"plain": [], "checked": []}
    with running(plan, LATENCY) as node:
        node.follow("plain.out", "checked.out", "plain.dlq", "checked.dlq")
        for value in _values(1 + samples):
            for topic, taken in seconds.items():
                started = time.monotonic()
                node.producer.produce(topic, value)
                node.receive()
                taken.append(time.monotonic() - started)

    # The first of each waited for the clients to connect.
    plain, checked = (taken[1:] for taken in seconds.values())
    report.figure("A pipeline that only copies", latencies(plain))
    report.figure("One with every expression and a limit", latencies(checked))
    added_ms = 1000 * (median(checked) - median(plain))
    report.judge("Added to the median", f"{added_ms:.2f} ms", f"under {ADDED_MAX_MS} ms", added_ms < ADDED_MAX_MS)


def throughput(plan: Plan, report: Report) -> None:
    records = plan.records or RECORDS
    report.begin("Throughput", f"a backlog of {records} records on {PARTITIONS} partitions, with a filter and a value")
    with running(plan, THROUGHPUT) as node:
        node.command("pipeline", "pause", "shaped")
        produce_all(node.producer, "in", _values(records), PARTITIONS)
        started = time.monotonic()
        node.command("pipeline", "resume", "shaped")
        while node.count("out", PARTITIONS) < records:
            if time.monotonic() - started > SILENCE_TIMEOUT_S:
                raise TimeoutError("Fatwood did not pass every record")
            time.sleep(0.02)
        rate = records / (time.monotonic() - started)
    report.judge("Records a second", f"{rate:,.0f}", f"at least {RATE_MIN:,}", rate >= RATE_MIN)


def _values(count: int) -> list[bytes]:
    return [
        json.dumps({"lang": "en", "shop": f"shop-{number % 10}", "stars": 1 + number % 5, "body": text}).encode()
        for number, text in enumerate(repeated(built_in_reviews(), count))
    ]
