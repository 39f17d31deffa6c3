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
MANIFEST = 'pipelines.batch = { input = "in", output = "out", model = "chat" }'
# The two endings have about as many tokens. A model that counts never stops, so `max_tokens` sets its lengths.
AS_JSON = "Our answer to that ticket, as JSON:\n"
COUNTING = "Count: 1, 2, 3,"
# Without one, a small model fills strings with digits.
EXAMPLE = {
    "team": "repairs",
    "urgency": 2,
    "parts": ["tyre"],
    "reply": "Bring it in, and we will mend it while you wait.",
}
OPENING = f"Ticket 7: My tyre is flat.\n{AS_JSON}{json.dumps(EXAMPLE)}\n\nTicket "


@dataclass(frozen=True)
class Batch:
    lengths: list[int]
    seconds: float


def run(plan: Plan, report: Report) -> None:
    records = plan.records or RECORDS
    report.begin("Schemas", f"{ROUNDS} rounds of {records} tickets under a schema, then as free text")
    questions = repeated(built_in_questions(), records)
    constrained, free = [], []
    with running(plan, plan.model_section() + MANIFEST) as node:
        node.follow("out", "batch.dlq")
        _answer(node, [{"prompt": OPENING, "max_tokens": 1}, {"prompt": AS_JSON, "response_format": FORMAT}])
        warm_up_s = node.metric(MASK_SECONDS)
        for turn in range(ROUNDS):
            # Its letter and number keep each ticket out of the prefix cache.
            tickets = [f"{turn}.{place}: {text}\n" for place, text in enumerate(questions)]
            first, second = (
                [f"{OPENING}A{it}{AS_JSON}" for it in tickets],
                [f"{OPENING}B{it}{COUNTING}" for it in tickets],
            )
            batch = _answer(node, [{"prompt": prompt, "response_format": FORMAT} for prompt in first])
            limits = zip(second, batch.lengths, strict=True)
            free.append(_answer(node, [{"prompt": prompt, "max_tokens": limit} for prompt, limit in limits]))
            constrained.append(batch)
        mask_s = node.metric(MASK_SECONDS) - warm_up_s

    report.figure("Free text", f"{_rate(free):,.0f} tokens/s")
    report.figure("Under the schema", f"{_rate(constrained):,.0f} tokens/s")
    report.figure("A token's mask", f"{1e6 * mask_s / _tokens(constrained):.0f} µs")
    # Shorter answers would spend more of their time on prompts, and flatter the schema.
    lengths = " and ".join(f"{_tokens(batches) / ROUNDS / records:.0f}" for batches in (free, constrained))
    report.judge("Tokens in an answer", lengths, "within 5%", _tokens(free) >= 0.95 * _tokens(constrained))
    share = _rate(constrained) / _rate(free)
    report.judge("Constrained against free", f"{share:.0%}", f"at least {SHARE_MIN:.0%}", share >= SHARE_MIN)


def _answer(node: Node, requests: list[dict[str, object]]) -> Batch:
    started = time.monotonic()
    produce_all(node.producer, "in", (json.dumps(request).encode() for request in requests))
    results = [json.loads(node.receive().value() or b"") for _ in requests]
    seconds = time.monotonic() - started
    results.sort(key=lambda result: result["source"]["offset"])
    return Batch([result["usage"]["completion_tokens"] for result in results], seconds)


def _tokens(batches: list[Batch]) -> int:
    return sum(sum(batch.lengths) for batch in batches)


def _rate(batches: list[Batch]) -> float:
    return _tokens(batches) / sum(batch.seconds for batch in batches)
