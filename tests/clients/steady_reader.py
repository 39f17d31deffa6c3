"""Passes through topics from their start, with `read_committed`: `steady_reader.py BOOTSTRAP`.

A line of standard input that lists [topic, partition] pairs begins a pass. After the next line, the pass goes on to
where the logs then end, open transactions included, and prints what it has read.
"""

import json
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from time import monotonic, sleep

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

import steady_consumer
from steady_transactions import Cell

# Less than the test's, which then hears where the pass is stuck.
PATIENCE_S = 150
SETTINGS = steady_consumer.SETTINGS | {"bootstrap.servers": sys.argv[1], "group.id": "unused"}

Partition = tuple[str, int]


class Pass:
    def __init__(self, partitions: list[Partition]) -> None:
        self.consumer = Consumer(SETTINGS | {"isolation.level": "read_committed", "enable.partition.eof": True})
        self.consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions])
        self.seen: dict[str, list[object]] = {topic: [] for topic, _ in partitions}
        self.reach = dict.fromkeys(partitions, 0)

    def poll(self) -> None:
        if (message := self.consumer.poll(0.05)) is None:
            return
        if (error := message.error()) is None:
            place, tag = [message.partition(), message.offset()], json.loads(dict(message.headers())["tag"])
            seen = {"place": place, "tag": tag, "key": message.key().decode(), "deletes": message.value() is None}
            self.seen[message.topic()].append(seen)
            self.reach[message.topic(), message.partition()] = message.offset() + 1
        elif error.code() == KafkaError._PARTITION_EOF:
            self.reach[message.topic(), message.partition()] = message.offset()
        else:
            print(f"a reader was told {error}", file=sys.stderr)

    def finish(self) -> list[tuple[str, tuple[int, int]]]:
        """Gives the places that it could not get past."""
        self.surveyor = Consumer(SETTINGS | {"isolation.level": "read_uncommitted"})
        ends, deadline = {each: self.end_of(each) for each in self.reach}, monotonic() + PATIENCE_S
        while (short := [each for each in ends if self.reach[each] < ends[each]]) and monotonic() < deadline:
            self.poll()
        return [(topic, (index, self.reach[topic, index])) for topic, index in short]

    def end_of(self, partition: Partition) -> int:
        while True:
            with suppress(KafkaException):
                if (bounds := self.surveyor.get_watermark_offsets(TopicPartition(*partition), 5)) and bounds[1] >= 0:
                    return int(bounds[1])
            sleep(0.1)


def serve(line: Connection) -> None:
    reading = Pass(line.recv())
    while not line.poll():
        reading.poll()
    stuck = reading.finish()
    line.send({"seen": reading.seen, "stuck": stuck})
    # Until it is killed, which is quicker than closing its clients.
    signal.pause()


def main() -> None:
    cell = Cell(serve)
    while line := sys.stdin.readline():
        partitions = [(topic, index) for topic, index in json.loads(line)]
        cell.send(partitions)
        sys.stdin.readline()
        cell.send("end")
        # The next one starts meanwhile.
        while True:
            current, cell = cell, Cell(serve)
            answer = current.receive()
            current.close()
            if answer is not None:
                break
            cell.send(partitions)
            cell.send("end")
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
