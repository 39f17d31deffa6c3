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
        self.surveyors: list[Consumer] = []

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
            # After some errors librdkafka leaves a partition alone until it is assigned again.
            print(f"a reader goes on after {error}", file=sys.stderr)
            self.consumer.assign([TopicPartition(*partition, offset) for partition, offset in self.reach.items()])

    def finish(self) -> list[tuple[str, tuple[int, int]]]:
        """Gives the places that it could not get past."""
        ends, deadline = self.survey(), monotonic() + PATIENCE_S
        while (short := [each for each in ends if self.reach[each] < ends[each]]) and monotonic() < deadline:
            self.poll()
        return [(topic, (index, self.reach[topic, index])) for topic, index in short]

    def survey(self) -> dict[Partition, int]:
        while True:
            # A new client for each try, since one goes on asking the leader that it first heard of.
            self.surveyors.append(Consumer(SETTINGS | {"isolation.level": "read_uncommitted"}))
            with suppress(KafkaException):
                bounds = {it: self.surveyors[-1].get_watermark_offsets(TopicPartition(*it), 5) for it in self.reach}
                if all(each and each[1] >= 0 for each in bounds.values()):
                    return {partition: end for partition, (_, end) in bounds.items()}
            sleep(1)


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
