"""Real Kafka clients on partition 0 of a topic that is compacted or has lost its start. Each command prints JSON.

compaction.py BOOTSTRAP TOPIC produce              sends [[CODEC, [[KEY, VALUE], ...]], ...], and prints the errors
compaction.py BOOTSTRAP TOPIC read OFFSET...       prints what each client reads from each offset to the end
compaction.py BOOTSTRAP TOPIC delete OFFSET...     prints the start after each deletion, or its error
compaction.py BOOTSTRAP TOPIC size                 prints the size of each replica
"""

import json
import sys
import time
from contextlib import closing
from typing import Any

import confluent_kafka
import kafka
from confluent_kafka.admin import AdminClient

TIMEOUT_S = 120

Row = tuple[int | None, str | None, str | None]


def produce(bootstrap: str, topic: str, codec: str, records: list[list[str | None]]) -> list[str]:
    settings = {"compression.type": codec, "enable.idempotence": records[0][0] is not None, "linger.ms": 1000}
    producer = confluent_kafka.Producer({"bootstrap.servers": bootstrap, **settings})
    producer.list_topics(topic, TIMEOUT_S)
    errors: list[Any] = []
    for key, value in records:
        producer.produce(topic, value, key, 0, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(TIMEOUT_S) == 0
    return [error.name() for error in errors if error]


def row(offset: int | None, key: bytes | None, value: bytes | None) -> Row:
    return offset, None if key is None else key.decode(), None if value is None else value.decode()


def read_with_confluent_kafka(bootstrap: str, topic: str, start: int) -> list[Row]:
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True, "check.crcs": True}
    # One batch in each fetch, so that an answer may hold no records at all.
    limits = {"max.partition.fetch.bytes": 1, "fetch.wait.max.ms": 10}
    rows: list[Row] = []
    with closing(confluent_kafka.Consumer({"bootstrap.servers": bootstrap, **settings, **limits})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, start)])
        while True:
            message = consumer.poll(TIMEOUT_S)
            assert message is not None, "it never reached the end"
            if error := message.error():
                assert error.name() == "_PARTITION_EOF", error
                return rows
            rows.append(row(message.offset(), message.key(), message.value()))


def read_with_kafka_python(bootstrap: str, topic: str, start: int) -> list[Row]:
    partition, deadline = kafka.TopicPartition(topic, 0), time.monotonic() + TIMEOUT_S
    rows: list[Row] = []
    consumer = kafka.KafkaConsumer(bootstrap_servers=bootstrap, max_partition_fetch_bytes=1, fetch_max_wait_ms=10)
    with closing(consumer):
        consumer.assign([partition])
        consumer.seek(partition, start)
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            assert time.monotonic() < deadline, "it never reached the end"
            rows += [row(each.offset, each.key, each.value) for each in consumer.poll(100).get(partition, [])]
    return rows


def delete(admin: AdminClient, topic: str, offset: int) -> int | str:
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        (outcome,) = admin.delete_records([confluent_kafka.TopicPartition(topic, 0, offset)]).values()
        try:
            return int(outcome.result().low_watermark)
        except confluent_kafka.KafkaException as failure:
            name: str = failure.args[0].name()
            if name in ("POLICY_VIOLATION", "OFFSET_OUT_OF_RANGE") or time.monotonic() > deadline:
                return name
            time.sleep(0.1)


def sizes(bootstrap: str, topic: str) -> list[int]:
    with closing(kafka.KafkaAdminClient(bootstrap_servers=bootstrap)) as admin:
        folders = [folder for broker in admin.describe_log_dirs({topic: [0]}) for folder in broker["log_dirs"]]
    return [each["partition_size"] for folder in folders for held in folder["topics"] for each in held["partitions"]]


def main() -> object:
    bootstrap, topic, command, *offsets = sys.argv[1:]
    match command:
        case "produce":
            return [error for batch in json.load(sys.stdin) for error in produce(bootstrap, topic, *batch)]
        case "read":
            readers = [read_with_confluent_kafka, read_with_kafka_python]
            return [[read(bootstrap, topic, int(offset)) for read in readers] for offset in offsets]
        case "delete":
            admin = AdminClient({"bootstrap.servers": bootstrap})
            return [delete(admin, topic, int(offset)) for offset in offsets]
        case "size":
            return sizes(bootstrap, topic)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    print(json.dumps(main()))
