"""Passes through topics from their start, with `read_committed`: `steady_reader.py BOOTSTRAP`.

A line of standard input that lists [topic, partition] pairs begins a pass. After the next line, the pass goes on to
where the logs then end, open transactions included, and prints what it has read.
"""

import json
import sys
from contextlib import closing, suppress
from queue import SimpleQueue
from time import monotonic, sleep

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

import steady_consumer
from steady_transactions import spawn

# Less than the test's, which then hears where the pass is stuck.
PATIENCE_S = 150
SETTINGS = steady_consumer.SETTINGS | {"bootstrap.servers": sys.argv[1], "group.id": "unused"}

Partition = tuple[str, int]


class Pass:
    def __init__(self, partitions: list[Partition]) -> None:
        self.consumer = Consumer(SETTINGS | {"isolation.level": "read_committed", "enable.partition.eof": True})
        self.consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions])
        self.seen: dict[str, list[object]] = {topic: [] for topic, _ in partitions}
        self.stable = dict.fromkeys(partitions, 0)

    def poll(self) -> None:
        if (message := self.consumer.poll(0.05)) is None:
            return
        if (error := message.error()) is None:
            place, tag = [message.partition(), message.offset()], json.loads(dict(message.headers())["tag"])
            seen = {"place": place, "tag": tag, "key": message.key().decode(), "deletes": message.value() is None}
            self.seen[message.topic()].append(seen)
        elif error.code() == KafkaError._PARTITION_EOF:
            self.stable[message.topic(), message.partition()] = message.offset()
        else:
            print(f"a reader was told {error}", file=sys.stderr)

    def finish(self, ends: dict[Partition, int]) -> list[tuple[str, tuple[int, int]]]:
        """Gives the places that it could not get past."""
        deadline = monotonic() + PATIENCE_S
        while (short := [each for each in ends if self.stable[each] < ends[each]]) and monotonic() < deadline:
            self.poll()
        self.consumer.close()
        return [(topic, (index, self.stable[topic, index])) for topic, index in short]


def end_of(surveyor: Consumer, partition: Partition) -> int:
    while True:
        with suppress(KafkaException):
            if (bounds := surveyor.get_watermark_offsets(TopicPartition(*partition), 2)) and bounds[1] >= 0:
                return int(bounds[1])
        sleep(0.1)


def main() -> None:
    lines: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        lines.put("")

    spawn(listen)
    with closing(Consumer(SETTINGS | {"isolation.level": "read_uncommitted"})) as surveyor:
        while line := lines.get():
            partitions = [(topic, index) for topic, index in json.loads(line)]
            reading = Pass(partitions)
            while lines.empty():
                reading.poll()
            if not lines.get():
                return
            stuck = reading.finish({partition: end_of(surveyor, partition) for partition in partitions})
            print(json.dumps({"seen": reading.seen, "stuck": stuck}), flush=True)


if __name__ == "__main__":
    main()
