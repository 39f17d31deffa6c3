"""Writes and reads topics with confluent-kafka's Avro, Protobuf and JSON Schema serializers, as they are.

    with_serializers.py BOOTSTRAP REGISTRY_URL

Each line of standard input is a JSON command, and is answered with a line. KIND is avro, protobuf or json.

    ["write", KIND, VERSION, TOPIC, PARTITION, VALUE, WAY]   WAY is "prefix", "header", or "keyed" for an Avro key
    ["read", KIND, TOPIC, COUNT]                             gives the `text` of each record in partition 0, sorted

Version 1 has `text` and an `author` of a referenced type. Version 2 adds `lang`.
"""

import json
import sys
from datetime import datetime
from decimal import Decimal
from functools import cache

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format, timestamp_pb2

PATIENCE_S = 170

AUTHOR_PROTO = """name: "shop/author.proto" package: "shop" syntax: "proto3"
message_type { name: "Author" field { name: "name" number: 1 type: TYPE_STRING } }"""
# The message that is written has the indexes [1, 1], after a map's entry.
REVIEW_PROTO = """name: "shop/review.proto" package: "shop" syntax: "proto3"
dependency: ["shop/author.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Unused" }
message_type {
  name: "Site"
  field { name: "tags" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Site.TagsEntry" }
  nested_type {
    name: "TagsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING }
  }
  nested_type {
    name: "Review"
    field { name: "text" number: 1 type: TYPE_STRING }
    field { name: "author" number: 2 type: TYPE_MESSAGE type_name: ".shop.Author" }
    field { name: "written_at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    %s
  }
}"""

bootstrap, url = sys.argv[1:]
registry = SchemaRegistryClient({"url": url, "max.retries": 20})
config = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 2}
producer = Producer(config | {"enable.idempotence": True, "linger.ms": 0})


def refer(name: str, kind: str, schema: dict) -> SchemaReference:
    subject = f"author-{kind}"
    registry.register_schema(subject, Schema(json.dumps(schema), kind))
    return SchemaReference(name, subject, 1)


def avro_schema(version: int) -> Schema:
    author = {"type": "record", "name": "shop.Author", "fields": [{"name": "name", "type": "string"}]}
    price = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    fields = [
        {"name": "text", "type": "string"},
        {"name": "author", "type": "shop.Author"},
        {"name": "written_at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}], "default": None},
        {"name": "price", "type": ["null", price], "default": None},
    ] + [{"name": "lang", "type": "string", "default": "en"}] * (version - 1)
    review = {"type": "record", "name": "Review", "namespace": "shop", "fields": fields}
    return Schema(json.dumps(review), "AVRO", [refer("shop.Author", "AVRO", author)])


def json_schema(version: int) -> Schema:
    author = {"type": "object", "properties": {"name": {"type": "string"}}}
    properties = {"text": {"type": "string"}, "author": {"$ref": "author.json"}, "written_at": {"type": "string"}}
    if version > 1:
        properties["lang"] = {"type": "string", "default": "en"}
    review = {"title": "Review", "type": "object", "properties": properties, "additionalProperties": False}
    return Schema(json.dumps(review), "JSON", [refer("author.json", "JSON", author)])


@cache
def protobuf_class(version: int) -> type:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in [AUTHOR_PROTO, REVIEW_PROTO % ('field { name: "lang" number: 4 type: TYPE_STRING }' * (version - 1))]:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Site.Review"))


def serialize(kind: str, version: int, value: dict, way: str, context: SerializationContext) -> bytes | None:
    settings = {"schema.id.serializer": header_schema_id_serializer} if way == "header" else {}
    if kind == "json":
        return JSONSerializer(json_schema(version), registry, conf=settings)(value, context)
    if kind == "protobuf":
        message = json_format.ParseDict(value, protobuf_class(version)())
        return ProtobufSerializer(protobuf_class(version), registry, settings)(message, context)
    parsers = {"written_at": datetime.fromisoformat, "price": Decimal}
    value = value | {name: parse(value[name]) for name, parse in parsers.items() if name in value}
    return AvroSerializer(registry, avro_schema(version), conf=settings)(value, context)


def write(kind: str, version: int, topic: str, partition: int, value: dict, way: str) -> None:
    headers, reports, key = [], [], None
    data = serialize(kind, version, value, way, SerializationContext(topic, MessageField.VALUE, headers))
    if way == "keyed":
        schema = {"type": "record", "name": "Key", "fields": [{"name": "shop", "type": "long"}]}
        key = AvroSerializer(registry, json.dumps(schema))({"shop": 12}, SerializationContext(topic, MessageField.KEY))
    producer.produce(topic, data, key, partition, lambda error, _: reports.append(error), headers=headers)
    producer.flush(PATIENCE_S)
    assert reports == [None], reports


def read(kind: str, topic: str, count: int) -> list[str]:
    deserializer = {
        "avro": lambda: AvroDeserializer(registry),
        "json": lambda: JSONDeserializer(None, schema_registry_client=registry),
        "protobuf": lambda: ProtobufDeserializer(protobuf_class(2), schema_registry_client=registry),
    }[kind]()
    consumer = Consumer(config | {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    texts = []
    while len(texts) < count:
        record = consumer.poll(PATIENCE_S)
        assert record is not None, texts
        if record.error() is None:
            value = deserializer(record.value(), SerializationContext(topic, MessageField.VALUE, record.headers()))
            texts.append(value.text if kind == "protobuf" else value["text"])
    consumer.close()
    return sorted(texts)


for line in sys.stdin:
    command, *arguments = json.loads(line)
    print(json.dumps({"write": write, "read": read}[command](*arguments)), flush=True)
