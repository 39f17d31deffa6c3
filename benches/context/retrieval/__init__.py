"""How well and how quickly an index finds passages, beside an exact scan and faiss, and what it costs to keep."""

import gc
import json
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benches import texts
from benches.cluster.nodes import Node, running
from benches.cluster.report import Report, latencies, percentile
from benches.context.retrieval import corpus, yardsticks
from benches.context.retrieval.client import GROUPS, MANIFEST, Client, put
from benches.context.retrieval.yardsticks import TOP, Matrix, Passages

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DOCUMENTS = 100_000
QUERIES = 1000
ARRIVALS = 200
RECALL_MIN = 0.95
P99_MAX_MS = 5
ARRIVAL_MAX_MS = 200
# Asking without a pause would take a core from the model. One that is never found counts as the second figure.
ARRIVAL_POLL_S, ARRIVAL_PATIENCE_S = 0.005, 10
# Of the groups, for searches with a filter.
ADMITTED = [1, 25, 50]


def run(binary: Path, report: Report, documents: int = DOCUMENTS, source: Path | None = None) -> None:
    """`source` has the texts. The last of them are held out, as queries and as documents that come later."""
    wanted = documents + QUERIES + ARRIVALS
    given = list(dict.fromkeys(texts.read(source)))[:wanted] if source else corpus.sentences(wanted)
    spare = min(QUERIES + ARRIVALS, len(given) // 2)
    if spare < TOP:
        raise ValueError(f"{source} needs at least {2 * TOP} different texts")
    stock, arrivals, queries = given[:-spare], given[-spare:][: spare // 6], given[-spare:][spare // 6 :]
    report.begin("Retrieval", f"{len(stock):,} documents, {len(queries):,} other texts as queries, {MODEL}, one node")

    with running(binary, 1, MANIFEST.format(source=json.dumps(MODEL))) as cluster:
        node = cluster.nodes[1]
        with closing(Client(node)) as client:
            producer = Producer({"bootstrap.servers": node.kafka, "enable.idempotence": True, "linger.ms": 0})
            _build(node, client, producer, stock, report)
            vectors, passages = client.embed(queries), yardsticks.read_vectors(node)
            # Or a collection would walk every passage in the middle of a timed request.
            gc.freeze()
            _search(client, passages, queries, vectors, report)
            _arrive(client, producer, arrivals, len(stock), report)
            del producer
            _restart(node, client, queries[0], report)
    yardsticks.run_faiss(passages, vectors, report)


def _build(node: Node, client: Client, producer: Producer, stock: Sequence[str], report: Report) -> None:
    resident, started = node.resident_bytes(), time.perf_counter()
    put(producer, 0, stock)
    client.await_gauge("documents", len(stock))
    report.figure("Embedded, and all to be found, after", f"{time.perf_counter() - started:.1f} s")
    client.await_gauge("unlinked_passages", 0)
    report.figure("All in the graph after", f"{time.perf_counter() - started:.1f} s")
    report.figure("The node's resident memory has grown by", f"{(node.resident_bytes() - resident) >> 20} MiB")


def _search(client: Client, passages: Passages, queries: Sequence[str], vectors: Matrix, report: Report) -> None:
    def measure(bodies: Sequence[dict[str, object]], truth: Sequence[set[int]]) -> tuple[float, list[float]]:
        # The node may have closed an idle connection, and NumPy's threads spin for a while after a scan.
        client.close()
        time.sleep(0.5)
        answers, seconds = zip(*(client.search({"top": TOP, **body}) for body in bodies), strict=True)
        return yardsticks.recall([passages.rows_of(answer) for answer in answers], truth), list(seconds)

    by_vector: list[dict[str, object]] = [{"vector": vector.tolist()} for vector in vectors]
    truth = yardsticks.scan(passages.vectors, vectors)
    recall, seconds = measure(by_vector, truth)
    shape = "{:,} vectors of {}".format(*passages.vectors.shape)
    report.judge(f"Recall@{TOP}, {shape}", f"{recall:.3f}", f"{RECALL_MIN}", recall >= RECALL_MIN)
    is_quick = 1000 * percentile(seconds, 0.99) < P99_MAX_MS
    report.judge("A search over HTTP, by vector", latencies(seconds), f"p99 under {P99_MAX_MS} ms", is_quick)

    def show(name: str, bodies: Sequence[dict[str, object]], truth: Sequence[set[int]]) -> None:
        recall, seconds = measure(bodies, truth[: len(bodies)])
        report.figure(name, f"recall {recall:.3f}, {latencies(seconds)}")

    show("By text, which the node embeds", [{"query": query} for query in queries], truth)
    few = by_vector[: len(by_vector) // 5]
    show("With exact", [{**body, "exact": True} for body in few], truth)
    groups = np.array([int(key) % GROUPS for key, _ in passages.rows])
    for count in ADMITTED:
        bodies = [{**body, "filter": {"group": list(range(count))}} for body in few]
        truth = yardsticks.scan(passages.vectors, vectors[: len(few)], groups < count)
        show(f"With a filter that admits {count / GROUPS:.0%}", bodies, truth)


def _arrive(client: Client, producer: Producer, arrivals: Sequence[str], first: int, report: Report) -> None:
    seconds = []
    for number, (text, vector) in enumerate(zip(arrivals, client.embed(arrivals), strict=True), start=first):
        body, started = {"vector": vector.tolist(), "top": TOP}, time.perf_counter()
        put(producer, number, [text])
        while str(number) not in (passage["key"] for passage in client.search(body)[0]):
            if time.perf_counter() - started > ARRIVAL_PATIENCE_S:
                break
            time.sleep(ARRIVAL_POLL_S)
        seconds.append(time.perf_counter() - started)
    is_quick = 1000 * percentile(seconds, 0.99) <= ARRIVAL_MAX_MS
    report.judge("From producing to finding a document", latencies(seconds), f"p99 of {ARRIVAL_MAX_MS} ms", is_quick)


def _restart(node: Node, client: Client, query: str, report: Report) -> None:
    def lose_copy() -> None:
        node.stop()
        shutil.rmtree(node.log.with_suffix("") / "context")

    search = {"query": query, "top": TOP, "exact": True}
    before = client.search(search)[0]
    endings: dict[str, Callable[[], None]] = {"a stop": node.stop, "a kill": node.kill, "losing its copy": lose_copy}
    for name, end in endings.items():
        end()
        client.close()
        started = time.perf_counter()
        node.restart()
        if client.insist(search) != before:
            raise RuntimeError(f"the answer changed after {name}")
        answered = time.perf_counter() - started
        client.await_gauge("unlinked_passages", 0)
        times = f"answers in {answered:.1f} s, has its graph in {time.perf_counter() - started:.1f} s"
        report.figure(f"A start after {name}", f"{times}, {node.resident_bytes() >> 20} MiB resident")
