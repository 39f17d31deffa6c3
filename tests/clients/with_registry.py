"""confluent-kafka's registry client, serializers and deserializers, unchanged. It prints each scenario that passes.

with_registry.py BOOTSTRAP URL USER:PASSWORD API_KEY
"""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    SchemaRegistryError,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import Deserializer, MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import Span

TIMEOUT_S = 120
BOOTSTRAP, URL, USER_INFO, API_KEY = sys.argv[1:]
USER, PASSWORD = USER_INFO.split(":")
KAFKA = {
    "bootstrap.servers": BOOTSTRAP,
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": USER,
    "sasl.password": PASSWORD,
}
PATIENT = {"url": URL, "timeout": TIMEOUT_S, "max.retries": 10}

Field = descriptor_pb2.FieldDescriptorProto
producer = Producer(KAFKA)
writers = SchemaRegistryClient(PATIENT | {"basic.auth.user.info": USER_INFO})
# It shares no cache with the other, so it has to fetch every schema.
readers = SchemaRegistryClient(
    PATIENT
    | {
        "bearer.auth.credentials.source": "STATIC_TOKEN",
        "bearer.auth.token": API_KEY,
        "bearer.auth.logical.cluster": "unused",
        "bearer.auth.identity.pool.id": "unused",
    }
)


