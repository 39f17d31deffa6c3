"""A server process that lives as long as a `with` block."""

import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

START_TIMEOUT_S = 300

# Loopback requests never go through the user's proxy.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [int(each.getsockname()[1]) for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def serving(command: Sequence[str | Path], health_url: str) -> Iterator[int]:
    """Gives the process id once `health_url` answers. The server's log is shown only if something fails."""
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            await_health(process, health_url)
            yield process.pid
        except Exception:
            log.seek(0)
            sys.stderr.buffer.writelines(log.readlines()[-40:])
            raise
        finally:
            process.kill()


def await_health(process: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        try:
            HTTP.open(url, timeout=START_TIMEOUT_S).close()
            return
        except (urllib.error.URLError, ConnectionError):
            time.sleep(0.1)
    raise RuntimeError(f"{process.args!r} did not become ready")
