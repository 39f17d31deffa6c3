"""What the scripts share that run transactions through faults."""

import faulthandler
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Thread

from confluent_kafka import KafkaException, Producer

# Of a transaction, and of every call: librdkafka can wait for ever for a coordinator that has left the cluster.
TIMEOUT_S = 10
SETTINGS = {
    "transaction.timeout.ms": TIMEOUT_S * 1000,
    "linger.ms": 0,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
    # Refused connections and fenced producers are expected, and not worth a line each.
    "log_level": 0,
}
# The first waits for a silent node. The second gives up, and asks another while its request may yet arrive.
TEMPERS: list[dict[str, object]] = [{}, {"socket.timeout.ms": 1000}]

faulthandler.enable()


def initialised(bootstrap: str, transactional_id: str, settings: dict[str, object]) -> Producer:
    """Once it returns, the id's earlier producers are fenced, and their last transaction has ended."""
    settings = {"bootstrap.servers": bootstrap, "transactional.id": transactional_id} | SETTINGS | settings
    producer = Producer(settings)
    while True:
        try:
            producer.init_transactions(TIMEOUT_S)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
        else:
            return producer


def gives_up(producer: Producer, failure: KafkaException) -> bool:
    """Whether the transaction that failed has now been aborted. If not, the producer is of no more use."""
    print(f"a transaction failed: {failure}", file=sys.stderr)
    if not failure.args[0].txn_requires_abort():
        return False
    try:
        producer.abort_transaction(TIMEOUT_S)
    except KafkaException:
        return False
    return True


def spawn(work: Callable[[], None]) -> Thread:
    """A thread that takes the process with it if it fails."""

    def run() -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    thread = Thread(target=run, daemon=True)
    thread.start()
    return thread


class Cell:
    """A process for clients, since librdkafka can corrupt its heap when it closes one. Such a crash is just a fault."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self.line, theirs = context.Pipe()
        self.process = context.Process(target=_inhabit, args=[serve, theirs], daemon=True)
        self.process.start()
        theirs.close()

    def send(self, message: object) -> None:
        with suppress(OSError):
            self.line.send(message)

    def receive(self) -> object:
        """None if it has crashed."""
        try:
            return self.line.recv()
        except (EOFError, OSError):
            self.process.join()
            assert (self.process.exitcode or 0) < 0, "a client has failed"
            print(f"a client has crashed with {self.process.exitcode}", file=sys.stderr)
            return None

    def close(self) -> None:
        self.process.kill()
        self.process.join()


def _inhabit(serve: Callable[[Connection], None], line: Connection) -> None:
    spawn(lambda: serve(line))
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)
