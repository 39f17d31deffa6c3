"""What an index is measured against: an exact scan of the `f32` vectors in its topic, and faiss's graph of them."""

import io
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from numpy.typing import NDArray

from benches.cluster.nodes import Node
from benches.cluster.report import Report, latencies
from benches.server import START_TIMEOUT_S

TOP = 10
SCANNED_AT_ONCE = 100
# Those of Fatwood's graph.
LINKS, BREADTH_LINKING, BREADTH_SEARCHING = 16, 128, 192

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Passages:
    # By key and chunk.
    rows: dict[tuple[str, int], int]
    # Of length 1.
    vectors: Matrix

    def rows_of(self, passages: Iterable[dict[str, Any]]) -> list[int]:
        return [self.rows[passage["key"], passage["chunk"]] for passage in passages]


def read_vectors(node: Node) -> Passages:
    """No document has been replaced or removed yet."""
    partition = TopicPartition("fatwood.vectors.docs.1", 0, OFFSET_BEGINNING)
    vectors: dict[tuple[str, int], Matrix] = {}
    settings = {"bootstrap.servers": node.kafka, "group.id": "bench", "enable.partition.eof": True}
    with closing(Consumer({**settings, "enable.auto.commit": False})) as consumer:
        consumer.assign([partition])
        while (message := consumer.poll(START_TIMEOUT_S)) is not None and not message.error():
            key = (message.key() or b"").decode()
            vectors |= {(key, chunk): vector for chunk, vector in enumerate(_decode(message.value() or b""))}
    matrix = np.stack(list(vectors.values()))
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    return Passages({name: row for row, name in enumerate(vectors)}, matrix)


def scan(vectors: Matrix, queries: Matrix, admitted: NDArray[np.bool_] | None = None) -> list[set[int]]:
    rows = np.arange(len(vectors)) if admitted is None else np.flatnonzero(admitted)
    candidates, top = vectors[rows], min(TOP, len(rows))
    blocks = (queries[start : start + SCANNED_AT_ONCE] for start in range(0, len(queries), SCANNED_AT_ONCE))
    scores = (row for block in blocks for row in block @ candidates.T)
    return [set(rows[np.argpartition(row, -top)[-top:]].tolist()) for row in scores]


def recall(found: Sequence[Iterable[int]], truth: Sequence[set[int]]) -> float:
    return sum(len(best.intersection(rows)) for rows, best in zip(found, truth, strict=True)) / sum(map(len, truth))


def run_faiss(passages: Passages, queries: Matrix, report: Report) -> None:
    faiss.omp_set_num_threads(1)
    index = faiss.IndexHNSWFlat(passages.vectors.shape[1], LINKS, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction, index.hnsw.efSearch = BREADTH_LINKING, BREADTH_SEARCHING
    started = time.perf_counter()
    index.add(passages.vectors)
    built = f"{time.perf_counter() - started:.1f} s, {faiss.serialize_index(index).nbytes >> 20} MiB"
    report.figure("faiss builds a like graph, on one thread, in", built)
    found, seconds = [], []
    for query in queries:
        started = time.perf_counter()
        found.append(index.search(query[np.newaxis], TOP)[1][0].tolist())
        seconds.append(time.perf_counter() - started)
    share = recall(found, scan(passages.vectors, queries))
    report.figure("faiss searches it, with no HTTP and no texts", f"recall {share:.3f}, {latencies(seconds)}")


def _decode(value: bytes) -> list[Matrix]:
    stream = io.BytesIO(value[4:])

    def count() -> int:
        return int.from_bytes(stream.read(4), "little")

    stream.read(count())
    dimensions, vectors = count(), []
    for _ in range(count()):
        stream.read(count())
        vectors.append(np.frombuffer(stream.read(4 * dimensions), "<f4"))
    return vectors
