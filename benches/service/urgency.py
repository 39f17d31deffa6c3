"""An urgent record's time to first token, on an idle model and behind a pipeline that saturates it."""

import json
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from benches.cluster.report import Report, latencies
from benches.node import produce_all
from benches.service.node import Node, Plan, running
from benches.texts import built_in_questions, repeated

SAMPLES = 25
BACKLOG = 10_000
# Questions come at any moment of a step.
PAUSE_MAX_S = 0.5
STEPS = 'engine_steps_total{model="chat"}'

MANIFEST = """
pipelines.bulk = { input = "bulk", output = "bulk.out", model = "chat", format = "text", max_tokens = 64 }
pipelines.live = { input = "live", output = "out", model = "chat", format = "text", max_tokens = 1, priority = 10 }
"""


@dataclass(frozen=True)
class Timing:
    first_token_s: float
    prefill_s: float


def run(plan: Plan, report: Report) -> None:
    samples, backlog = plan.samples or SAMPLES, plan.records or BACKLOG
    report.begin("Priority", f"{samples} urgent questions, one at a time, alone and then behind {backlog} others")
    # The numbers keep each question out of the prefix cache.
    questions = [f"{number}: {text}" for number, text in enumerate(repeated(built_in_questions(), backlog))]
    urgent = [f"Urgent {100 + number}: {text}" for number, text in enumerate(repeated(built_in_questions(), samples))]
    with running(plan, plan.model_section() + MANIFEST) as node:
        node.follow("out", "live.dlq", "bulk.dlq")
        _ask(node, ["Warm up."], 0)
        idle = _ask(node, (f"A{text}" for text in urgent), 0)
        produce_all(node.producer, "bulk", (text.encode() for text in questions))
        while not node.metric('num_requests_running{model="chat"}') and not node.count("bulk.out"):
            time.sleep(0.01)
        started, steps = time.monotonic(), node.metric(STEPS)
        busy = _ask(node, (f"B{text}" for text in urgent), PAUSE_MAX_S)
        background_s = time.monotonic() - started - sum(each.prefill_s for each in busy)
        step_s = background_s / max(1, node.metric(STEPS) - steps - samples)
        saturated = node.metric('pipeline_waiting_records{pipeline="bulk"}') > 0

    idle_s, busy_s = ([each.first_token_s for each in timings] for timings in (idle, busy))
    report.figure("First token, idle", latencies(idle_s))
    report.figure("First token, saturated", latencies(busy_s))
    report.figure("Mean step of the background", f"{1000 * step_s:.1f} ms")
    report.judge("The backlog lasted to the end", "yes" if saturated else "no", "yes", saturated)
    limit_s = 3 * median(idle_s) + step_s
    target = f"at most {1000 * limit_s:.1f} ms"
    report.judge("Median, saturated", f"{1000 * median(busy_s):.1f} ms", target, median(busy_s) <= limit_s)


def _ask(node: Node, questions: Iterable[str], pause_max_s: float) -> list[Timing]:
    timings, pauses = [], random.Random(1)
    for question in questions:
        time.sleep(pauses.uniform(0, pause_max_s))
        node.producer.produce("live", question.encode())
        took = json.loads(node.receive().value() or b"")["timing_ms"]
        timings.append(Timing((took["backlog"] + took["first_token"]) / 1000, took["prefill"] / 1000))
    return timings
