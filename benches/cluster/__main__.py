"""Measures a cluster of real processes on this machine, and exits with 1 if it misses a target."""

import argparse
from pathlib import Path

from benches.cluster import failover, growth, idle, restart, saturation, throughput, transactions
from benches.cluster.plan import Plan
from benches.cluster.report import Report
from benches.invocation import binary, exit_with, positive

PARTS = {
    "failover": failover.run,
    "restart": restart.run,
    "idle": idle.run,
    "saturation": saturation.run,
    "throughput": throughput.run,
    "transactions": transactions.run,
    "growth": growth.run,
}
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def main() -> int:
    options = _parser().parse_args()
    plan = Plan(
        binary=binary(options.binary),
        model=str(Path(options.model).resolve()) if options.model.startswith((".", "/")) else options.model,
        producer={"enable.idempotence": "true", **dict(options.producer)},
        consumer=dict(options.consumer),
        rounds=options.rounds,
        seconds=options.seconds,
        partitions=options.partitions,
        megabytes=options.megabytes,
    )
    print(plan.describe())
    report = Report()
    for name, run in PARTS.items():
        if options.part in (name, "all"):
            run(plan, report)
    return report.conclude()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benches/run cluster", description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*PARTS, "all"], default="all")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--model", default=MODEL, metavar="SOURCE", help="a hub id or a folder (default: %(default)s)")
    for flag, meaning in [
        ("--rounds", f"kills ({failover.ROUNDS}), rolling restarts ({restart.ROUNDS}), runs ({throughput.ROUNDS})"),
        ("--seconds", f"of idle ({idle.SECONDS}), saturation ({saturation.SECONDS}), latency ({throughput.SECONDS})"),
        ("--partitions", f"idle partitions ({idle.PARTITIONS})"),
        ("--megabytes", f"data for throughput ({throughput.MEGABYTES}) and growth ({growth.MEGABYTES})"),
    ]:
        parser.add_argument(flag, type=positive, metavar="N", help=meaning)
    for client in ["producer", "consumer"]:
        meaning = f"a librdkafka setting for the {client}; may be repeated"
        parser.add_argument(
            f"--{client}", type=_setting, action="append", default=[], metavar="KEY=VALUE", help=meaning
        )
    return parser


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


if __name__ == "__main__":
    exit_with(main)
