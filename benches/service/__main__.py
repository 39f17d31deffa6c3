"""Measures priority, tenants' shares, pipelines without a model and schemas, and exits with 1 if it misses a target."""

import argparse
from pathlib import Path

from benches.cluster.report import Report
from benches.invocation import binary, exit_with, positive
from benches.service import schemas, shaping, tenants, urgency
from benches.service.node import Plan

PARTS = {
    "priority": urgency.run,
    "tenants": tenants.run,
    "shaping": shaping.latency,
    "throughput": shaping.throughput,
    "schemas": schemas.run,
}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run service", description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*PARTS, "all"], default="all")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--model", default=MODEL, metavar="SOURCE", help="a hub id or a folder (default: %(default)s)")
    samples = f"urgent records ({urgency.SAMPLES}), quiet ones ({tenants.QUIET}), timed ones ({shaping.SAMPLES})"
    parser.add_argument("--samples", type=positive, metavar="N", help=samples)
    records = (
        f"the backlog for priority ({urgency.BACKLOG}), throughput ({shaping.RECORDS}), schemas ({schemas.RECORDS})"
    )
    parser.add_argument("--records", type=positive, metavar="N", help=records)
    options = parser.parse_args()

    model = str(Path(options.model).resolve()) if options.model.startswith((".", "/")) else options.model
    plan, report = Plan(binary(options.binary), model, options.samples, options.records), Report()
    for name, run in PARTS.items():
        if options.part in (name, "all"):
            run(plan, report)
    return report.conclude()


if __name__ == "__main__":
    exit_with(main)