def through_the_log(topic: str, writes: list[tuple[Any, Any]], deserializer: Deserializer) -> list[Any]:
    """Sends each value by its serializer, and gives what the deserializer makes of the records."""
    for serializer, value in writes:
        headers: Any = []
        data = serializer(value, SerializationContext(topic, MessageField.VALUE, headers))
        producer.produce(topic, data, partition=0, headers=headers)
    assert producer.flush(TIMEOUT_S) == 0
    with closing(Consumer(KAFKA | {"group.id": "unused", "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        records = consumer.consume(len(writes), TIMEOUT_S)
    return [deserializer(it.value(), SerializationContext(topic, MessageField.VALUE, it.headers())) for it in records]


def refused(code: int, call: Callable[[], Any], advice: str = "") -> None:
    try:
        call()
    except SchemaRegistryError as error:
        assert (error.error_code, error.http_status_code) == (code, code // 100), error
        assert advice in error.error_message, error
    else:
        raise AssertionError(f"no error {code}")


def context(topic: str) -> SerializationContext:
    return SerializationContext(topic, MessageField.VALUE)


def record(name: str, *fields: dict[str, Any]) -> str:
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields}, indent=2)


def avro() -> None:
    address = record("Address", {"name": "city", "type": "string"})
    writers.register_schema("shop/address", Schema(address))
    to_address = [SchemaReference("shop.Address", "shop/address", 1)]
    home, age = {"name": "home", "type": "shop.Address"}, {"name": "age", "type": "int"}
    first = Schema(record("Customer", home), references=to_address)
    second = Schema(record("Customer", home, age | {"default": -1}), references=to_address)
    by_guid = {"schema.id.serializer": header_schema_id_serializer}
    latest = {"auto.register.schemas": False, "use.latest.version": True}
    oslo, lima = {"home": {"city": "Oslo"}}, {"home": {"city": "Lima"}, "age": 40}
    writes = [
        (AvroSerializer(writers, first), oslo),
        (AvroSerializer(writers, second, conf=by_guid), lima),
        (AvroSerializer(writers, first, conf={"auto.register.schemas": False}), oslo),
        (AvroSerializer(writers, conf=latest), lima),
    ]
    assert through_the_log("avro", writes, AvroDeserializer(readers, second)) == [oslo | {"age": -1}, lima] * 2

    # Java's generated classes have their references written out, as this has. It makes no third version.
    whole = record("Customer", home | {"type": json.loads(address)})
    by_reference = writers.lookup_schema("avro-value", first).schema_id
    assert readers.lookup_schema("avro-value", Schema(whole)).schema_id == by_reference
    assert writers.register_schema("avro-value", Schema(whole)) == by_reference

    broken = Schema(record("Customer", home, {"name": "email", "type": "string"}), references=to_address)
    refused(40901, lambda: AvroSerializer(writers, broken)(oslo | {"email": ""}, context("avro")), "email")
    assert not writers.test_compatibility("avro-value", broken, verbose=True)
    assert writers.test_compatibility_all_versions("avro-value", second)
    assert writers.get_versions("avro-value") == [1, 2]
    ids = [readers.get_version("avro-value", number).schema_id for number in (1, 2)]
    assert readers.get_referenced_by("shop/address", 1) == ids
    refused(42206, lambda: writers.delete_subject("shop/address"))
    refused(40403, lambda: AvroDeserializer(readers)(b"\0\0\0\x30\x39\x02", context("avro")), "12345")


def json_schema() -> None:
    money = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
    writers.register_schema("shop/money", Schema(json.dumps(money), "JSON"))

    def order(**properties: dict[str, str]) -> Schema:
        text = json.dumps({"title": "Order", "type": "object", "properties": properties, "additionalProperties": False})
        return Schema(text, "JSON", [SchemaReference("money.json", "shop/money", 1)])

    price = {"$ref": "money.json"}
    values = [{"price": {"cents": 5}}, {"price": {"cents": 7}, "note": "soon"}]
    schemas = [order(price=price), order(price=price, note={"type": "string"})]
    writes = [(JSONSerializer(schema, writers), value) for schema, value in zip(schemas, values, strict=True)]
    assert through_the_log("json", writes, JSONDeserializer(None, schema_registry_client=readers)) == values
    refused(40901, lambda: writers.register_schema("json-value", order(price={"type": "string"})))


def parcel(*fields: tuple[str, Any]) -> type:
    """What protoc would make of a file that imports one of Google's, and whose second message is `Parcel`."""
    file = descriptor_pb2.FileDescriptorProto(name="parcel.proto", package="shop", syntax="proto3")
    file.dependency.append("google/protobuf/timestamp.proto")
    file.message_type.add(name="First")
    message = file.message_type.add(name="Parcel")
    optional = Field.LABEL_OPTIONAL
    message.field.add(name="at", number=1, label=optional, type="TYPE_MESSAGE", type_name=".google.protobuf.Timestamp")
    for number, (name, kind) in enumerate(fields, 2):
        message.field.add(name=name, number=number, label=optional, type=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Parcel"))


def protobuf() -> None:
    to = ("to", Field.TYPE_STRING)
    first, second, broken = parcel(to), parcel(to, ("grams", Field.TYPE_INT32)), parcel(("to", Field.TYPE_DOUBLE))
    writes = [
        (ProtobufSerializer(first, writers), first(to="Oslo", at={"seconds": 9})),
        (ProtobufSerializer(second, writers, {"normalize.schemas": True}), second(to="Lima", grams=3)),
    ]
    read = through_the_log("protobuf", writes, ProtobufDeserializer(second, None, readers))
    assert read == [second(to="Oslo", at={"seconds": 9}), second(to="Lima", grams=3)]
    refused(40901, lambda: ProtobufSerializer(broken, writers)(broken(to=1.5), context("protobuf")))

    # The text that is served is the same schema as the descriptor that was sent.
    stored = readers.get_latest_version("protobuf-value")
    assert "message Parcel" in stored.schema.schema_str
    assert readers.register_schema("parcel-as-text", stored.schema) == stored.schema_id

    # Its file imports two others, which the serializer registers under their paths.
    span = Span(name="a span", attributes=[{"key": "k", "value": {"int_value": 1}}])
    for client in (readers, writers):
        writes = [(ProtobufSerializer(Span, writers), span)]
        assert through_the_log("spans", writes, ProtobufDeserializer(Span, None, client)) == [span]
    imported = [f"opentelemetry/proto/{name}/v1/{name}.proto" for name in ("common", "resource")]
    assert readers.get_subjects("opentelemetry/") == imported


def administration() -> None:
    assert writers.get_schema_types() == ["AVRO", "JSON", "PROTOBUF"]
    assert writers.get_contexts() == ["."]
    assert writers.get_compatibility() == "BACKWARD"
    refused(40408, lambda: writers.get_compatibility("free"))
    assert writers.set_compatibility("free", "none") == {"compatibility": "NONE"}
    assert str(writers.get_config("free").compatibility_level) == "NONE"
    ids = [writers.register_schema("free", Schema(f'"{name}"')) for name in ("string", "int")]
    assert writers.get_subjects_by_schema_id(ids[0]) == ["free"]
    assert [(it.subject, it.version) for it in writers.get_schema_versions(ids[1])] == [("free", 2)]
    assert str(writers.delete_config("free").compatibility_level) == "NONE"

    assert writers.update_mode("free", "READONLY") == writers.get_mode("free") == "READONLY"
    refused(42205, lambda: writers.delete_version("free", 1), "READONLY")
    assert writers.delete_mode("free") == "READONLY"
    assert writers.get_global_mode() == "READWRITE"

    assert writers.delete_version("free", 1) == 1
    assert (writers.get_versions("free"), writers.get_versions("free", deleted_only=True)) == ([2], [1])
    assert readers.get_schema(ids[0]).schema_str == '"string"'
    assert writers.delete_subject("free") == [2]
    assert writers.get_subjects(deleted_only=True) == ["free"]
    assert writers.delete_subject("free", permanent=True) == [1, 2]
    refused(40403, lambda: readers.get_schema(ids[1]))
    refused(42205, lambda: writers.get_latest_with_metadata("avro-value", {"k": "v"}), "metadata")
    refused(40101, SchemaRegistryClient(PATIENT).get_subjects, "sign in")


for scenario in (avro, json_schema, protobuf, administration):
    scenario()
    print(scenario.__name__)
