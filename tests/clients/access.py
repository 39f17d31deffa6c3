"""access.py CLIENT BOOTSTRAP ADMIN_PASSWORD

The admin makes a user and its ACLs through the client's admin API. With each SASL mechanism, that user then produces,
consumes in a group, and is refused another's topic and a wrong password. The topics `ann.orders` and `payroll` exist.
"""

import io
import logging
import sys
import time
from contextlib import closing, suppress
from typing import NamedTuple

import confluent_kafka
import kafka
from confluent_kafka import admin as confluent_admin

TIMEOUT_S = 120
REFUSAL = "the credentials are not valid"
PASSWORD = "ann's sécret, with = and ,"


class Login(NamedTuple):
    bootstrap: str
    mechanism: str
    user: str
    password: str


class ConfluentKafka:
    def __init__(self, login: Login) -> None:
        self.settings = {
            "bootstrap.servers": login.bootstrap,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": login.mechanism,
            "sasl.username": login.user,
            "sasl.password": login.password,
        }

    def add_ann(self) -> None:
        api, admin = confluent_admin, confluent_admin.AdminClient(self.settings)
        mechanisms = [api.ScramMechanism.SCRAM_SHA_256, api.ScramMechanism.SCRAM_SHA_512]
        for mechanism in mechanisms:
            upsertion = api.UserScramCredentialUpsertion(
                "ann", api.ScramCredentialInfo(mechanism, 8192), PASSWORD.encode()
            )
            admin.alter_user_scram_credentials([upsertion])["ann"].result()
        described = admin.describe_user_scram_credentials(["ann"])["ann"].result().scram_credential_infos
        assert [(each.mechanism, each.iterations) for each in described] == [(each, 8192) for each in mechanisms]

        rule = [
            "ann.",
            api.ResourcePatternType.PREFIXED,
            "User:ann",
            "*",
            api.AclOperation.ALL,
            api.AclPermissionType.ALLOW,
        ]
        acls = [api.AclBinding(kind, *rule) for kind in [api.ResourceType.TOPIC, api.ResourceType.GROUP]]
        for created in admin.create_acls(acls).values():
            created.result()
        assert admin.describe_acls(api.AclBindingFilter(api.ResourceType.ANY, *rule)).result() == acls

    def produce(self, topic: str, value: bytes) -> bool:
        errors = []
        producer = confluent_kafka.Producer({**self.settings, "enable.idempotence": True})
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error and error.code()))
        producer.flush(TIMEOUT_S)
        assert errors in ([None], [confluent_kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED]), errors
        return errors == [None]

    def consume_one(self, topic: str, group: str) -> bytes:
        settings = {**self.settings, "group.id": group, "auto.offset.reset": "earliest"}
        with closing(confluent_kafka.Consumer(settings)) as consumer:
            consumer.subscribe([topic])
            record = consumer.poll(TIMEOUT_S)
            assert not record.error(), record.error()
            consumer.commit(record, asynchronous=False)
            return record.value()

    def complaint(self) -> str:
        errors = []
        producer = confluent_kafka.Producer({**self.settings, "error_cb": errors.append, "log_level": 0})
        deadline = time.monotonic() + TIMEOUT_S
        while REFUSAL not in str(errors) and time.monotonic() < deadline:
            producer.poll(0.1)
        return str(errors)


class KafkaPython:
    def __init__(self, login: Login) -> None:
        self.settings = {
            "bootstrap_servers": login.bootstrap,
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": login.mechanism,
            "sasl_plain_username": login.user,
            "sasl_plain_password": login.password,
        }

    def add_ann(self) -> None:
        api = kafka.admin
        with closing(kafka.KafkaAdminClient(**self.settings)) as admin:
            upsertions = [api.UserScramCredentialUpsertion("ann", mechanism, PASSWORD) for mechanism in [1, 2]]
            assert admin.alter_user_scram_credentials(upsertions) == {"ann": None}
            assert len(admin.describe_user_scram_credentials()["ann"]["credential_infos"]) == 2

            rule = ["User:ann", "*", api.ACLOperation.ALL, api.ACLPermissionType.ALLOW]
            kinds = [api.ResourceType.TOPIC, api.ResourceType.GROUP, api.ResourceType.TRANSACTIONAL_ID]
            patterns = [api.ResourcePattern(kind, "ann.", api.ACLResourcePatternType.PREFIXED) for kind in kinds]
            acls = [api.ACL(*rule, pattern) for pattern in patterns]
            assert admin.create_acls(acls) == {"succeeded": acls, "failed": []}
            assert admin.delete_acls([api.ACLFilter(*rule, patterns[2])])[0][1] == acls[2:]
            matching = api.ResourcePatternFilter(api.ResourceType.ANY, "ann.orders", api.ACLResourcePatternType.MATCH)
            assert admin.describe_acls(api.ACLFilter(*rule, matching))[0] == acls[:2]

    def produce(self, topic: str, value: bytes) -> bool:
        with closing(kafka.KafkaProducer(**self.settings, enable_idempotence=True)) as producer:
            try:
                producer.send(topic, value).get(TIMEOUT_S)
            except kafka.errors.TopicAuthorizationFailedError:
                return False
        return True

    def consume_one(self, topic: str, group: str) -> bytes:
        settings = {**self.settings, "group_id": group, "auto_offset_reset": "earliest"}
        with closing(kafka.KafkaConsumer(topic, **settings, consumer_timeout_ms=TIMEOUT_S * 1000)) as consumer:
            record = next(consumer)
            consumer.commit()
            return record.value

    def complaint(self) -> str:
        """This client only logs a refusal, and tries again until its time is up."""
        log = io.StringIO()
        logging.getLogger("kafka").addHandler(logging.StreamHandler(log))
        deadline = time.monotonic() + TIMEOUT_S
        while REFUSAL not in log.getvalue() and time.monotonic() < deadline:
            with suppress(kafka.errors.KafkaError):
                kafka.KafkaAdminClient(**self.settings, bootstrap_timeout_ms=500).close()
        return log.getvalue()


def main() -> None:
    name, bootstrap, admin_password = sys.argv[1:]
    client = {"confluent_kafka": ConfluentKafka, "kafka_python": KafkaPython}[name]
    client(Login(bootstrap, "SCRAM-SHA-512", "admin", admin_password)).add_ann()
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]:
        ann = client(Login(bootstrap, mechanism, "ann", PASSWORD))
        assert ann.produce("ann.orders", mechanism.encode())
        assert ann.consume_one("ann.orders", "ann.readers") == mechanism.encode()
        complaint = client(Login(bootstrap, mechanism, "ann", "wrong")).complaint()
        assert REFUSAL in complaint, complaint
    assert not ann.produce("payroll", b"a raise")


if __name__ == "__main__":
    main()
