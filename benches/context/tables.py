"""Look-ups of random keys in a table, with the node's memory, beside Redis's GET over loopback."""

import http.client
import json
import random
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
from confluent_kafka import Producer

from benches.cluster.nodes import Node, running, wait_until
from benches.cluster.report import Report, percentile
from benches.node import SILENCE_TIMEOUT_S
from benches.server import free_ports

ROWS = 1_000_000
LOOKUPS = 50_000
LOAD_TIMEOUT_S = 3600
TARGET_S = 100e-6
SHARES = {"median": 0.5, "p90": 0.9, "p99": 0.99}
# Of what the rows add to the node's resident memory, between a tenth of them and all.
GROWTH_BYTES_MAX = 128 << 20
MANIFEST = "topics.users.partitions = 4\ntables.users.topic = 'users'"


def run(binary: Path, report: Report, rows: int) -> None:
    report.begin("tables", f"{rows:,} rows of {len(_value(rows))} bytes on one node, up to {LOOKUPS:,} random keys")
    with running(binary, 1, MANIFEST) as cluster:
        node, resident, held = cluster.nodes[1], [], 0
        for size in [max(1, rows // 10), rows]:
            seconds = _load(node, range(held, size))
            report.figure(f"loading up to {size:,} rows", f"{(size - held) / seconds:,.0f} rows/s")
            _look_up(node, report, size, judged=size == rows)
            resident.append(node.resident_bytes())
            held = size
        report.figure("on disk", f"{_metric(node, 'table_bytes') / 2**20:.0f} MiB")
        shown = f"{resident[0] >> 20} MiB, then {resident[1] >> 20} MiB"
        target = f"at most {GROWTH_BYTES_MAX >> 20} MiB more"
        report.judge("the node's memory", shown, target, resident[1] - resident[0] <= GROWTH_BYTES_MAX)

        node.stop()
        began = time.monotonic()
        node.restart()
        wait_until("the table to open", lambda: _metric(node, "table_up") == 1)
        report.figure("a start, until it has checked every row", f"{time.monotonic() - began:.1f} s")
    _compare_with_redis(report, rows)


def _key(number: int) -> str:
    """In no order, as users' ids arrive."""
    return f"user-{number * 2654435761 % 2**32}"


def _value(number: int) -> bytes:
    profile = {"id": number, "name": f"Customer {number}", "tier": "gold", "country": "NZ", "orders": number % 97}
    return json.dumps({**profile, "spent": 1234.5}).encode()


def _load(node: Node, numbers: range) -> float:
    began = time.monotonic()
    producer = Producer({"bootstrap.servers": node.kafka, "enable.idempotence": True})
    for number in numbers:
        while len(producer) > 50_000:
            producer.poll(0.05)
        producer.produce("users", _value(number), _key(number))
    producer.flush(SILENCE_TIMEOUT_S)
    deadline = time.monotonic() + LOAD_TIMEOUT_S
    while _metric(node, "table_rows") < numbers.stop:
        if time.monotonic() > deadline:
            raise TimeoutError("the table did not get every row")
        time.sleep(0.1)
    return time.monotonic() - began


def _look_up(node: Node, report: Report, size: int, judged: bool) -> None:
    with closing(http.client.HTTPConnection(node.http)) as connection:

        def get(number: int) -> None:
            connection.request("GET", f"/api/tables/users/rows/{_key(number)}")
            if json.load(connection.getresponse())["value"]["id"] != number:
                raise RuntimeError(f"row {number} is another's")

        before = [_buckets(node, name) for name in ["read", "lookup"]]
        trips = _time(get, size)
    read, lookup = (
        _since(earlier, _buckets(node, name)) for earlier, name in zip(before, ["read", "lookup"], strict=True)
    )
    for name, buckets, share in [("  a whole look-up", lookup, "median"), ("  reading its row", read, "p99")]:
        if judged:
            report.judge(name, _bounds(buckets), f"{share} under 100 µs", _bound(buckets, SHARES[share]) <= TARGET_S)
        else:
            report.figure(name, _bounds(buckets))
    report.figure("  whole look-ups within 100 µs", f"{lookup[TARGET_S] / max(lookup.values()):.2%}")
    report.figure("  over HTTP, from Python", _spread(trips))


def _time(get: Callable[[int], None], size: int) -> list[float]:
    seconds = []
    for number in random.Random(size).choices(range(size), k=min(size, LOOKUPS)):
        began = time.perf_counter()
        get(number)
        seconds.append(time.perf_counter() - began)
    return seconds


def _page(node: Node) -> str:
    with closing(http.client.HTTPConnection(node.http)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def _metric(node: Node, name: str) -> float:
    return sum(map(float, re.findall(rf"^fatwood_{name}{{.*}} (\S+)$", _page(node), re.MULTILINE)))


def _buckets(node: Node, name: str) -> dict[float, int]:
    """How many took at most each bound."""
    found = re.findall(rf'^fatwood_table_{name}_seconds_bucket{{le="(.*)"}} (\d+)$', _page(node), re.MULTILINE)
    return {float(bound): int(count) for bound, count in found}


def _since(before: dict[float, int], now: dict[float, int]) -> dict[float, int]:
    return {bound: count - before[bound] for bound, count in now.items()}


def _bound(buckets: dict[float, int], share: float) -> float:
    return min(bound for bound, count in buckets.items() if count >= share * max(buckets.values()))


def _bounds(buckets: dict[float, int]) -> str:
    return ", ".join(f"{name} ≤ {1e6 * _bound(buckets, share):.0f} µs" for name, share in SHARES.items())


def _spread(seconds: list[float]) -> str:
    return f"median {1e6 * percentile(seconds, 0.5):.0f} µs, p99 {1e6 * percentile(seconds, 0.99):.0f} µs"


def _compare_with_redis(report: Report, rows: int) -> None:
    if not shutil.which("redis-server"):
        report.figure("Redis", "not measured: there is no redis-server on the PATH")
        return
    with _redis() as (connection, pid), connection.makefile("rb") as answers:
        for first in range(0, rows, 1000):
            pairs = ((_key(number).encode(), _value(number)) for number in range(first, min(rows, first + 1000)))
            connection.sendall(_command(b"MSET", *(part for pair in pairs for part in pair)))
            answers.readline()

        def get(number: int) -> None:
            connection.sendall(_command(b"GET", _key(number).encode()))
            if json.loads(answers.read(int(answers.readline()[1:]) + 2))["id"] != number:
                raise RuntimeError(f"Redis's row {number} is another's")

        report.figure("Redis's GET over loopback, from Python", _spread(_time(get, rows)))
        report.figure("Redis's memory", f"{psutil.Process(pid).memory_info().rss >> 20} MiB")


def _command(*parts: bytes) -> bytes:
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)


@contextmanager
def _redis() -> Iterator[tuple[socket.socket, int]]:
    (port,) = free_ports(1)
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not any(b"Ready to accept" in line for line in process.stdout or []):
                raise RuntimeError("redis-server did not start")
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                yield connection, process.pid
        finally:
            process.kill()
