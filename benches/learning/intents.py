"""Whether feedback on half of some labelled questions makes a classifier better on the other half."""

import json
import random
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benches.cluster.report import Report
from benches.invocation import CACHE
from benches.node import Result, produce_all
from benches.service.node import Node, Plan, running

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PIPELINE = """
[pipelines.intent]
input = "in"
output = "out"
model = "chat"
format = "text"
feedback = "intent.feedback"
"""
OPENINGS = ["Hello, ", "Please help: ", "Quick question. ", "", "Good morning. ", "Sorry to bother you, but "]
PHRASES = {
    "desk_1": ["my {} is broken", "can you mend a {}?", "the {} rattles", "something snapped in the {}"],
    "desk_2": ["I want my money back for the {}", "can I return this {}?", "the {} is not what I ordered"],
    "desk_3": ["where is my {}?", "the {} has not arrived", "when will you send the {}?"],
}
THINGS = ["bell", "pump", "saddle", "lamp", "chain"]

Row = tuple[str, str]


def run(plan: Plan, report: Report, file: Path | None) -> None:
    rows = _read(file) if file else _invent()
    taught, unseen = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    report.begin("intents", f"feedback on {len(taught)} of {len(rows)} questions")
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        _save_untrained(sorted({label for _, label in rows}), folder)
        with running(plan, f"models.chat.source = {json.dumps(folder)}\n{PIPELINE}") as node:
            node.follow("out", "intent.dlq")
            before = _accuracy(node, unseen)
            results = zip(_classify(node, taught), taught, strict=True)
            notes = (json.dumps({"id": result["id"], "correction": label}).encode() for result, (_, label) in results)
            produce_all(node.producer, "intent.feedback", notes)
            began = time.monotonic()
            node.command("tune", "intent")
            seconds = time.monotonic() - began
            node.command("promote", "intent")
            after = _accuracy(node, unseen)
    report.figure("fatwood tune", f"{seconds:.1f} s")
    report.judge("accuracy on the others", f"{before:.1%} before, {after:.1%} after", "a rise", after > before)


def _read(file: Path) -> list[Row]:
    rows = (json.loads(line) for line in file.read_text(encoding="utf-8-sig").splitlines() if line.strip())
    return [(row["text"], row["label"]) for row in rows]


def _invent() -> list[Row]:
    phrases = [(phrase, label) for label, phrases in PHRASES.items() for phrase in phrases]
    rows = [
        (start + phrase.format(thing), label) for phrase, label in phrases for thing in THINGS for start in OPENINGS
    ]
    random.Random(0).shuffle(rows)
    return rows


def _save_untrained(labels: list[str], folder: str) -> None:
    """The best that can be had without feedback: a classifier that picks the label whose name is most like the text."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, id2label=dict(enumerate(labels)))
    with torch.no_grad():
        model.bert.pooler.dense.weight.copy_(torch.eye(model.config.hidden_size))
        model.bert.pooler.dense.bias.zero_()
        names = tokenizer([label.replace("_", " ") for label in labels], padding=True, return_tensors="pt")
        pooled = model.bert(**names).pooler_output
        centred = torch.nn.functional.normalize(pooled - pooled.mean(0))
        model.classifier.weight.copy_(centred)
        model.classifier.bias.copy_(-centred @ pooled.mean(0))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _classify(node: Node, rows: list[Row]) -> list[Result]:
    produce_all(node.producer, "in", (text.encode() for text, _ in rows))
    return sorted((json.loads(node.receive().value() or b"") for _ in rows), key=lambda it: it["source"]["offset"])


def _accuracy(node: Node, rows: list[Row]) -> float:
    right = (result["label"] == label for result, (_, label) in zip(_classify(node, rows), rows, strict=True))
    return sum(right) / len(rows)
