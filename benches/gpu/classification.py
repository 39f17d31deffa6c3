"""Short texts classified per second, and how long each waits: Fatwood from topic to topic, against PyTorch."""

import random
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benches.gpu import node, pytorch
from benches.gpu.distilbert import CLS, PAD, SEP, SPECIAL_TOKENS, DistilBert
from benches.gpu.setup import Failure, Setup

TOKENS_MIN, TOKENS_MAX = 12, 32
PARTITIONS = 8
PYTORCH_BATCH = 512
ROUNDS = 3
# Latency means little at a rate that the node can barely keep up with.
LOAD_MAX = 0.8
TICK_S = 0.002
# bf16 moves a probability by about a hundredth.
DIFFERENCE_MAX = 0.05


def run(setup: Setup) -> None:
    sizes, folder = setup.sizes, setup.folder / "encoder"
    print(
        f"A {sizes.encoder.name}-shaped model with RANDOM WEIGHTS, in bf16: {sizes.texts} texts of {TOKENS_MIN} to "
        f"{TOKENS_MAX} tokens. The median of {ROUNDS} rounds."
    )
    folder.mkdir()
    generator, ordinary = random.Random(2), range(len(SPECIAL_TOKENS), sizes.encoder.vocabulary)
    texts = [generator.choices(ordinary, k=generator.randint(TOKENS_MIN, TOKENS_MAX) - 2) for _ in range(sizes.texts)]
    words, their_rate, their_scores = _measure_pytorch(setup, folder, texts)
    pytorch.release_memory()

    lines = node.encode([{"input": " ".join(words[token] for token in text)} for text in texts])
    with node.pipeline(setup, folder, PARTITIONS) as pipeline:
        _, results = pipeline.burst(lines[: len(lines) // 4])
        our_rate = len(lines) / statistics.median(pipeline.burst(lines)[0] for _ in range(ROUNDS))
        steady_rate = min(sizes.texts_per_second, LOAD_MAX * our_rate)
        percentiles = statistics.quantiles(_latencies(pipeline, lines, steady_rate), n=100)

    p50_ms, p99_ms = percentiles[49] * 1e3, percentiles[98] * 1e3
    print(f"Fatwood, from topic to topic:     {our_rate:8.0f} texts/s")
    print(f"PyTorch, on tokens already there: {their_rate:8.0f} texts/s   Fatwood is {our_rate / their_rate:.2f}x")
    print(f"Fatwood at a steady {steady_rate:.0f} texts/s: p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms")

    scores = zip((result["scores"]["LABEL_0"] for result in results), their_scores, strict=False)
    difference = max(abs(ours - theirs) for ours, theirs in scores)
    print(f"The sides' probabilities differ by at most {difference:.3f}, over {len(results)} texts.")
    if difference > DIFFERENCE_MAX:
        raise Failure("the sides disagree, so the comparison is void")


@torch.inference_mode()  # type: ignore[untyped-decorator]
def _measure_pytorch(setup: Setup, folder: Path, texts: Sequence[list[int]]) -> tuple[list[str], float, list[float]]:
    """Also writes the model. Gives its words, the texts per second, and each text's score."""
    device = setup.peer_device
    model = DistilBert(setup.sizes.encoder, folder, device)
    padded = [[CLS, *text, SEP] + [PAD] * (TOKENS_MAX - 2 - len(text)) for text in texts]
    batches = torch.tensor(padded, device=device).view(-1, PYTORCH_BATCH, TOKENS_MAX)
    tokens, scores = batches[0].clone(), torch.zeros(PYTORCH_BATCH, device=device)
    all_scores = torch.zeros(batches.shape[:2], device=device)
    step = pytorch.graphed(lambda: scores.copy_(model.forward(tokens)), device)

    def classify() -> None:
        for batch, place in zip(batches, all_scores, strict=True):
            tokens.copy_(batch)
            step()
            place.copy_(scores)

    seconds = statistics.median(pytorch.seconds(classify, device) for _ in range(ROUNDS))
    return model.words, len(texts) / seconds, all_scores.flatten().tolist()


def _latencies(pipeline: node.Pipeline, lines: Sequence[bytes], rate: float) -> list[float]:
    """Each counts from when its text was due, so a stall in sending counts too."""
    started, sent = time.perf_counter(), 0
    while sent < len(lines):
        time.sleep(TICK_S)
        due = int((time.perf_counter() - started) * rate)
        pipeline.send(lines[sent:due])
        sent = due
    return [arrived - started - number / rate for number, (arrived, _) in enumerate(pipeline.receive(len(lines)))]
