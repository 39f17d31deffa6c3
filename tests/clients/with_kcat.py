"""The driver's commands on kcat, which cannot create or delete a topic except by producing to it."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable
from threading import Event, Thread

import events


class Client:
    def __init__(self, bootstrap: str) -> None:
        # Without -E, kcat gives up when the one node that it happens to be connected to dies.
        self.kcat = ["kcat", "-E", "-b", bootstrap, "-m", "60"]

    def produce(
        self, topic: str, codec: str, linger_ms: int, records: Iterable[tuple[str, str]], headers: list[tuple[str, str]]
    ) -> None:
        flags = _properties("enable.idempotence=true", f"compression.codec={codec}", f"linger.ms={linger_ms}")
        flags += [f"-H{name}={value}" for name, value in headers]
        command = [*self.kcat, "-P", "-t", topic, "-K\t", *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, encoding="utf-8", bufsize=1) as kcat:
            assert kcat.stdin
            kcat.stdin.writelines(f"{key}\t{value}\n" for key, value in records)
        assert kcat.returncode == 0, f"kcat ended with status {kcat.returncode}"

    def consume(self, topic: str, group: str, isolation: str, stop: Event) -> None:
        flags = _properties("auto.offset.reset=earliest", f"heartbeat.interval.ms={events.HEARTBEAT_MS}")
        flags += _properties(f"auto.commit.interval.ms={events.COMMIT_INTERVAL_MS}", f"isolation.level={isolation}")
        command = [*self.kcat, "-J", "-u", *flags, "-G", group, topic]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as kcat:
            Thread(target=lambda: (stop.wait(), kcat.terminate()), daemon=True).start()
            assignments = Thread(target=_report_assignments, args=[kcat.stderr])
            assignments.start()
            for record in map(json.loads, kcat.stdout):
                flat = record.get("headers", [])
                headers = zip(flat[::2], flat[1::2], strict=True)
                events.consumed(record["partition"], record["offset"], record["key"], record["payload"], headers)
            assignments.join()
        assert kcat.returncode == 0, f"kcat ended with status {kcat.returncode}"

    def offsets(self, topic: str, group: str) -> list[int]:
        """kcat cannot print committed offsets, so this is where it starts. It commits whatever it then reads."""
        flags = _properties(f"group.id={group}", "auto.offset.reset=earliest")
        finished = self._run("-C", "-t", topic, "-o", "stored", "-e", "-f", "%p %o\n", *flags)
        ends = re.findall(r"Reached end of topic \S+ \[(\d+)\] at offset (\d+)", finished.stderr)
        seen = [(int(index), int(offset)) for index, offset in [*map(str.split, finished.stdout.splitlines()), *ends]]
        return [min(offset for each, offset in seen if each == index) for index in range(self.topics()[topic])]

    def topics(self) -> dict[str, int]:
        listing = json.loads(self._run("-L", "-J").stdout)
        return {topic["topic"]: len(topic["partitions"]) for topic in listing["topics"]}

    def _run(self, *flags: str) -> subprocess.CompletedProcess[str]:
        finished = subprocess.run([*self.kcat, *flags], capture_output=True, encoding="utf-8")
        assert finished.returncode == 0, finished.stderr
        return finished


def _properties(*properties: str) -> list[str]:
    return [f"-X{each}" for each in properties]


def _report_assignments(log: Iterable[str]) -> None:
    for line in log:
        if "): assigned:" in line:
            events.assigned(map(int, re.findall(r"\[(\d+)\]", line)))
        else:
            sys.stderr.write(line)
