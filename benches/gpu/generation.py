"""Generation at several batch sizes: Fatwood from topic to topic, against PyTorch and the memory's bandwidth."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from benches.gpu import node, pytorch
from benches.gpu.pytorch import Tensor
from benches.gpu.qwen import Qwen, StaticBatch, word
from benches.gpu.setup import Failure, Setup, Sizes

BATCH_SIZES = [1, 64, 256]
ROUNDS = 3
# Random weights give close choices, which bf16 often tips. A wrong kernel would leave none the same.
AGREEMENT_MIN = 0.5

# Takes prompts and the length of their answers. Gives the seconds it took, and the first word of each answer.
Side = Callable[[Tensor, int], tuple[float, list[str]]]


@dataclass(frozen=True)
class Figures:
    tokens_per_second: float
    step_seconds: float
    first_words: list[str]


def run(setup: Setup) -> None:
    sizes, folder = setup.sizes, setup.folder / "decoder"
    print(
        f"A {sizes.decoder.name}-shaped model with RANDOM WEIGHTS, in bf16, greedy: {sizes.prompt_tokens} tokens in "
        f"and {sizes.long_answer_tokens} out. The median of {ROUNDS} rounds."
    )
    folder.mkdir()
    theirs, floors = _measure_pytorch(setup, folder)
    pytorch.release_memory()
    with node.pipeline(setup, folder, partitions=1) as pipeline:
        ours = [_measure(partial(_ask, pipeline), sizes, sequences) for sequences in BATCH_SIZES]

    print(f"{'':10}{'tokens/s, with prompts':^32}{'ms per decode step':^28}{'share of the limit':^20}")
    columns = ["Fatwood", "PyTorch", "ratio", "Fatwood", "PyTorch", "limit", "Fatwood", "PyTorch"]
    print("sequences" + "".join(f"{column:>10}" for column in columns))
    for sequences, our, their, floor in zip(BATCH_SIZES, ours, theirs, floors, strict=True):
        print(
            f"{sequences:9}{our.tokens_per_second:10.0f}{their.tokens_per_second:10.0f}"
            f"{our.tokens_per_second / their.tokens_per_second:10.2f}"
            f"{our.step_seconds * 1e3:10.2f}{their.step_seconds * 1e3:10.2f}{floor * 1e3:10.2f}"
            f"{floor / our.step_seconds:10.0%}{floor / their.step_seconds:10.0%}"
        )

    our_words, their_words = ([word for each in side for word in each.first_words] for side in (ours, theirs))
    agreed = sum(a == b for a, b in zip(our_words, their_words, strict=True))
    print(f"The sides chose the same first token for {agreed} of {len(our_words)} prompts.")
    if agreed < AGREEMENT_MIN * len(our_words):
        raise Failure("the sides disagree on too many tokens, so the comparison is void")


@torch.inference_mode()  # type: ignore[untyped-decorator]
def _measure_pytorch(setup: Setup, folder: Path) -> tuple[list[Figures], list[float]]:
    """Also writes the model, and gives the least time that a step of each size can take."""
    sizes, device = setup.sizes, setup.peer_device
    bandwidth = pytorch.bandwidth(sizes.copy_bytes, device)
    print(f"PyTorch {torch.__version__} on {device}, which copies memory at {bandwidth / 1e9:.0f} GB/s.")
    model = Qwen(sizes.decoder, folder, device)

    def measure(sequences: int) -> Figures:
        batch = StaticBatch(model, sequences, sizes.prompt_tokens + sizes.long_answer_tokens)

        def side(prompts: Tensor, answer_tokens: int) -> tuple[float, list[str]]:
            answers: list[list[int]] = []
            seconds = pytorch.seconds(lambda: answers.extend(batch.generate(prompts, answer_tokens)), device)
            return seconds, [word(answer[0]) for answer in answers]

        return _measure(side, sizes, sequences)

    context_tokens = sizes.prompt_tokens + (sizes.short_answer_tokens + sizes.long_answer_tokens) / 2
    floors = [model.step_bytes(sequences, context_tokens) / bandwidth for sequences in BATCH_SIZES]
    return [measure(sequences) for sequences in BATCH_SIZES], floors


def _measure(side: Side, sizes: Sizes, sequences: int) -> Figures:
    # Each side gets the same prompts, and none twice, so that no prefix is cached.
    generator = torch.Generator().manual_seed(sequences)

    def answer(tokens: int) -> tuple[float, list[str]]:
        return side(
            torch.randint(sizes.decoder.vocabulary, (sequences, sizes.prompt_tokens), generator=generator), tokens
        )

    short, long = sizes.short_answer_tokens, sizes.long_answer_tokens
    _, first_words = answer(short)
    rounds = [(answer(short)[0], answer(long)[0]) for _ in range(ROUNDS)]
    short_seconds, long_seconds = (statistics.median(times) for times in zip(*rounds, strict=True))
    return Figures(sequences * long / long_seconds, (long_seconds - short_seconds) / (long - short), first_words)


def _ask(pipeline: node.Pipeline, prompts: Tensor, answer_tokens: int) -> tuple[float, list[str]]:
    requests = [{"prompt": " ".join(map(word, prompt)), "max_tokens": answer_tokens} for prompt in prompts.tolist()]
    seconds, results = pipeline.burst(node.encode(requests))
    usage = {"prompt_tokens": prompts.shape[1], "completion_tokens": answer_tokens}
    if any(result["usage"] != usage for result in results):
        raise Failure(f"Fatwood did other work than {usage}, so the comparison is void")
    return seconds, [result["text"].split()[0] for result in results]
