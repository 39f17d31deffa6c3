"""Sentences classified per second: Fatwood, topic to topic, against ONNX Runtime called in this process."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import BertWordPieceTokenizer

from benches import peers
from benches.contest import Run, Side, compare
from benches.node import Fatwood
from benches.texts import WARM_UP

SENTENCES = 500
ONNX_BATCH_SIZES = [1, 8, 32]
CONTEXT_TOKENS = 512
# Rounding may tip a sentence that the model finds neutral, but hardly more than one in a hundred.
AGREEMENT_MIN = 0.99


def run(fatwood: Fatwood, sentences: Sequence[str], rounds: int) -> None:
    model = peers.model_folder(peers.SENTIMENT_MODEL)
    onnx = OnnxRuntime(model, peers.sentiment_onnx(), fatwood.threads)
    print(f"Sentiment: {len(sentences)} sentences, {peers.SENTIMENT_MODEL}")
    sides = [Side("Fatwood", {"auto precision": partial(_measure_fatwood, fatwood, model, sentences)})]
    for order, by_length in [("arrival order", False), ("sorted by length", True)]:
        settings = {f"f32, batch {n}": partial(onnx.measure, n, by_length, sentences) for n in ONNX_BATCH_SIZES}
        sides.append(Side(f"ONNX Runtime, {order}", settings))
    ours, *theirs = (standing.answers for standing in compare(sides, rounds, "sentences/s"))

    agreed = sum(len(set(labels)) == 1 for labels in zip(ours, *theirs, strict=True))
    print(f"  All sides agree on {agreed} of {len(sentences)} labels.")
    if agreed < AGREEMENT_MIN * len(sentences):
        raise RuntimeError("the sides disagree on too many labels, so the comparison is void")


def _measure(classify: Callable[[Sequence[str]], list[str]], sentences: Sequence[str]) -> Run[str]:
    classify([*WARM_UP, *WARM_UP])
    started = time.perf_counter()
    labels = classify(sentences)
    return Run(len(sentences) / (time.perf_counter() - started), labels)


def _measure_fatwood(fatwood: Fatwood, model: Path, sentences: Sequence[str]) -> Run[str]:
    with fatwood.pipeline(model) as pipeline:
        return _measure(lambda texts: [result["label"] for result in pipeline.answer(texts)], sentences)


@dataclass(frozen=True)
class OnnxRuntime:
    model: Path
    graph: Path
    threads: int

    def measure(self, batch_size: int, by_length: bool, sentences: Sequence[str]) -> Run[str]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(str(self.graph), options, providers=["CPUExecutionProvider"])
        tokenizer = BertWordPieceTokenizer(str(self.model / "vocab.txt"))
        tokenizer.enable_truncation(CONTEXT_TOKENS)
        names = json.loads((self.model / "config.json").read_text())["id2label"]

        def classify(texts: Sequence[str]) -> list[str]:
            rows = [encoding.ids for encoding in tokenizer.encode_batch(list(texts))]
            order = sorted(range(len(rows)), key=lambda index: len(rows[index]) if by_length else index)
            labels = [""] * len(rows)
            for start in range(0, len(order), batch_size):
                batch = order[start : start + batch_size]
                [logits] = session.run(None, _padded([rows[index] for index in batch]))
                for index, label in zip(batch, logits.argmax(axis=1), strict=True):
                    labels[index] = names[str(label)]
            return labels

        return _measure(classify, sentences)


def _padded(rows: Sequence[list[int]]) -> dict[str, object]:
    """The graph's inputs, padded only to the longest row of this batch."""
    width = max(map(len, rows))
    return {
        "input_ids": np.array([row + [0] * (width - len(row)) for row in rows], dtype=np.int64),
        "attention_mask": np.array([[1] * len(row) + [0] * (width - len(row)) for row in rows], dtype=np.int64),
    }
