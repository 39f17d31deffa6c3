"""The driver's commands on aiokafka."""

import asyncio
import os
import ssl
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


class Transactor:
    def __init__(self, config: dict[str, object], transactional_id: str) -> None:
        async def start() -> AIOKafkaProducer:
            producer = AIOKafkaProducer(**config, transactional_id=transactional_id)
            await producer.start()
            return producer

        self.config, self.run = config, asyncio.Runner().run
        self.producer = self.run(start())

    def begin(self) -> None:
        self.run(self.producer.begin_transaction())

    def commit(self) -> None:
        self.run(self.producer.commit_transaction())

    def abort(self) -> None:
        self.run(self.producer.abort_transaction())

    def send(self, topic: str, partition: int, value: str) -> None:
        self.run(self.producer.send_and_wait(topic, value.encode(), value.encode(), partition))

    def shout(self, source: str, group: str, sink: str, count: int) -> None:
        settings = {"group_id": group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        settings |= {"isolation_level": "read_committed", "session_timeout_ms": 45_000}

        async def run() -> None:
            async with AIOKafkaConsumer(source, **self.config, **settings) as consumer:
                for _ in range(count):
                    record = await consumer.getone()
                    await self.producer.send_and_wait(sink, record.value.upper(), record.value.upper(), 0)
                await self.producer.send_offsets_to_transaction({TopicPartition(source, 0): record.offset + 1}, group)

        self.run(run())


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.config = {"bootstrap_servers": bootstrap, "request_timeout_ms": TIMEOUT_MS}
        if mechanism := os.getenv("SASL_MECHANISM"):
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trust.load_verify_locations(os.environ["CA_FILE"])
            self.config |= {
                "security_protocol": "SASL_SSL",
                "ssl_context": trust,
                "sasl_mechanism": mechanism,
                "sasl_plain_username": os.environ["SASL_USER"],
                "sasl_plain_password": os.environ["SASL_PASSWORD"],
            }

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

    def consume(self, topic: str, group: str, isolation: str, stop: Event) -> None:
        async def run() -> None:
            consumer = AIOKafkaConsumer(
                **self.config,
                group_id=group,
                isolation_level=isolation,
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

    def transactor(self, transactional_id: str) -> Transactor:
        return Transactor(self.config, transactional_id)

    def _ask(self, question: Callable[[AIOKafkaAdminClient], Awaitable[Answer]]) -> Answer:
        async def run() -> Answer:
            admin = AIOKafkaAdminClient(**self.config)
            try:
                await admin.start()
                return await question(admin)
            finally:
                await admin.close()

        return asyncio.run(run())
