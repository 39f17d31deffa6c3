"""Measures how soon a node with no model is ready, and the memory that it holds while idle."""

import argparse
import http.client
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benches.cluster.plan import MEGABYTE
from benches.cluster.report import Report
from benches.invocation import CACHE, binary, exit_with, positive
from benches.server import START_TIMEOUT_S, free_ports

READY_TARGET_S = 0.5
MEMORY_TARGET_MB = 50
POLL_S = 0.002


@dataclass(frozen=True)
class Start:
    ready_s: float
    idle_mb: float


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run startup", description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--rounds", type=positive, default=5, metavar="N", help="starts of each kind (default: 5)")
    # Long enough for the node's periodic work, of which the slowest comes every ten seconds.
    parser.add_argument("--idle", type=positive, default=12, metavar="SECONDS", help="after each start (default: 12)")
    options = parser.parse_args()
    program = binary(options.binary)

    first, again = [], []
    for _ in range(options.rounds):
        # Not in /tmp, which may be memory: syncs should cost what they cost a user.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            first.append(_start(program, Path(folder), options.idle))
            again.append(_start(program, Path(folder), options.idle))

    report = Report()
    for part, starts in [("Empty folder", first), ("Restart", again)]:
        report.begin(part, f"no model; the median and range of {options.rounds} starts")
        _judge(
            report, "From exec until /health/ready gives 200", [each.ready_s for each in starts], READY_TARGET_S, "s"
        )
        idle = [each.idle_mb for each in starts]
        _judge(report, f"Most resident memory in {options.idle} idle seconds", idle, MEMORY_TARGET_MB, "MB")
    return report.conclude()


def _judge(report: Report, name: str, values: list[float], target: float, unit: str) -> None:
    figure = f"{median(values):.3g} {unit} ({min(values):.3g} to {max(values):.3g})"
    report.judge(name, figure, f"under {target} {unit}", median(values) < target)


def _start(program: Path, folder: Path, idle_s: int) -> Start:
    kafka_port, http_port = free_ports(2)
    command: list[str | Path] = [program, "serve", "--data", folder / "data"]
    command += ["--kafka", f"127.0.0.1:{kafka_port}", "--http", f"127.0.0.1:{http_port}"]
    log = folder / "log"
    started = time.monotonic()
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not _is_ready(http_port):
                if process.poll() is not None or time.monotonic() - started > START_TIMEOUT_S:
                    raise RuntimeError(f"the node did not become ready:\n{log.read_text()}")
                time.sleep(POLL_S)
            ready_s = time.monotonic() - started
            sizes = []
            for _ in range(idle_s):
                time.sleep(1)
                sizes.append(psutil.Process(process.pid).memory_info().rss)
            if process.poll() is not None:
                raise RuntimeError(f"the node ended by itself:\n{log.read_text()}")
            return Start(ready_s, max(sizes) / MEGABYTE)
        finally:
            process.terminate()


def _is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=START_TIMEOUT_S)
    try:
        connection.request("GET", "/health/ready")
        return connection.getresponse().status == http.HTTPStatus.OK
    except ConnectionError:
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    exit_with(main)
