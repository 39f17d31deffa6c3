"""`tls.py BOOTSTRAP ADMIN_PASSWORD`, beside the certificates: each client writes `orders`, and prints it."""

import sys
from itertools import islice

import confluent_kafka
import kafka

RECORDS = 5
# Many TLS records, and more than a socket's buffer.
LARGE = b"large" + b" " * 900_000

bootstrap, password = sys.argv[1:]
by_password = {
    "bootstrap.servers": bootstrap,
    "security.protocol": "SASL_SSL",
    "ssl.ca.location": "ca.pem",
    "sasl.mechanism": "SCRAM-SHA-256",
    "sasl.username": "admin",
    "sasl.password": password,
}
by_certificate = {
    "bootstrap_servers": bootstrap,
    "security_protocol": "SSL",
    "ssl_cafile": "ca.pem",
    "ssl_certfile": "ann.pem",
    "ssl_keyfile": "ann.key",
}

first = confluent_kafka.Producer({**by_password, "enable.idempotence": True})
first.produce("orders", b"confluent-kafka")
assert first.flush(120) == 0
second = kafka.KafkaProducer(**by_certificate)
for value in [b"kafka-python", LARGE]:
    second.send("orders", value).get(120)
second.close()

reader = confluent_kafka.Consumer({**by_password, "group.id": "unused", "enable.auto.commit": False})
reader.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
print(*(message.value().decode().strip() for message in reader.consume(RECORDS, 120)))
reader.close()

other = kafka.KafkaConsumer("orders", auto_offset_reset="earliest", **by_certificate)
print(*(message.value.decode().strip() for message in islice(other, RECORDS)))
other.close()
