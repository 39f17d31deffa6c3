"""How much of a base model's speed is left when four tenants each have an adapter, and share its batches."""

import json
import tempfile
import time
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from benches.cluster.report import Report
from benches.invocation import CACHE
from benches.service.node import Node, Plan, running
from benches.texts import built_in_questions

RANK = 16
TENANTS = ["a", "b", "c", "d"]
# With one record for each adapter, a step reads all their weights for the fewest tokens.
BATCHES = [len(TENANTS), 64]
ROUNDS = 5
MAX_TOKENS = 48
SHARE_MIN = 0.8

PIPELINE = """
[pipelines.{name}]
input = "{name}"
output = "out"
model = "chat"
format = "text"
temperature = 0
max_tokens = {max_tokens}
tenant = "headers.tenant"
"""


def run(plan: Plan, report: Report) -> None:
    rounds = plan.samples or ROUNDS
    report.begin("adapters", f"{len(TENANTS)} of rank {RANK} on every linear layer, median of {rounds} rounds")
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        save_adapters(plan.model, Path(folder))
        with running(plan, _manifest(plan, Path(folder))) as node:
            node.follow("out", "plain.dlq", "adapted.dlq")
            texts = (f"{number}. {question}" for number, question in zip(count(), cycle(built_in_questions())))
            _compare(node, texts, len(TENANTS))
            for batch in [plan.records] if plan.records else BATCHES:
                rates = [_compare(node, texts, batch) for _ in range(rounds)]
                plain, adapted = (median(side) for side in zip(*rates, strict=True))
                share = median(adapted / plain for plain, adapted in rates)
                found = f"{share:.0%} ({adapted:.0f} and {plain:.0f} tokens/s)"
                target = f"at least {SHARE_MIN:.0%}"
                report.judge(f"Share of the base's speed, {batch} at once", found, target, share >= SHARE_MIN)


def save_adapters(source: str, folder: Path) -> None:
    """They are too faint to change much, so that the answers are about as long as the base's."""
    torch.manual_seed(0)
    config = LoraConfig(task_type="CAUSAL_LM", r=RANK, target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(source), config)
    for tenant in TENANTS:
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=1e-4)
        model.save_pretrained(folder / tenant, save_embedding_layers=False)


def _manifest(plan: Plan, folder: Path) -> str:
    adapters = (f"models.{it} = {{ base = 'chat', adapter = {json.dumps(str(folder / it))} }}\n" for it in TENANTS)
    plain, adapted = (PIPELINE.format(name=name, max_tokens=MAX_TOKENS) for name in ["plain", "adapted"])
    choices = (f"tenant_models.{tenant} = '{tenant}'\n" for tenant in TENANTS)
    return "".join([plan.model_section(), *adapters, plain, adapted, *choices])


def _compare(node: Node, texts: Iterator[str], batch: int) -> tuple[float, float]:
    """Both sides get the same texts, which neither has seen."""
    questions = list(islice(texts, batch))
    return _tokens_per_second(node, "plain", questions), _tokens_per_second(node, "adapted", questions)


def _tokens_per_second(node: Node, pipeline: str, questions: list[str]) -> float:
    began = time.monotonic()
    for question, tenant in zip(questions, cycle(TENANTS)):
        node.producer.produce(pipeline, question.encode(), headers=[("tenant", tenant.encode())])
    node.producer.flush()
    results = [json.loads(node.receive().value() or b"") for _ in questions]
    seconds = time.monotonic() - began
    models = {result["model"] for result in results}
    if models != (set(TENANTS[: len(questions)]) if pipeline == "adapted" else {"chat"}):
        raise RuntimeError(f"{pipeline} was answered by {models}")
    return float(sum(result["usage"]["completion_tokens"] for result in results) / seconds)
