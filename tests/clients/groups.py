"""Scenarios for consumer groups with real clients. Each fails with a status other than 0.

groups.py BOOTSTRAP SCENARIO [STYLE]
"""

import sys
import time
from collections import Counter
from collections.abc import Callable

import kafka
from confluent_kafka import Consumer, ConsumerGroupType, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConsumerGroupDescription, NewPartitions, NewTopic
from kafka.admin import OffsetSpec
from kafka.errors import GroupSubscribedToTopicError, NoError, UnknownMemberIdError
from kafka.structs import OffsetAndMetadata

PATIENCE_S = 120
CLASSIC = {"heartbeat.interval.ms": 200}
STYLES = {
    "uniform": {"group.protocol": "consumer"},
    "cooperative-sticky": CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
}
GROUP = "readers"

Partition = tuple[str, int]


class Scene:
    """One group's members, polled on one thread, so that their callbacks come in a known order."""

    def __init__(self, bootstrap: str) -> None:
        self.config = {"bootstrap.servers": bootstrap}
        self.admin = AdminClient(self.config)
        self.members: list[Member] = []
        self.read: Counter[tuple[str, int, int]] = Counter()

    def create(self, topic: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result()

    def join(self, style: str, topic: str = "t", instance: str | None = None) -> "Member":
        settings = {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        static = {"group.instance.id": instance} if instance else {}
        self.members.append(Member(self, Consumer(self.config | settings | STYLES[style] | static), topic))
        return self.members[-1]

    def wait(self, what: str, is_so: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_so():
            assert time.monotonic() < deadline, f"waited in vain for {what}: {[vars(it) for it in self.members]}"
            for member in self.members:
                member.poll()

    def flow(self, topic: str = "t", partitions: int = 4) -> None:
        """Sends a record to each partition, and has the members read and commit them. None is ever read twice."""
        producer, sent = Producer(self.config | {"enable.idempotence": True}), []
        for index in range(partitions):
            producer.produce(topic, b"x", partition=index, on_delivery=lambda error, it: sent.append((error, it)))
        producer.flush(PATIENCE_S)
        assert [error for error, _ in sent] == [None] * partitions, sent
        self.wait("the records", lambda: all((topic, it.partition(), it.offset()) in self.read for _, it in sent))
        self.wait("the commits", lambda: all(member.commit() for member in self.members))
        assert set(self.read.values()) == {1}, self.read

    def describe(self) -> ConsumerGroupDescription:
        return self.admin.describe_consumer_groups([GROUP])[GROUP].result()

    def close(self) -> None:
        while self.members:
            self.members[0].leave()


class Member:
    def __init__(self, scene: Scene, consumer: Consumer, topic: str) -> None:
        self.scene, self.consumer = scene, consumer
        self.owned: set[Partition] = set()
        self.gained = self.revoked = 0
        self.errors = ""
        self.uncommitted: dict[Partition, int] = {}
        consumer.subscribe([topic], on_assign=self.gain, on_revoke=self.give_up)

    def gain(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        gained = {(it.topic, it.partition) for it in partitions}
        assert not any(gained & member.owned for member in self.scene.members), f"{gained} has two owners"
        self.owned |= gained
        self.gained += len(gained)

    def give_up(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned -= {(it.topic, it.partition) for it in partitions}
        self.revoked += len(partitions)

    def poll(self) -> None:
        if (message := self.consumer.poll(0.02)) is None:
            return
        if error := message.error():
            self.errors += error.str()
        else:
            self.scene.read[message.topic(), message.partition(), message.offset()] += 1
            self.uncommitted[message.topic(), message.partition()] = message.offset() + 1

    def commit(self) -> bool:
        offsets = [TopicPartition(*partition, offset) for partition, offset in self.uncommitted.items()]
        try:
            if offsets and any(it.error for it in self.consumer.commit(offsets=offsets, asynchronous=False)):
                return False
        except KafkaException as error:
            print(f"a commit is to be tried again: {error}", file=sys.stderr)
            return False
        self.uncommitted.clear()
        return True

    def leave(self) -> None:
        self.consumer.close()
        self.scene.members.remove(self)


def sharing(scene: Scene, style: str) -> None:
    """Only the partitions that must move do, and a static member's wait for its next process."""
    scene.create("t", 4)
    first = scene.join(style)
    scene.flow()
    static = scene.join(style, instance="static")
    scene.wait("equal shares", lambda: len(first.owned) == len(static.owned) == 2)
    scene.flow()

    described = scene.describe()
    kind = ConsumerGroupType.CLASSIC if style == "cooperative-sticky" else ConsumerGroupType.CONSUMER
    assert (described.type, described.partition_assignor) == (kind, style), vars(described)
    shares = {
        member.group_instance_id: {(it.topic, it.partition) for it in member.assignment.topic_partitions}
        for member in described.members
    }
    assert shares == {None: first.owned, "static": static.owned}, shares
    [listed] = scene.admin.list_consumer_groups(types={kind}).result().valid
    assert (listed.group_id, listed.is_simple_consumer_group) == (GROUP, False)

    # If the node is slow, the next process can come before the last has been seen to leave, and is refused.
    while True:
        static.leave()
        static = scene.join(style, instance="static")
        scene.wait("the next process", lambda static=static: static.owned or static.errors)
        if static.owned:
            break
        print(f"starting it again after: {static.errors}", file=sys.stderr)
    scene.flow()
    assert static.owned == shares["static"], static.owned
    assert (first.gained, first.revoked) == (4, 2), vars(first)

    first.leave()
    scene.flow()
    assert (static.gained, static.revoked) == (4, 0), vars(static)


def following(scene: Scene) -> None:
    """A pattern's topics come, grow and go."""
    scene.create("log-a", 1)
    scene.create("blog", 1)
    member = scene.join("uniform", "^log-.*")
    scene.flow("log-a", 1)
    scene.create("log-b", 1)
    scene.admin.create_partitions([NewPartitions("log-b", 2)])["log-b"].result()
    scene.flow("log-b", 2)
    scene.admin.delete_topics(["log-a"])["log-a"].result()
    scene.wait("the deleted topic to go", lambda: member.owned == {("log-b", 0), ("log-b", 1)})


def switching(scene: Scene) -> None:
    """A group refuses the other protocol while it has members, and then goes on from its offsets in that one."""
    scene.create("t", 4)
    scene.join("cooperative-sticky")
    scene.flow()
    for style in ["uniform", "cooperative-sticky"]:
        refused = scene.join(style)
        scene.wait("the refusal", lambda refused=refused: "Inconsistent group protocol" in refused.errors)
        refused.leave()
        scene.close()
        scene.wait("the group to empty", lambda: not scene.describe().members)
        scene.join(style)
        scene.flow()


def administering(scene: Scene) -> None:
    """With kafka-python's admin client."""
    scene.create("t", 4)
    scene.join("cooperative-sticky")
    scene.flow()
    admin = kafka.KafkaAdminClient(bootstrap_servers=scene.config["bootstrap.servers"])
    one, other = kafka.TopicPartition("t", 0), kafka.TopicPartition("t", 1)

    def listed(state: str) -> list[tuple[str, str]]:
        return [(group["group_id"], group["protocol_type"]) for group in admin.list_groups(states_filter=[state])]

    def offsets() -> dict[int, int]:
        return {key.partition: it.offset for key, it in admin.list_group_offsets(GROUP)[GROUP].items()}

    assert (listed("Stable"), listed("Empty")) == ([(GROUP, "consumer")], [])
    [member] = admin.describe_groups([GROUP])[GROUP]["members"]
    assert (member["client_id"], member["client_host"]) == ("rdkafka", "/127.0.0.1"), member
    assert admin.delete_groups([GROUP]) == {GROUP: "NonEmptyGroupError"}
    assert admin.delete_group_offsets(GROUP, [one]) == {one: GroupSubscribedToTopicError}
    assert admin.alter_group_offsets(GROUP, {one: OffsetAndMetadata(0, "", -1)}) == {one: UnknownMemberIdError}

    scene.close()
    scene.wait("the group to empty", lambda: listed("Empty") == [(GROUP, "consumer")])
    assert admin.reset_group_offsets(GROUP, {one: OffsetSpec.EARLIEST}) == {one: {"error": NoError, "offset": 0}}
    assert admin.delete_group_offsets(GROUP, [other]) == {other: NoError}
    assert offsets() == {0: 0, 2: 1, 3: 1}
    assert admin.delete_groups([GROUP, "unknown"]) == {GROUP: "OK", "unknown": "GroupIdNotFoundError"}
    assert (offsets(), admin.list_groups()) == ({}, [])
    admin.close()


def failing_over(scene: Scene) -> None:
    """Says when it is ready, and goes on when its input ends. The members keep their partitions meanwhile."""
    members = [scene.join("uniform"), scene.join("uniform")]
    scene.wait("equal shares", lambda: all(len(member.owned) == 2 for member in members))
    scene.flow()
    before = [(member.gained, member.revoked) for member in members]
    print('"ready"', flush=True)
    sys.stdin.read()
    scene.flow()
    assert [(member.gained, member.revoked) for member in members] == before
    members[0].leave()
    scene.flow()


def main() -> None:
    bootstrap, name, *arguments = sys.argv[1:]
    scenarios = {it.__name__: it for it in [sharing, following, switching, administering, failing_over]}
    scene = Scene(bootstrap)
    scenarios[name](scene, *arguments)
    scene.close()


if __name__ == "__main__":
    main()
