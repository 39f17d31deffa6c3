"""Passwords, keys and certificates over TLS, with ACLs and quotas. Commands run as the admin."""

import base64
import os
import socket
import ssl

import tritonclient.grpc as triton
from node import ADDRESS, ENDLESS, Stream, eventually, fatwood, flag, refused, strings, texts
from tritonclient.grpc.auth import BasicAuth

a = [texts("a")]


def connect(user: str | None = None) -> triton.InferenceServerClient:
    own = {"private_key": f"{user}.key", "certificate_chain": f"{user}.pem"} if user else {}
    return triton.InferenceServerClient(ADDRESS, ssl=True, root_certificates="ca.pem", **own)


def negotiated(address: str) -> str | None:
    context = ssl.create_default_context(cafile="ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2", "http/1.1"])
    host, port = address.removeprefix("https://").split(":")
    with context.wrap_socket(socket.create_connection((host, int(port))), server_hostname=host) as connection:
        return connection.selected_alpn_protocol()


assert [negotiated(it) for it in (ADDRESS, os.environ["FATWOOD_URL"], os.environ["KAFKA"])] == ["h2", None, None]
with refused("UNAVAILABLE"):
    triton.InferenceServerClient(ADDRESS).is_server_live()

nobody = connect()
assert nobody.is_server_live()
eventually("the node to be ready", nobody.is_server_ready)
for ask in [
    nobody.get_server_metadata,
    nobody.get_model_repository_index,
    lambda: nobody.is_model_ready("chat"),
    lambda: nobody.get_model_metadata("chat"),
    lambda: nobody.get_model_config("chat"),
    # Not its size: the message is not read.
    lambda: nobody.infer("chat", [texts("a" * (9 << 20))]),
]:
    with refused("UNAUTHENTICATED", "`authorization`"):
        ask()
assert Stream(nobody).error().status() == "StatusCode.UNAUTHENTICATED"
with refused("UNAUTHENTICATED", "not valid"):
    nobody.infer("chat", a, headers={"authorization": "Basic " + base64.b64encode(b"admin:wrong").decode()})
with refused("UNAUTHENTICATED", '"stranger", who is not a user'):
    connect("stranger").infer("chat", a)

admin = connect()
admin.register_plugin(BasicAuth("admin", os.environ["FATWOOD_PASSWORD"]))
eventually("the models", lambda: all(map(admin.is_model_ready, ["sorter", "triage", "rambler"])))
label = strings(admin.infer("sorter", a), "label")

fatwood("user", "add", "ann", "--no-password")
ann = connect("ann")
for name in ["sorter", "triage", "absent"]:
    with refused("PERMISSION_DENIED"):
        ann.infer(name, a)
    with refused("PERMISSION_DENIED"):
        ann.get_model_metadata(name)
fatwood("acl", "grant", "ann", "write", "--topic", "fatwood.model.rambler", "--topic", "reviews")
with refused("PERMISSION_DENIED"):
    ann.infer("triage", a)
fatwood("acl", "grant", "ann", "read", "--topic", "verdicts", "--topic", "triage.dlq")
assert [model.name for model in ann.get_model_repository_index().models] == ["triage", "rambler"]
assert strings(ann.infer("triage", a), "label") == label

key = {"authorization": "Bearer " + fatwood("user", "key", "add", "ann").strip()}
assert strings(nobody.infer("triage", a, headers=key), "label") == label

stream = Stream(ann)
stream.ask("rambler", [*a, flag("stream")], parameters=ENDLESS)
stream.next()
fatwood("acl", "revoke", "ann", "write", "--topic", "fatwood.model.rambler")
assert stream.error().message().startswith("PERMISSION_DENIED: ")

# The first runs into a debt of minutes.
fatwood("user", "quota", "ann", "--produce", "1KiB")
ann.infer("triage", [texts("a" + " " * 300_000)])
with refused("RESOURCE_EXHAUSTED", "quota"):
    ann.infer("triage", a)
assert strings(admin.infer("triage", a), "label") == label

fatwood("user", "remove", "ann")
stream.ask("triage", a)
assert stream.error().status() == "StatusCode.UNAUTHENTICATED"
with refused("UNAUTHENTICATED"):
    nobody.infer("triage", a, headers=key)
