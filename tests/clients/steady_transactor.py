"""Producers that end transactions in every way: `steady_transactor.py BOOTSTRAP SEED PLAIN_TOPIC COMPACTED_TOPIC`.

A transaction writes to both partitions of the plain topic, and to the compacted one. A record's `tag` header is
[[writer, serial], part]. Each line of standard input is answered with the transactions that have ended since the last,
and so is the end of the input.
"""

import json
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from queue import SimpleQueue
from random import Random
from threading import Event

from confluent_kafka import KafkaException, Producer

from steady_transactions import TEMPERS, TIMEOUT_S, Cell, gives_up, initialised, spawn

DECK = ["commit"] * 10 + ["abort"] * 3 + ["fence", "abandon", "interrupt"]
PARTITIONS = 2
PAUSE_S = 0.05
# An abandoned transaction holds every reader back for this long.
ABANDONED = {"transaction.timeout.ms": 1000, "socket.timeout.ms": 1000}

bootstrap, seed, plain_topic, compacted_topic = sys.argv[1:]
ended: SimpleQueue[object] = SimpleQueue()
stopping = Event()


class Writer:
    def __init__(self, number: int) -> None:
        self.number, self.serial = number, 0
        self.updates: list[tuple[str, bool]] = []
        self.replace_producer()

    def commit(self) -> str:
        try:
            self.begin(self.producer)
            self.producer.commit_transaction(TIMEOUT_S)
        except KafkaException as failure:
            return "aborted" if self.recover(failure) else "unknown"
        return "committed"

    def abort(self) -> str:
        try:
            self.begin(self.producer)
            self.producer.abort_transaction(TIMEOUT_S)
        except KafkaException as failure:
            self.recover(failure)
        return "aborted"

    def fence(self) -> str:
        """The producer is replaced midway, but writes on and tries to commit."""
        zombie = self.producer
        with suppress(KafkaException):
            self.begin(zombie)
        self.replace_producer()
        try:
            self.write(zombie)
            zombie.commit_transaction(TIMEOUT_S)
        except KafkaException:
            return "aborted"
        return "committed"

    def abandon(self) -> str:
        """No one uses this id again, so only its timeout can end the transaction."""
        with suppress(KafkaException):
            self.begin(initialised(bootstrap, f"writer-{self.number}-{self.serial}", ABANDONED))
        return "aborted"

    def interrupt(self) -> str:
        """The producer is replaced while its commit may be under way."""
        zombie, told = self.producer, "unknown"
        with suppress(KafkaException):
            self.begin(zombie)
            zombie.commit_transaction(0.002)
            told = "committed"
        self.replace_producer()
        return told

    def begin(self, producer: Producer) -> None:
        producer.begin_transaction()
        self.write(producer)
        # So that an abort has something to hide.
        producer.flush(TIMEOUT_S)

    def write(self, producer: Producer) -> None:
        for part in range(PARTITIONS):
            producer.produce(plain_topic, '{"text": "A bell."}', f"{self.number}-{part}", part, headers=self.tag(part))
        for part, (key, deletes) in enumerate(self.updates):
            producer.produce(compacted_topic, None if deletes else "open", key, 0, headers=self.tag(part))

    def tag(self, part: int) -> list[tuple[str, str]]:
        return [("tag", json.dumps([[self.number, self.serial], part]))]

    def recover(self, failure: KafkaException) -> bool:
        is_aborted = gives_up(self.producer, failure)
        if not is_aborted:
            self.replace_producer()
        return is_aborted

    def replace_producer(self) -> None:
        self.producer = initialised(bootstrap, f"writer-{self.number}", TEMPERS[self.number])


def serve(number: int, line: Connection) -> None:
    writer = Writer(number)
    while True:
        plan, writer.serial, writer.updates = line.recv()
        line.send(getattr(writer, plan)())


def direct(number: int) -> None:
    random, cell = Random(f"{seed}-{number}"), Cell(partial(serve, number))
    for serial, plan in enumerate(plan for _ in count() for plan in random.sample(DECK, len(DECK))):
        # The keys drift, so that old ones keep a last value or tombstone through many rounds of compaction.
        updates = [(f"{number}-{serial // 4 + random.randrange(3)}", random.random() < 0.4) for _ in range(2)]
        cell.send((plan, serial, updates))
        if (told := cell.receive()) is None:
            told, cell = "unknown" if plan in ("commit", "interrupt") else "aborted", Cell(partial(serve, number))
        ended.put({"id": [number, serial], "plan": plan, "told": told, "records": PARTITIONS, "updates": updates})
        if stopping.wait(PAUSE_S):
            cell.close()
            return


def report() -> None:
    print(json.dumps([ended.get() for _ in range(ended.qsize())]), flush=True)


def main() -> None:
    writers = [spawn(partial(direct, number)) for number in range(len(TEMPERS))]
    for _ in sys.stdin:
        report()
    stopping.set()
    for writer in writers:
        writer.join()
    report()


if __name__ == "__main__":
    main()
