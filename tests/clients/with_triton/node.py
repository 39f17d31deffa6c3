"""The node under test, which the variables GRPC, KAFKA, FATWOOD and FATWOOD_URL name, and ways to ask it."""

import json
import os
import queue
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

ADDRESS = os.environ["GRPC"]
PATIENCE = 60
# Bans the tiny model's special tokens, so that its answers are text and run to their limit.
LETTERS = {"0": -100, "1": -100, "2": -100}
# The model `rambler` needs minutes for this.
ENDLESS = {"max_tokens": 250_000, "logit_bias": json.dumps(LETTERS)}


def texts(*elements: str | bytes, name: str = "text_input", shape: list[int] | None = None) -> triton.InferInput:
    array = np.array([it.encode() if isinstance(it, str) else it for it in elements], dtype=object)
    array = array.reshape(shape or [len(elements)])
    return triton.InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array)


def flag(name: str, value: bool = True) -> triton.InferInput:
    return triton.InferInput(name, [1], "BOOL").set_data_from_numpy(np.array([value]))


def strings(result: triton.InferResult, name: str) -> list[str]:
    return [element.decode() for element in result.as_numpy(name).flat]


def is_final(result: triton.InferResult) -> bool:
    return result.get_response().parameters["triton_final_response"].bool_param


@contextmanager
def refused(code: str, words: str = "") -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        assert error.status() == f"StatusCode.{code}" and words in error.message(), f"not {code}, {words!r}: {error}"
    else:
        raise AssertionError(f"not refused with {code}, {words!r}")


def eventually(what: str, probe: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not probe():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


def fatwood(*arguments: str, stdin: str = "") -> str:
    done = subprocess.run([os.environ["FATWOOD"], *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def results(topic: str, count: int) -> list[dict[str, Any]]:
    """All of a topic's records, as a Kafka client reads them, once there are that many."""

    lines: list[str] = []

    def has_all() -> bool:
        # It fails while a leader moves.
        with suppress(AssertionError):
            lines[:] = fatwood("consume", topic, "--exit").splitlines()
            return len(lines) >= count
        return False

    eventually(f"{count} records in {topic}", has_all)
    return [json.loads(line) for line in lines]


def metric(series: str) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = opener.open(os.environ["FATWOOD_URL"] + "/metrics").read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.rsplit(" ", 1)[0] == f"fatwood_{series}")


class Stream:
    """A client's ModelStreamInfer, with what it delivers in a queue."""

    def __init__(self, client: triton.InferenceServerClient, headers: dict[str, str] | None = None) -> None:
        self._events: queue.Queue = queue.Queue()
        client.start_stream(lambda result, error: self._events.put(error or result), headers=headers)
        self.ask = client.async_stream_infer

    def next(self) -> triton.InferResult:
        event = self._events.get(timeout=PATIENCE)
        if isinstance(event, Exception):
            raise event
        return event

    def answer(self) -> list[triton.InferResult]:
        """The responses up to the next final one."""
        responses = [self.next()]
        while not is_final(responses[-1]):
            responses.append(self.next())
        return responses

    def error(self) -> InferenceServerException:
        """The next one, past any responses."""
        while not isinstance(event := self._events.get(timeout=PATIENCE), InferenceServerException):
            pass
        return event
