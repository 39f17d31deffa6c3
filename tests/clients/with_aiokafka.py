"""The driver's commands on aiokafka."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from threading import Event
from typing import TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

import events

TIMEOUT_MS = 120_000
TOPIC_SOURCE = 1

Answer = TypeVar("Answer")


class AssignmentReporter(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        events.assigned(each.partition for each in assigned)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        events.assigned([])


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.config = {"bootstrap_servers": bootstrap, "request_timeout_ms": TIMEOUT_MS}

    def produce(
        self, topic: str, codec: str, linger_ms: int, records: Iterable[tuple[str, str]], headers: list[tuple[str, str]]
    ) -> None:
        encoded = [(name, value.encode()) for name, value in headers]

        async def run() -> None:
            # Its first batch goes out once this task waits, so there is no need to linger.
            compression = None if codec == "none" else codec
            async with AIOKafkaProducer(**self.config, enable_idempotence=True, compression_type=compression) as sender:
                sent = [
                    await sender.send(topic, value.encode(), key.encode(), headers=encoded) for key, value in records
                ]
                await asyncio.gather(*sent)

        asyncio.run(run())

    def consume(self, topic: str, group: str, stop: Event) -> None:
        async def run() -> None:
            consumer = AIOKafkaConsumer(
                **self.config,
                group_id=group,
                auto_offset_reset="earliest",
                session_timeout_ms=45_000,
                heartbeat_interval_ms=events.HEARTBEAT_MS,
                auto_commit_interval_ms=events.COMMIT_INTERVAL_MS,
            )
            consumer.subscribe([topic], listener=AssignmentReporter())
            async with consumer:
                while not stop.is_set():
                    for records in (await consumer.getmany(timeout_ms=100)).values():
                        for record in records:
                            headers = [(name, value.decode()) for name, value in record.headers]
                            key, value = record.key.decode(), record.value.decode()
                            events.consumed(record.partition, record.offset, key, value, headers)

        asyncio.run(run())

    def offsets(self, topic: str, group: str) -> list[int]:
        committed = self._ask(lambda admin: admin.list_consumer_group_offsets(group))
        return [position.offset for partition, position in sorted(committed.items()) if partition.topic == topic]

    def topics(self) -> dict[str, int]:
        return {topic["topic"]: len(topic["partitions"]) for topic in self._ask(lambda admin: admin.describe_topics())}

    def create(self, topic: str, partitions: int) -> None:
        [(_, code, message)] = self._ask(
            lambda admin: admin.create_topics([NewTopic(topic, partitions, 1)])
        ).topic_errors
        assert code == 0, message

    def delete(self, topic: str) -> None:
        assert self._ask(lambda admin: admin.delete_topics([topic])).topic_error_codes == [(topic, 0)]

    def grow(self, topic: str, partitions: int) -> None:
        self._ask(lambda admin: admin.create_partitions({topic: NewPartitions(partitions)}))

    def configure(self, topic: str, configs: dict[str, str]) -> None:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, configs)
        [response] = self._ask(lambda admin: admin.alter_configs([resource]))
        [(code, message, *_)] = response.resources
        assert code == 0, message

    def configs(self, topic: str) -> dict[str, str]:
        [response] = self._ask(lambda admin: admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)]))
        [(*_, configs)] = response.resources
        return {name: value for name, value, _, source, *_ in configs if source == TOPIC_SOURCE}

    def _ask(self, question: Callable[[AIOKafkaAdminClient], Awaitable[Answer]]) -> Answer:
        async def run() -> Answer:
            admin = AIOKafkaAdminClient(**self.config)
            try:
                await admin.start()
                return await question(admin)
            finally:
                await admin.close()

        return asyncio.run(run())
