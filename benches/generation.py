"""Output tokens per second for a burst of chat questions: Fatwood, topic to topic, against llama-server over HTTP."""

import json
import time
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from benches import peers
from benches.contest import Run, Side, compare
from benches.node import Fatwood
from benches.server import HTTP, free_ports, serving
from benches.texts import WARM_UP

QUESTIONS = 96
MAX_TOKENS = 64
TEMPLATE_TOKENS_MAX = 48
LLAMA_SLOTS = [32, 96]


@dataclass(frozen=True)
class Answer:
    text: str
    prompt_tokens: int
    completion_tokens: int


def run(fatwood: Fatwood, questions: Sequence[str], rounds: int) -> None:
    model = peers.model_folder(peers.CHAT_MODEL)
    llama = LlamaServer(peers.llama_server(), peers.chat_gguf(), fatwood.threads, _context_tokens(model, questions))
    print(f"Generation: {len(questions)} questions, greedy, up to {MAX_TOKENS} tokens, {peers.CHAT_MODEL}")
    sides = [
        Side("Fatwood", {"bf16": partial(_measure_fatwood, fatwood, model, questions)}),
        Side("llama-server", {f"bf16, {n} slots": partial(llama.measure, n, questions) for n in LLAMA_SLOTS}),
    ]
    ours, theirs = (standing.answers for standing in compare(sides, rounds, "tokens/s"))

    pairs = list(zip(ours, theirs, strict=True))
    if any(a.prompt_tokens != b.prompt_tokens for a, b in pairs):
        raise RuntimeError("the sides saw prompts of different lengths, so the comparison is void")
    print(
        f"  Prompt tokens: {sum(a.prompt_tokens for a in ours)} on both sides. "
        f"Output tokens: {_output_tokens(ours)} and {_output_tokens(theirs)}. "
        f"Identical answers: {sum(a.text == b.text for a, b in pairs)} of {len(pairs)}."
    )


def _measure(ask: Callable[[Sequence[str]], list[Answer]], questions: Sequence[str]) -> Run[Answer]:
    ask(WARM_UP[::4])
    started = time.perf_counter()
    answers = ask(questions)
    return Run(_output_tokens(answers) / (time.perf_counter() - started), answers)


def _measure_fatwood(fatwood: Fatwood, model: Path, questions: Sequence[str]) -> Run[Answer]:
    with fatwood.pipeline(model, "bf16", f"max_tokens = {MAX_TOKENS}\ntemperature = 0.0") as pipeline:

        def ask(texts: Sequence[str]) -> list[Answer]:
            return [_answer(result["text"], result["usage"]) for result in pipeline.answer(texts)]

        return _measure(ask, questions)


@dataclass(frozen=True)
class LlamaServer:
    binary: Path
    gguf: Path
    threads: int
    slot_tokens: int

    def measure(self, slots: int, questions: Sequence[str]) -> Run[Answer]:
        [port] = free_ports(1)
        flags = {
            "--model": self.gguf,
            "--port": port,
            "--threads": self.threads,
            "--parallel": slots,
            "--ctx-size": slots * self.slot_tokens,
            "--flash-attn": "on",
            "--threads-http": len(questions) + 1,
            # Saving finished slots for later prompts only costs time when no prompt comes twice.
            "--cache-ram": 0,
        }
        command = [str(self.binary), *(str(part) for flag in flags.items() for part in flag)]
        url = f"http://127.0.0.1:{port}"
        with serving(command, f"{url}/health"), ThreadPoolExecutor(len(questions)) as callers:
            return _measure(lambda texts: list(callers.map(partial(_chat, url), texts)), questions)


def _chat(url: str, question: str) -> Answer:
    body = {"messages": [{"role": "user", "content": question}], "max_tokens": MAX_TOKENS, "temperature": 0, "top_k": 1}
    headers = {"Content-Type": "application/json"}
    with HTTP.open(urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)) as reply:
        completion = json.load(reply)
    return _answer(completion["choices"][0]["message"]["content"], completion["usage"])


def _answer(text: str, usage: dict[str, int]) -> Answer:
    return Answer(text.strip(), usage["prompt_tokens"], usage["completion_tokens"])


def _output_tokens(answers: Sequence[Answer]) -> int:
    return sum(answer.completion_tokens for answer in answers)


def _context_tokens(model: Path, questions: Sequence[str]) -> int:
    """What one of llama-server's slots needs for the longest question."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    return max(len(tokenizer.encode(text).ids) for text in [*WARM_UP, *questions]) + TEMPLATE_TOKENS_MAX + MAX_TOKENS
