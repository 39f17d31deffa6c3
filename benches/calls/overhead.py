"""The same chat, asked of a model and of a pipeline over `/v1`, between syncs of the disk that the nodes are on."""

import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benches.cluster.nodes import running
from benches.cluster.report import Report, latencies
from benches.invocation import CACHE
from benches.server import START_TIMEOUT_S

SYNCS_MAX = 2
BEYOND_SYNCS_MAX_MS = 2
WARMING_ROUNDS = 30
# About that of a result.
SYNCED_BYTES = 600

MANIFEST = """
models.direct.source = {source}
pipelines.piped = {{ input = "in", output = "out", model = "direct" }}
"""


def run(binary: Path, model: str, size: int, samples: int, report: Report) -> None:
    nodes = "One node" if size == 1 else f"{size} nodes on one disk"
    report.begin(nodes, f"{samples} chats of each kind for one token, one at a time, to each node in turn")
    seconds: dict[str, list[float]] = {"direct": [], "piped": [], "sync": []}
    with running(binary, size, MANIFEST.format(source=json.dumps(model))) as cluster, ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile(dir=CACHE))
        connections = [
            cleanup.enter_context(closing(HTTPConnection(node.http, timeout=START_TIMEOUT_S)))
            for node in cluster.nodes.values()
        ]
        order = random.Random(1)
        for number in range(-WARMING_ROUNDS, samples):
            steps: dict[str, Callable[[], None]] = {"sync": partial(_sync, file.fileno())}
            steps |= {target: partial(_chat, connections[number % size], target) for target in ("direct", "piped")}
            # Each follows each as often, so that none always pays for what another has left behind.
            for name in order.sample(list(steps), len(steps)):
                started = time.perf_counter()
                steps[name]()
                if number >= 0:
                    seconds[name].append(time.perf_counter() - started)

    report.figure("A call to the model", latencies(seconds["direct"]))
    report.figure("A call to the pipeline", latencies(seconds["piped"]))
    report.figure("An append and its fdatasync", latencies(seconds["sync"]))
    direct_ms, piped_ms, sync_ms = (1000 * median(taken) for taken in seconds.values())
    added_ms, allowed_ms = piped_ms - direct_ms, SYNCS_MAX * sync_ms + BEYOND_SYNCS_MAX_MS
    target = f"{SYNCS_MAX} syncs and {BEYOND_SYNCS_MAX_MS} ms, or {allowed_ms:.2f} ms"
    report.judge("Added to the median", f"{added_ms:.2f} ms", target, added_ms <= allowed_ms)


def _chat(connection: HTTPConnection, target: str) -> None:
    body = {"model": target, "messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 1}
    # As bytes, the body leaves in one packet with the head.
    connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), {"content-type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise RuntimeError(f"a call to {target} failed: {answer.decode()}")


def _sync(file: int) -> None:
    os.write(file, bytes(SYNCED_BYTES))
    os.fdatasync(file)
