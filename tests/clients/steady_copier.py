"""A group that copies a topic exactly once, with its offsets in its transactions: `steady_copier.py BOOTSTRAP FROM TO`.

It runs until its standard input ends, and prints "committed" or "aborted" for each transaction that ends as planned.
"""

import os
import signal
import sys
from collections import Counter
from functools import partial
from multiprocessing.connection import Connection

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

import steady_consumer
from steady_producer import say
from steady_transactions import TEMPERS, TIMEOUT_S, Cell, gives_up, initialised, spawn

BATCH_MAX = 50
# One transaction in so many is aborted on purpose, beginning with the first.
ABORT_PERIOD = 6

bootstrap, source, target = sys.argv[1:]


class Copier:
    def __init__(self, number: int) -> None:
        self.start_producer = partial(initialised, bootstrap, f"copier-{number}", TEMPERS[number])
        self.consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "copiers"} | steady_consumer.SETTINGS)
        self.batch: list[Message] = []
        # As of the assignment. Once librdkafka knows that it was expelled, it gives one that no broker can fence.
        self.membership: object = None
        self.counts: Counter[str] = Counter()

    def run(self) -> None:
        self.producer = self.start_producer()
        self.join()
        while True:
            message = self.consumer.poll(0 if self.batch else 0.1)
            if message is not None and (error := message.error()):
                print(f"a copier rejoins after {error}", file=sys.stderr)
                self.join()
            elif message is not None and self.membership is not None:
                self.batch.append(message)
            if self.batch and (message is None or len(self.batch) >= BATCH_MAX):
                self.copy()

    def join(self) -> None:
        self.revoked()
        self.consumer.unsubscribe()
        self.consumer.subscribe([source], on_assign=self.assigned, on_revoke=self.revoked)

    def assigned(self, *_: object) -> None:
        self.batch, self.membership = [], self.consumer.consumer_group_metadata()

    def revoked(self, *_: object) -> None:
        self.batch, self.membership = [], None

    def copy(self) -> None:
        """The batch stays unless it is committed, or the group is asked where to go on."""
        ends = {message.partition(): message.offset() + 1 for message in self.batch}
        offsets = [TopicPartition(source, *end) for end in ends.items()]
        try:
            self.producer.begin_transaction()
            for each in self.batch:
                self.producer.produce(target, each.value(), each.key(), each.partition(), headers=each.headers())
            self.send_offsets(offsets)
            if self.counts.total() % ABORT_PERIOD == 0:
                self.producer.flush(TIMEOUT_S)
                self.producer.abort_transaction(TIMEOUT_S)
                self.note("aborted")
                # Offsets that outlive their abort show only if someone starts from them.
                if self.counts["aborted"] % 3 == 1:
                    self.join()
            else:
                self.producer.commit_transaction(TIMEOUT_S)
                self.note("committed")
                self.batch = []
        except KafkaException as failure:
            if not gives_up(self.producer, failure):
                self.producer = self.start_producer()
            self.join()

    def send_offsets(self, offsets: list[TopicPartition]) -> None:
        """librdkafka ignores this timeout if the group's coordinator has been removed. The alarm is then a crash."""
        signal.alarm(2 * TIMEOUT_S)
        try:
            self.producer.send_offsets_to_transaction(offsets, self.membership, TIMEOUT_S)
        finally:
            signal.alarm(0)

    def note(self, end: str) -> None:
        self.counts[end] += 1
        say(end)


def serve(number: int, _: Connection) -> None:
    Copier(number).run()


def keep_copying(number: int) -> None:
    while True:
        Cell(partial(serve, number)).receive()


def main() -> None:
    for number in range(len(TEMPERS)):
        spawn(partial(keep_copying, number))
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
