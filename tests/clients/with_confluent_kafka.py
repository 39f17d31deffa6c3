"""The driver's commands on confluent-kafka."""

from collections.abc import Iterable
from contextlib import closing
from threading import Event

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

import events

TIMEOUT_S = 60


class Transactor:
    def __init__(self, config: dict[str, str], transactional_id: str) -> None:
        self.config = config
        self.producer = producer = Producer(config | {"transactional.id": transactional_id})
        self.begin, self.commit = producer.begin_transaction, producer.commit_transaction
        self.abort = producer.abort_transaction
        producer.init_transactions()

    def send(self, topic: str, partition: int, value: str) -> None:
        errors = []
        self.producer.produce(topic, value, value, partition, on_delivery=lambda error, _: errors.append(error))
        self.producer.flush(TIMEOUT_S)
        assert errors == [None], errors

    def shout(self, source: str, group: str, sink: str, count: int) -> None:
        settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        with closing(Consumer(self.config | settings)) as consumer:
            consumer.subscribe([source])
            for message in consumer.consume(count, TIMEOUT_S):
                self.send(sink, 0, message.value().decode().upper())
            positions = consumer.position(consumer.assignment())
            self.producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())


class Client:
    def __init__(self, bootstrap: str) -> None:
        self.config = {"bootstrap.servers": bootstrap}

    def produce(
        self, topic: str, codec: str, linger_ms: int, records: Iterable[tuple[str, str]], headers: list[tuple[str, str]]
    ) -> None:
        producer = Producer(
            self.config | {"enable.idempotence": True, "compression.type": codec, "linger.ms": linger_ms}
        )
        errors, count = [], 0
        for key, value in records:
            producer.produce(topic, value, key, headers=headers, on_delivery=lambda error, _: errors.append(error))
            count += 1
        producer.flush(TIMEOUT_S)
        assert errors == [None] * count, errors

    def consume(self, topic: str, group: str, isolation: str, stop: Event) -> None:
        settings = {"group.id": group, "auto.offset.reset": "earliest", "heartbeat.interval.ms": events.HEARTBEAT_MS}
        settings |= {"auto.commit.interval.ms": events.COMMIT_INTERVAL_MS, "isolation.level": isolation}
        consumer = Consumer(self.config | settings)
        consumer.subscribe([topic], on_assign=lambda _, owned: events.assigned(each.partition for each in owned))
        while not stop.is_set():
            if (message := consumer.poll(0.05)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            headers = [(name, value.decode()) for name, value in message.headers() or []]
            key, value = message.key().decode(), message.value().decode()
            events.consumed(message.partition(), message.offset(), key, value, headers)
        consumer.close()

    def offsets(self, topic: str, group: str) -> list[int]:
        partitions = [TopicPartition(topic, index) for index in range(self.topics()[topic])]
        admin = AdminClient(self.config)
        answer = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group, partitions)])[group].result()
        return [each.offset for each in sorted(answer.topic_partitions, key=lambda each: each.partition)]

    def topics(self) -> dict[str, int]:
        topics = AdminClient(self.config).list_topics(timeout=TIMEOUT_S).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def create(self, topic: str, partitions: int) -> None:
        admin = AdminClient(self.config)
        admin.create_topics([NewTopic(topic, partitions)])[topic].result()

    def delete(self, topic: str) -> None:
        admin = AdminClient(self.config)
        admin.delete_topics([topic])[topic].result()

    def grow(self, topic: str, partitions: int) -> None:
        admin = AdminClient(self.config)
        admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()

    def configure(self, topic: str, configs: dict[str, str]) -> None:
        edits = [ConfigEntry(*config, incremental_operation=AlterConfigOpType.SET) for config in configs.items()]
        admin, resource = AdminClient(self.config), ConfigResource(ResourceType.TOPIC, topic, incremental_configs=edits)
        admin.incremental_alter_configs([resource])[resource].result()

    def configs(self, topic: str) -> dict[str, str]:
        admin, resource = AdminClient(self.config), ConfigResource(ResourceType.TOPIC, topic)
        entries = admin.describe_configs([resource])[resource].result().values()
        return {it.name: it.value for it in entries if ConfigSource(it.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG}

    def transactor(self, transactional_id: str) -> Transactor:
        return Transactor(self.config, transactional_id)
