"""How long a bad version stays live once the feedback that condemns it has been acknowledged."""

import json
import time

from benches.cluster.report import Report
from benches.node import produce_all
from benches.service.node import Plan, running

ROUNDS = 5
SCORES = 20
DELAY_MAX_S = 5
PIPELINE = """
models.next = {{ source = {source}, precision = "f32" }}

[pipelines.judged]
input = "in"
output = "out"
model = "{model}"
format = "text"
max_tokens = 2
feedback = "notes"
rollout = {{ rollback_when = ["score < 0.4"], min_samples = {scores} }}
"""


def run(plan: Plan, report: Report) -> None:
    rounds = plan.samples or ROUNDS
    report.begin("rollback", f"from the last of {SCORES} bad scores until a consumer has the event, {rounds} times")
    delays = sorted(_delay(plan) for _ in range(rounds))
    shown = f"{delays[0]:.2f} to {delays[-1]:.2f} s"
    report.judge("delay", shown, f"under {DELAY_MAX_S} s", delays[-1] < DELAY_MAX_S)


def _delay(plan: Plan) -> float:
    def manifest(model: str) -> str:
        return plan.model_section() + PIPELINE.format(source=json.dumps(plan.model), model=model, scores=SCORES)

    with running(plan, manifest("chat")) as node:
        node.apply(manifest("next"))
        node.follow("out")
        produce_all(node.producer, "in", (f"Question {number}".encode() for number in range(SCORES)))
        ids = [json.loads(node.receive().value() or b"")["id"] for _ in range(SCORES)]
        node.follow("fatwood.events")
        produce_all(node.producer, "notes", (json.dumps({"id": id, "score": 0}).encode() for id in ids))
        began = time.monotonic()
        while json.loads(node.receive().value() or b"")["type"] != "rolled_back":
            pass
        return time.monotonic() - began
