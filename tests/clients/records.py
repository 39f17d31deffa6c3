"""Produces and reads records with confluent-kafka, for tests that are about what lies behind the topics.

    records.py BOOTSTRAP

Each line of standard input is a JSON command, and is answered with a line. Bytes are strings in Latin-1, and a record
is [KEY, VALUE, [[NAME, VALUE], ...]].

    ["produce", TOPIC, PARTITION, RECORDS]   gives the first one's offset, once all are acknowledged
    ["count", TOPIC]                         gives how many offsets the topic holds
    ["records", TOPIC]                       gives each committed one as [PARTITION, OFFSET, RECORD], in that order
"""

import json
import sys
import time
from contextlib import suppress
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

PATIENCE_S = 170
# Short, since the node that was asked may have been killed.
ATTEMPT_S = 5
BATCH_BYTES_MAX = 8 << 20

Record = tuple[str | None, str | None, list[tuple[str, str | None]]]


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def decode(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.config = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 2}

    @cached_property
    def producer(self) -> Producer:
        # Lingering until the flush sends a command's records together.
        batching = {"linger.ms": 60_000, "batch.num.messages": 100_000, "batch.size": BATCH_BYTES_MAX}
        producer = Producer(self.config | batching | {"message.max.bytes": BATCH_BYTES_MAX, "enable.idempotence": True})
        # Otherwise the first record waits half a second or more for a timer of librdkafka's.
        with suppress(KafkaException):
            producer.list_topics(timeout=ATTEMPT_S)
        return producer

    @cached_property
    def consumer(self) -> Consumer:
        settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer(self.config | settings | {"fetch.wait.max.ms": 1, "fetch.error.backoff.ms": 20})

    def produce(self, topic: str, partition: int, records: list[Record]) -> int:
        reports = []
        for key, value, headers in records:
            self.producer.produce(
                topic,
                encode(value),
                encode(key),
                partition,
                headers=[(name, encode(value)) for name, value in headers],
                on_delivery=lambda error, message: reports.append((error, message.offset())),
            )
        self.producer.flush(PATIENCE_S)
        assert [error for error, _ in reports] == [None] * len(records), reports
        return reports[0][1]

    def count(self, topic: str) -> int:
        return sum(end - start for start, end in self._bounds(topic))

    def records(self, topic: str) -> list[tuple[int, int, Record]]:
        unread = {index: end for index, (start, end) in enumerate(self._bounds(topic)) if start < end}
        self.consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unread])
        found = []
        while unread:
            message = self.consumer.poll(PATIENCE_S)
            assert message is not None, f"{topic} was not read up to {unread}"
            index, offset, error = message.partition(), message.offset(), message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                print(error, file=sys.stderr)
            elif index in unread:
                if not error:
                    headers = [(name, decode(value)) for name, value in message.headers() or []]
                    found.append((index, offset, (decode(message.key()), decode(message.value()), headers)))
                if offset + (not error) >= unread[index]:
                    del unread[index]
        self.consumer.unassign()
        return sorted(found, key=lambda each: each[:2])

    def _bounds(self, topic: str) -> list[tuple[int, int]]:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                described = self.consumer.list_topics(topic, ATTEMPT_S).topics[topic]
                if described.error:
                    raise KafkaException(described.error)
                partitions = [TopicPartition(topic, index) for index in sorted(described.partitions)]
                bounds = [self.consumer.get_watermark_offsets(each, ATTEMPT_S) for each in partitions]
                if None not in bounds:
                    return bounds
            except KafkaException as error:
                print(error, file=sys.stderr)
            assert time.monotonic() < deadline, f"the offsets of {topic} stayed unknown"
            time.sleep(0.05)


if __name__ == "__main__":
    client = Client(sys.argv[1])
    for command, *operands in map(json.loads, sys.stdin):
        print(json.dumps(getattr(client, command)(*operands)), flush=True)
