"""An idempotent producer that outlasts its broker: `steady_producer.py BOOTSTRAP TOPIC [SETTING=VALUE]...`.

Each line of standard input is a record, {serial, key, value}, whose value is a list of bytes or null. It is retried
for as long as it takes, and its acknowledgement is printed as {serial, partition, offset}. A null is answered with a
null, which tells the test that it has read all there is for now.
"""

import json
import os
import sys
from functools import partial
from threading import Thread

from confluent_kafka import KafkaError, KafkaException, Message, Producer

SETTINGS = {
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    # Many small batches in flight, so that a crash finds some written but not yet acknowledged.
    "linger.ms": 0,
    "batch.num.messages": 2,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
    # Refused connections are expected, and not worth a line each.
    "log_level": 2,
}


def say(message: object) -> None:
    # One short write, so that lines from two threads never mix.
    os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


def acknowledge(serial: int, error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    say({"serial": serial, "partition": message.partition(), "offset": message.offset()})


def send_input(producer: Producer, topic: str) -> None:
    for record in map(json.loads, sys.stdin):
        if record is None:
            say(None)
            continue
        value = None if record["value"] is None else bytes(record["value"])
        serial = record["serial"]
        headers = [("serial", str(serial))]
        producer.produce(topic, value, record["key"], headers=headers, on_delivery=partial(acknowledge, serial))


def main() -> None:
    bootstrap, topic, *settings = sys.argv[1:]
    producer = Producer({"bootstrap.servers": bootstrap} | SETTINGS | dict(each.split("=") for each in settings))
    sender = Thread(target=send_input, args=[producer, topic], daemon=True)
    sender.start()
    while sender.is_alive() or len(producer) > 0:
        producer.poll(0.05)


if __name__ == "__main__":
    main()
