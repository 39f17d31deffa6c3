"""A group member that outlasts its brokers, and notes all that it does: `steady_consumer.py BOOTSTRAP GROUP TOPIC...`.

Each line of standard input is "report" or "rejoin", and is answered with the [topic, event] pairs since the last one.
Times are from the machine's monotonic clock, so those of different members can be compared.
"""

import json
import sys
import zlib
from queue import SimpleQueue
from threading import Event, Thread
from time import monotonic_ns

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from events import HEARTBEAT_MS

COMMIT_PERIOD_NS = 250_000_000
SETTINGS = {
    "enable.auto.commit": False,
    # A lost commit, or a log that has shrunk, then shows as a poll that goes backwards.
    "auto.offset.reset": "earliest",
    "heartbeat.interval.ms": HEARTBEAT_MS,
    "session.timeout.ms": 6000,
    "fetch.wait.max.ms": 250,
    "fetch.error.backoff.ms": 100,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "log_level": 2,
}


class Member:
    def __init__(self, bootstrap: str, group: str, topics: list[str]) -> None:
        self.consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group} | SETTINGS)
        self.topics = topics
        self.events: SimpleQueue[tuple[str, object]] = SimpleQueue()
        self.must_join = Event()
        self.must_join.set()
        self.uncommitted: dict[tuple[str, int], int] = {}

    def run(self, test: Thread) -> None:
        committed_at = monotonic_ns()
        while test.is_alive():
            if self.must_join.is_set():
                self.must_join.clear()
                self.consumer.unsubscribe()
                self.consumer.subscribe(self.topics, on_assign=self.assigned, on_revoke=self.revoked)
            if (message := self.consumer.poll(0.05)) is not None:
                self.polled(message)
            if self.uncommitted and monotonic_ns() > committed_at + COMMIT_PERIOD_NS:
                self.commit()
                committed_at = monotonic_ns()

    def answer(self) -> None:
        for command in map(json.loads, sys.stdin):
            if command == "rejoin":
                self.must_join.set()
            print(json.dumps([self.events.get() for _ in range(self.events.qsize())]), flush=True)

    def assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self.note(each.topic, "assigned", partition=each.partition, at=monotonic_ns())

    def revoked(self, _: Consumer, __: list[TopicPartition]) -> None:
        self.uncommitted.clear()

    def polled(self, message: Message) -> None:
        if error := message.error():
            if error.fatal():
                raise KafkaException(error)
            # After some errors librdkafka leaves a partition alone until the next rebalance.
            print(f"a consumer rejoins after {error}", file=sys.stderr)
            self.must_join.set()
            return
        topic, partition, offset = message.topic(), message.partition(), message.offset()
        parts = [message.key(), message.value(), *(value for _, value in message.headers() or [])]
        fingerprint = zlib.crc32(b"".join(part or b"" for part in parts))
        self.note(topic, "polled", partition=partition, offset=offset, fingerprint=fingerprint, at=monotonic_ns())
        self.uncommitted[topic, partition] = offset + 1

    def commit(self) -> None:
        offsets = [TopicPartition(*partition, offset) for partition, offset in self.uncommitted.items()]
        begun = monotonic_ns()
        try:
            answers = self.consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException:
            answers = []
        ended = monotonic_ns()
        accepted = {(each.topic, each.partition) for each in answers if each.error is None}
        for each in offsets:
            acknowledged = (each.topic, each.partition) in accepted
            commit = {"offset": each.offset, "begun": begun, "ended": ended, "acknowledged": acknowledged}
            self.note(each.topic, "committed", partition=each.partition, commit=commit)
        self.uncommitted = {key: offset for key, offset in self.uncommitted.items() if key not in accepted}

    def note(self, topic: str, kind: str, **fields: object) -> None:
        self.events.put((topic, {kind: fields}))


def main() -> None:
    bootstrap, group, *topics = sys.argv[1:]
    member = Member(bootstrap, group, topics)
    test = Thread(target=member.answer, daemon=True)
    test.start()
    member.run(test)


if __name__ == "__main__":
    main()
