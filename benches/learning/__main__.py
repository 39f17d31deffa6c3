"""Measures tuning, adapters, what feedback teaches and how soon a rollback comes, and exits with 1 at a miss."""

import argparse
import os
from pathlib import Path

from benches.cluster.report import Report
from benches.invocation import binary, exit_with, positive
from benches.learning import adapters, intents, rollback, speed
from benches.service.node import Plan

PARTS = ["tuning", "adapters", "intents", "rollback"]
TUNING_ROUNDS = 3


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run learning", description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*PARTS, "all"], default="all")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--tuner", type=Path, metavar="PATH", help="likewise for the engine's example `tune`")
    parser.add_argument(
        "--input", type=Path, metavar="FILE", help="questions for intents: JSON lines of text and label"
    )
    parser.add_argument("--rounds", type=positive, metavar="N", help="how often each figure is measured")
    options = parser.parse_args()

    parts, report = PARTS if options.part == "all" else [options.part], Report()
    if "tuning" in parts:
        ratio = min(speed.run(len(os.sched_getaffinity(0)), options.rounds or TUNING_ROUNDS, options.tuner))
        report.begin("tuning", "the lower of the two")
        report.judge("tokens/s against PEFT", f"{ratio:.2f} times", "at least 1", ratio >= 1)
    if parts != ["tuning"]:
        plan = Plan(binary(options.binary), speed.MODEL, options.rounds, None)
        if "adapters" in parts:
            adapters.run(plan, report)
        if "intents" in parts:
            intents.run(plan, report, options.input)
        if "rollback" in parts:
            rollback.run(plan, report)
    return report.conclude()


if __name__ == "__main__":
    exit_with(main)
