"""What a producer or a group member tells the test, as JSON lines."""

import json
import sys
from collections.abc import Iterable

# Members hear of a rebalance through their heartbeats, so a short interval keeps the tests quick.
HEARTBEAT_MS = 200
COMMIT_INTERVAL_MS = 500


def sent(count: int) -> None:
    """Every one of this many records has been acknowledged."""
    _emit({"sent": count})


def assigned(partitions: Iterable[int]) -> None:
    """The member now owns exactly these partitions."""
    _emit({"assigned": sorted(partitions)})


def consumed(partition: int, offset: int, key: str, value: str, headers: Iterable[tuple[str, str]]) -> None:
    record = {"partition": partition, "offset": offset, "key": key, "value": value, "headers": list(headers)}
    _emit({"consumed": record})


def _emit(event: dict[str, object]) -> None:
    # One write, so that lines from two threads never mix.
    sys.stdout.write(json.dumps(event) + "\n")
    sys.stdout.flush()
