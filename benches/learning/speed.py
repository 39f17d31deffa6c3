"""LoRA SFT of SmolLM2: Fatwood's tuner against PEFT on PyTorch, with the same batches, rank, modules and threads.

Both sides count the tokens of prompts and answers, without padding, and leave out loading and their first step.
"""

import argparse
import json
import os
import subprocess
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from benches import texts
from benches.contest import Run, Side, compare
from benches.peers import model_folder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = 32
RANK = 8
LEARNING_RATE = 1e-3
SYSTEM = "You answer the customers of a bicycle shop. Be brief and friendly, and never promise a refund."
ANSWERS = [
    "Bring it in on any weekday, and we will look at it while you wait.",
    "I am sorry about that. Send us your order number and a photo, and we will sort it out by tomorrow evening.",
    "Yes, that is no trouble at all.",
    "Our workshop can do that in about an hour. Book a slot online, or ring us before noon on the day you need it.",
]

Row = dict[str, Any]


@dataclass(frozen=True)
class Step:
    batch: list[int]
    tokens: int
    loss: float
    seconds: float


def run(threads: int, rounds: int, tune: Path | None = None) -> list[float]:
    """Prints each comparison, and gives Fatwood's rate over PEFT's in each. `tune` is the engine's example."""
    tune = tune or _build()
    ratios = []
    for title, is_shared in [("one system prompt", True), ("a system prompt for each example", False)]:
        print(f"Tuning {MODEL}, {title}")
        ratios.append(_compare(tune, _examples(is_shared), threads, rounds))
    return ratios


def _compare(tune: Path, examples: list[Row], threads: int, rounds: int) -> float:
    # Fatwood goes first, and PEFT repeats its batches.
    steps: list[Step] = []

    def ours() -> Run[float]:
        steps[:] = _fatwood(tune, examples, threads)
        return _rate(steps)

    def theirs(dtype: str) -> Run[float]:
        return _rate(_peft(examples, steps, threads, dtype))

    peft = Side("PEFT", {dtype: partial(theirs, dtype) for dtype in ["float32", "bfloat16"]})
    first, second = compare([Side("Fatwood", {"bf16": ours}), peft], rounds, "tokens/s")
    if abs(first.answers[0] - second.answers[0]) > 0.1:
        raise SystemExit(f"the first losses differ: {first.answers[0]} and {second.answers[0]}")
    return first.rate / second.rate


def _examples(is_shared: bool) -> list[Row]:
    def example(index: int, question: str) -> Row:
        system = SYSTEM if is_shared else f"{index * 37 % 100}: {SYSTEM}"
        prompt = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        return {"prompt": prompt, "answer": ANSWERS[index % len(ANSWERS)]}

    return [example(index, question) for index, question in enumerate(texts.built_in_questions()[::3][:EXAMPLES])]


def _rate(steps: list[Step]) -> Run[float]:
    warm = steps[1:]
    return Run(sum(step.tokens for step in warm) / sum(step.seconds for step in warm), [step.loss for step in steps])


def _build() -> Path:
    command = "cargo build --release --locked -p fatwood-engine --example tune --message-format=json-render-diagnostics"
    messages = map(json.loads, subprocess.check_output(command.split(), cwd=Path(__file__).parents[2]).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


@cache
def _folder() -> Path:
    return model_folder(MODEL)


def _fatwood(tune: Path, examples: list[Row], threads: int) -> list[Step]:
    job = {"model": str(_folder()), "examples": examples, "threads": threads}
    job |= {"rank": RANK, "epochs": 1, "learning_rate": LEARNING_RATE}
    lines = map(json.loads, subprocess.check_output([tune], input=json.dumps(job), text=True).splitlines())
    return [Step(**line) for line in lines if "batch" in line]


def _peft(examples: list[Row], ours: list[Step], threads: int, dtype: str) -> list[Step]:
    """Like Fatwood, it computes logits for the answers' tokens alone, which TRL's trainer would not."""
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_folder())
    base = transformers.AutoModelForCausalLM.from_pretrained(_folder(), dtype=getattr(torch, dtype))
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    trained = [weights for weights in peft.get_peft_model(base, config).train().parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)

    def encode(row: Row) -> tuple[Any, Any]:
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
        answer = [*tokenizer(row["answer"], add_special_tokens=False)["input_ids"], tokenizer.eos_token_id]
        return torch.tensor((prompt + answer)[:-1]), torch.tensor([-1] * (len(prompt) - 1) + answer)

    def repeat(step: Step) -> Step:
        inputs, targets = zip(*(encode(examples[index]) for index in step.batch), strict=True)
        if sum(len(tokens) + 1 for tokens in inputs) != step.tokens:
            raise SystemExit("the two sides tokenise the examples differently")
        start = time.perf_counter()
        # Padding comes last, so causal attention needs no mask for it.
        pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        rows, wanted = base.model(pad(inputs), use_cache=False).last_hidden_state, pad(targets, padding_value=-1)
        loss = torch.nn.functional.cross_entropy(base.lm_head(rows[wanted >= 0]).float(), wanted[wanted >= 0])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return Step(step.batch, step.tokens, loss.item(), time.perf_counter() - start)

    return [repeat(step) for step in ours]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tune", type=Path, help="the engine's example `tune`, if it is already built")
    run(**vars(parser.parse_args()))
