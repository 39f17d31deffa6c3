"""A quiet tenant's share of a model, beside one that sends a hundred times more."""

from benches.cluster.report import Report
from benches.service.node import Plan, running
from benches.texts import built_in_questions, repeated

QUIET = 150
RATIO = 100
SHARE_MIN = 0.45

MANIFEST = """
[pipelines.shared]
input = "in"
output = "out"
model = "chat"
format = "text"
max_tokens = 1
tenant = "headers.tenant"
"""


def run(plan: Plan, report: Report) -> None:
    quiet = max(20, plan.samples or QUIET)
    report.begin("Tenants", f"a backlog of {quiet} records of one tenant, spread among {RATIO * quiet} of another")
    with running(plan, plan.model_section() + MANIFEST) as node:
        node.follow("out", "shared.dlq")
        node.command("pipeline", "pause", "shared")
        for number, text in enumerate(repeated(built_in_questions(), quiet * (RATIO + 1))):
            tenant = b"noisy" if number % (RATIO + 1) else b"quiet"
            node.producer.produce("in", f"{number:05}: {text}".encode(), headers=[("tenant", tenant)])
        node.producer.flush()
        node.command("pipeline", "resume", "shared")
        places: list[int] = []
        results = 0
        while len(places) < quiet:
            results += 1
            if ("tenant", b"quiet") in (node.receive().headers() or []):
                places.append(results)

    report.figure("Results until the quiet tenant had all its own", f"{results} of {quiet * (RATIO + 1)}")
    # Its first few were let in while there was room for everyone.
    contended = places[quiet // 4 :]
    share = (len(contended) - 1) / (contended[-1] - contended[0])
    report.judge("Its share while both waited", f"{share:.0%}", f"at least {SHARE_MIN:.0%}", share >= SHARE_MIN)
