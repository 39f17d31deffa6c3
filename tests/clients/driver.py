"""One command line for every real Kafka client, so that each scenario in tests/it/clients/ runs on all of them.

    driver.py CLIENT BOOTSTRAP produce TOPIC CODEC   sends the JSON document {headers, records} on standard input
    driver.py CLIENT BOOTSTRAP stream TOPIC          sends numbered records until standard input ends, and counts them
    driver.py CLIENT BOOTSTRAP consume TOPIC GROUP   prints events until standard input ends, then commits and leaves
    driver.py CLIENT BOOTSTRAP offsets TOPIC GROUP   prints the group's committed offset of each partition
    driver.py CLIENT BOOTSTRAP topics                prints each topic's partition count
    driver.py CLIENT BOOTSTRAP create TOPIC PARTITIONS
    driver.py CLIENT BOOTSTRAP delete TOPIC
    driver.py CLIENT BOOTSTRAP grow TOPIC PARTITIONS
    driver.py CLIENT BOOTSTRAP configure TOPIC       sets the configs in the JSON object on standard input
    driver.py CLIENT BOOTSTRAP configs TOPIC         prints those that are the topic's own
    driver.py CLIENT BOOTSTRAP transact ID           takes the steps below as a producer with this transactional id
    driver.py CLIENT BOOTSTRAP transactions TOPIC    prints each id's state, partitions and first offset in partition 0
    driver.py CLIENT BOOTSTRAP fence ID

A step is a line of JSON. The producer prints "done" once it has its epoch and after each step, or {"failed": REASON}.

    ["begin"], ["commit"], ["abort"]
    ["send", TOPIC, PARTITION, VALUE]        waits until the record is acknowledged; its key is its value
    ["shout", INPUT, GROUP, OUTPUT, COUNT]   joins the group, and sends its next records in upper case, and their offset

ISOLATION_LEVEL sets that of `consume`. With SASL_MECHANISM, SASL_USER, SASL_PASSWORD and CA_FILE, aiokafka and the
clients in other languages sign in over TLS.

Any error that the client reports ends the command with a status other than 0. Each client has the commands that the
tests give it. Those in other languages are programs of their own: with_CLIENT/build makes target/clients/CLIENT.
"""

import importlib
import itertools
import json
import os
import sys
import threading

import events

# Lingering until the flush fills the batches: a batch that compression would not shrink is sent without it.
FILLING_LINGER_MS = 1000
STREAM_PAUSE_S = 0.005


def main() -> None:
    name, bootstrap, *command = sys.argv[1:]
    client = importlib.import_module(f"with_{name}").Client(bootstrap)
    match command:
        case ["produce", topic, codec]:
            document = json.load(sys.stdin)
            headers = [tuple(header) for header in document["headers"]]
            client.produce(topic, codec, FILLING_LINGER_MS, document["records"], headers)
        case ["stream", topic]:
            stop, numbers = end_of_input(), itertools.count()
            ticks = iter(lambda: stop.wait(STREAM_PAUSE_S), True)
            records = ((str(number), f"{number:100}") for _, number in zip(ticks, numbers, strict=False))
            client.produce(topic, "none", 0, records, [])
            events.sent(next(numbers))
        case ["consume", topic, group]:
            client.consume(topic, group, os.getenv("ISOLATION_LEVEL", "read_committed"), end_of_input())
        case ["offsets", topic, group]:
            print(json.dumps(client.offsets(topic, group)))
        case ["topics"]:
            print(json.dumps(client.topics()))
        case ["create", topic, partitions]:
            client.create(topic, int(partitions))
        case ["delete", topic]:
            client.delete(topic)
        case ["grow", topic, partitions]:
            client.grow(topic, int(partitions))
        case ["configure", topic]:
            client.configure(topic, json.load(sys.stdin))
        case ["configs", topic]:
            print(json.dumps(client.configs(topic)))
        case ["transact", transactional_id]:
            take_steps(client.transactor(transactional_id))
        case ["transactions", topic]:
            print(json.dumps(client.transactions(topic)))
        case _:
            sys.exit(__doc__)


def take_steps(transactor: object) -> None:
    print(json.dumps("done"), flush=True)
    for step, *operands in map(json.loads, sys.stdin):
        try:
            getattr(transactor, step)(*operands)
            outcome = "done"
        except Exception as error:
            outcome = {"failed": repr(error)}
        print(json.dumps(outcome), flush=True)


def end_of_input() -> threading.Event:
    ended = threading.Event()

    def watch() -> None:
        sys.stdin.read()
        ended.set()

    threading.Thread(target=watch, daemon=True).start()
    return ended


if __name__ == "__main__":
    main()
