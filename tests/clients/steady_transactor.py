"""Producers that end transactions in every way: `steady_transactor.py BOOTSTRAP SEED PLAIN_TOPIC COMPACTED_TOPIC`.

A transaction writes to both partitions of the plain topic, and to the compacted one. A record's `tag` header is
[[writer, serial], part]. Each line of standard input is answered with the transactions that have ended since the last,
and so is the end of the input.
"""

import json
import sys
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from random import Random
from threading import Event

from confluent_kafka import KafkaException, Producer

from steady_transactions import TEMPERS, TIMEOUT_S, gives_up, initialised, spawn

DECK = ["commit"] * 10 + ["abort"] * 3 + ["fence", "abandon", "interrupt"]
PAUSE_S = 0.05
# An abandoned transaction holds every reader back for this long.
ABANDONED = {"transaction.timeout.ms": 1000, "socket.timeout.ms": 1000}

bootstrap, seed, plain_topic, compacted_topic = sys.argv[1:]
ended: SimpleQueue[object] = SimpleQueue()
stopping = Event()


class Writer:
    def __init__(self, number: int) -> None:
        self.number, self.random = number, Random(f"{seed}-{number}")
        self.serial = self.records = 0
        self.updates: list[tuple[str, bool]] = []

    def run(self) -> None:
        self.replace_producer()
        plans = (plan for _ in count() for plan in self.random.sample(DECK, len(DECK)))
        while not stopping.wait(PAUSE_S):
            plan, self.records, self.updates = next(plans), 0, []
            told = getattr(self, plan)()
            writes = {"records": self.records, "updates": self.updates}
            ended.put({"id": [self.number, self.serial], "plan": plan, "told": told} | writes)
            self.serial += 1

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
        for partition in range(2):
            key, tag = f"{self.number}-{partition}", self.tag(self.records)
            self.records += 1
            producer.produce(plain_topic, '{"text": "A bell."}', key, partition, headers=tag)
        for _ in range(2):
            # The keys drift, so that old ones keep a last value or tombstone through many rounds of compaction.
            key, deletes = f"{self.number}-{self.serial // 4 + self.random.randrange(3)}", self.random.random() < 0.4
            tag = self.tag(len(self.updates))
            self.updates.append((key, deletes))
            producer.produce(compacted_topic, None if deletes else "open", key, 0, headers=tag)

    def tag(self, part: int) -> list[tuple[str, str]]:
        return [("tag", json.dumps([[self.number, self.serial], part]))]

    def recover(self, failure: KafkaException) -> bool:
        is_aborted = gives_up(self.producer, failure)
        if not is_aborted:
            self.replace_producer()
        return is_aborted

    def replace_producer(self) -> None:
        self.producer = initialised(bootstrap, f"writer-{self.number}", TEMPERS[self.number])


def report() -> None:
    print(json.dumps([ended.get() for _ in range(ended.qsize())]), flush=True)


def main() -> None:
    writers = [spawn(Writer(number).run) for number in range(len(TEMPERS))]
    for _ in sys.stdin:
        report()
    stopping.set()
    for writer in writers:
        writer.join()
    report()


if __name__ == "__main__":
    main()
