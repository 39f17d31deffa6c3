"""Tokens a second of a batch under a schema, against a batch of free text with the same lengths."""

import json
import time
from dataclasses import dataclass

from benches.cluster.report import Report
from benches.node import produce_all
from benches.service.node import Node, Plan, running
from benches.texts import built_in_questions, repeated

RECORDS = 64
ROUNDS = 3
SHARE_MIN = 0.85
MASK_SECONDS = 'constraint_mask_seconds_total{model="chat"}'

PROPERTIES = {
    "team": {"enum": ["sales", "repairs", "billing", "shipping"]},
    "urgency": {"type": "integer", "minimum": 1, "maximum": 5},
    "parts": {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3},
    "reply": {"type": "string", "minLength": 40, "maxLength": 160},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": [*PROPERTIES], "additionalProperties": False}
FORMAT = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": SCHEMA}}
MANIFEST = """
[pipelines.batch]
input = "in"
output = "out"
model = "chat"
system = "You work in a bicycle shop. Answer every ticket in great detail, step by step."
"""


@dataclass(frozen=True)
class Batch:
    lengths: list[int]
    seconds: float


def run(plan: Plan, report: Report) -> None:
    records = plan.records or RECORDS
    report.begin(
        "Schemas", f"{ROUNDS} rounds of {records} tickets under a schema, and as free text of the same lengths"
    )
    questions = repeated(built_in_questions(), records)
    constrained, free = [], []
    with running(plan, plan.model_section() + MANIFEST) as node:
        node.follow("out", "batch.dlq")
        _answer(node, [_request("Warm up.", response_format=FORMAT)])
        warm_up_s = node.metric(MASK_SECONDS)
        for turn in range(ROUNDS):
            # The numbers keep each question out of the prefix cache.
            first = [
                _request(f"{turn}0{place}: {text}", response_format=FORMAT) for place, text in enumerate(questions)
            ]
            constrained.append(_answer(node, first))
            limits = enumerate(zip(questions, constrained[-1].lengths, strict=True))
            second = [_request(f"{turn}1{place}: {text}", max_tokens=limit) for place, (text, limit) in limits]
            free.append(_answer(node, second))
        mask_s = node.metric(MASK_SECONDS) - warm_up_s

    for name, batches in [("Free text", free), ("Under the schema", constrained)]:
        report.figure(name, f"{_rate(batches):,.0f} tokens/s, {_tokens(batches) / ROUNDS / records:.0f} in an answer")
    report.figure("A token's mask", f"{1e6 * mask_s / _tokens(constrained):.0f} µs")
    share = _rate(constrained) / _rate(free)
    report.judge("Constrained against free", f"{share:.0%}", f"at least {SHARE_MIN:.0%}", share >= SHARE_MIN)


def _request(text: str, **fields: object) -> bytes:
    return json.dumps({"messages": [{"role": "user", "content": text}], **fields}).encode()


def _answer(node: Node, requests: list[bytes]) -> Batch:
    started = time.monotonic()
    produce_all(node.producer, "in", requests)
    results = [json.loads(node.receive().value() or b"") for _ in requests]
    seconds = time.monotonic() - started
    results.sort(key=lambda result: result["source"]["offset"])
    return Batch([result["usage"]["completion_tokens"] for result in results], seconds)


def _tokens(batches: list[Batch]) -> int:
    return sum(sum(batch.lengths) for batch in batches)


def _rate(batches: list[Batch]) -> float:
    return _tokens(batches) / sum(batch.seconds for batch in batches)
