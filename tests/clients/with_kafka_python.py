"""The driver's commands on kafka-python."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from threading import Event

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.structs import OffsetAndMetadata

import events

TIMEOUT_S = 60


class AssignmentReporter(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        events.assigned(each.partition for each in assigned)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        events.assigned([])


class Transactor:
    def __init__(self, bootstrap: str, transactional_id: str) -> None:
        self.bootstrap = bootstrap
        self.producer = producer = KafkaProducer(bootstrap_servers=bootstrap, transactional_id=transactional_id)
        self.begin, self.commit = producer.begin_transaction, producer.commit_transaction
        self.abort = producer.abort_transaction
        producer.init_transactions()

    def send(self, topic: str, partition: int, value: str) -> None:
        self.producer.send(topic, value.encode(), value.encode(), partition=partition).get(TIMEOUT_S)

    def shout(self, source: str, group: str, sink: str, count: int) -> None:
        settings = {"group_id": group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        settings |= {"bootstrap_servers": self.bootstrap, "isolation_level": "read_committed"}
        with closing(KafkaConsumer(source, **settings)) as consumer:
            for record in islice(consumer, count):
                self.send(sink, 0, record.value.decode().upper())
            positions = {TopicPartition(source, 0): OffsetAndMetadata(record.offset + 1, "", -1)}
            self.producer.send_offsets_to_transaction(positions, consumer.group_metadata())


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def produce(
        self, topic: str, codec: str, linger_ms: int, records: Iterable[tuple[str, str]], headers: list[tuple[str, str]]
    ) -> None:
        producer = KafkaProducer(
            bootstrap_servers=self.bootstrap,
            enable_idempotence=True,
            compression_type=None if codec == "none" else codec,
            linger_ms=linger_ms,
        )
        encoded = [(name, value.encode()) for name, value in headers]
        with closing(producer):
            deliveries = [producer.send(topic, value.encode(), key.encode(), encoded) for key, value in records]
            producer.flush(TIMEOUT_S)
            for delivery in deliveries:
                delivery.get(TIMEOUT_S)

    def consume(self, topic: str, group: str, isolation: str, stop: Event) -> None:
        consumer = KafkaConsumer(
            bootstrap_servers=self.bootstrap,
            group_id=group,
            isolation_level=isolation,
            auto_offset_reset="earliest",
            heartbeat_interval_ms=events.HEARTBEAT_MS,
            auto_commit_interval_ms=events.COMMIT_INTERVAL_MS,
        )
        with closing(consumer):
            consumer.subscribe([topic], listener=AssignmentReporter())
            while not stop.is_set():
                for records in consumer.poll(timeout_ms=200).values():
                    for record in records:
                        headers = [(name, value.decode()) for name, value in record.headers]
                        key, value = record.key.decode(), record.value.decode()
                        events.consumed(record.partition, record.offset, key, value, headers)

    def offsets(self, topic: str, group: str) -> list[int]:
        with self._admin() as admin:
            committed = admin.list_group_offsets(group)[group]
        return [position.offset for partition, position in sorted(committed.items()) if partition.topic == topic]

    def topics(self) -> dict[str, int]:
        with self._admin() as admin:
            return {topic["name"]: len(topic["partitions"]) for topic in admin.describe_topics()}

    def create(self, topic: str, partitions: int) -> None:
        with self._admin() as admin:
            admin.create_topics({topic: {"num_partitions": partitions}})

    def delete(self, topic: str) -> None:
        with self._admin() as admin:
            admin.delete_topics([topic])

    def grow(self, topic: str, partitions: int) -> None:
        with self._admin() as admin:
            admin.create_partitions({topic: partitions})

    def configure(self, topic: str, configs: dict[str, str]) -> None:
        with self._admin() as admin:
            outcome = admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, configs)])["topic"][topic]
        assert outcome == "OK", outcome

    def configs(self, topic: str) -> dict[str, str]:
        with self._admin() as admin:
            modified = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])["topic"][topic]
        return {name: config["value"] for name, config in modified.items()}

    def transactor(self, transactional_id: str) -> Transactor:
        return Transactor(self.bootstrap, transactional_id)

    def transactions(self, topic: str) -> dict[str, object]:
        partition = TopicPartition(topic, 0)
        with self._admin() as admin:
            ids = [each.transactional_id for listed in admin.list_transactions().values() for each in listed]
            described = admin.describe_transactions(ids)
            producers = admin.describe_producers([partition])[partition].active_producers
        first_offsets = {each.producer_id: each.current_transaction_start_offset for each in producers}
        return {
            name: [it.state, sorted(each.partition for each in it.topic_partitions), first_offsets[it.producer_id]]
            for name, it in described.items()
        }

    def _admin(self) -> closing[KafkaAdminClient]:
        return closing(KafkaAdminClient(bootstrap_servers=self.bootstrap))
