"""A cluster of `fatwood serve` processes that lives as long as a `with` block."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benches.invocation import CACHE
from benches.server import HTTP, START_TIMEOUT_S, await_health

POLL_INTERVAL_S = 0.05


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {START_TIMEOUT_S} s in vain for {what}")
        time.sleep(POLL_INTERVAL_S)


@dataclass(frozen=True)
class Group:
    """A replicated log as one node sees it. Without a leader it has no epoch."""

    leader: int | None
    epoch: int | None


class Node:
    def __init__(self, binary: Path, folder: Path, flags: list[str], cleanup: ExitStack) -> None:
        self.kafka, self.http = _reserve_port(cleanup), _reserve_port(cleanup)
        self.log = folder.with_suffix(".log")
        self._binary = binary
        # The peer port is UDP, so it can have the number of a TCP port.
        self._flags = ["--data", str(folder), "--kafka", self.kafka, "--http", self.http, "--peer", self.http, *flags]
        self._process = self._spawn()
        cleanup.callback(self.kill)

    def await_ready(self) -> None:
        await_health(self._process, f"http://{self.http}/health/ready")

    def restart(self) -> None:
        self._process = self._spawn()
        self.await_ready()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def stop(self) -> None:
        self._process.terminate()
        if status := self._process.wait(START_TIMEOUT_S):
            raise RuntimeError(f"a node answered SIGTERM with exit status {status}")

    def run(self, *arguments: str | Path) -> str:
        command = [self._binary, *arguments, "--url", f"http://{self.http}"]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"`fatwood {arguments[0]}` failed: {finished.stderr}")
        return finished.stdout

    def replication(self) -> dict[str, Any]:
        with HTTP.open(f"http://{self.http}/api/cluster", timeout=START_TIMEOUT_S) as response:
            return dict(json.load(response))

    def groups(self) -> dict[tuple[str, int], Group]:
        """By topic and partition. The metadata has no topic."""
        seen = self.replication()
        rows = [{"topic": "", "partition": 0, **seen["metadata"]}, *seen["partitions"]]
        return {(row["topic"], row["partition"]): Group(row["leader"], row["epoch"]) for row in rows}

    def cpu_seconds(self) -> float:
        times = psutil.Process(self._process.pid).cpu_times()
        return times.user + times.system

    def resident_bytes(self) -> int:
        return psutil.Process(self._process.pid).memory_info().rss

    def _spawn(self) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen([self._binary, "serve", *self._flags], stdout=log, stderr=log)


class Cluster:
    def __init__(self, binary: Path, folder: Path, cleanup: ExitStack) -> None:
        # By id, which a cluster gives in the order of joining.
        self.nodes: dict[int, Node] = {}
        self._binary, self._folder, self._cleanup = binary, folder, cleanup

    def add(self) -> None:
        flags = ["--join", self.nodes[1].run("cluster", "token").strip()] if self.nodes else []
        number = len(self.nodes) + 1
        self.nodes[number] = Node(self._binary, self._folder / f"node-{number}", flags, self._cleanup)
        self.nodes[number].await_ready()

    def apply(self, manifest: str) -> None:
        path = self._folder / "manifest.toml"
        path.write_text(manifest)
        self.nodes[1].run("apply", path)

    def settle(self) -> None:
        """Waits until every node is ready, and sees every group in its place and in sync."""

        def is_settled(node: Node) -> bool:
            seen = node.replication()
            return bool(seen["settled"]) and len(seen["nodes"]) == len(self.nodes)

        wait_until("the cluster to settle", lambda: all(map(is_settled, self.nodes.values())))
        for node in self.nodes.values():
            node.await_ready()

    def bootstrap(self) -> str:
        return ",".join(node.kafka for node in self.nodes.values())


@contextmanager
def running(binary: Path, size: int, manifest: str = "") -> Iterator[Cluster]:
    """A settled cluster with default settings. The nodes' logs are shown only if something fails."""
    # Not in /tmp, which may be memory: syncs should cost what they cost a user.
    with tempfile.TemporaryDirectory(dir=CACHE) as folder, ExitStack() as cleanup:
        cluster = Cluster(binary, Path(folder), cleanup)
        try:
            for _ in range(size):
                cluster.add()
                cluster.settle()
            cluster.apply(manifest)
            cluster.settle()
            yield cluster
        except Exception:
            for number, node in cluster.nodes.items():
                print(f"---- node {number}", *node.log.read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
            raise


def _reserve_port(cleanup: ExitStack) -> str:
    """A node can listen beside this socket, and no client's connection takes the port while that node is down."""
    reservation = cleanup.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{reservation.getsockname()[1]}"
