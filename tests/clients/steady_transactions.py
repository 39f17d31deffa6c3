"""What the scripts share that run transactions through faults."""

import os
import sys
import traceback
from collections.abc import Callable
from threading import Thread

from confluent_kafka import KafkaException, Producer

# Of a transaction, and of every call: after a failover, librdkafka can wait for ever with no request under way.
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
