"""Measures what a call to a pipeline adds to a call to its model, and exits with 1 if that misses its target."""

import argparse
from pathlib import Path

from benches.calls import overhead
from benches.cluster.report import Report
from benches.invocation import binary, exit_with, positive

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = 1000
SIZES = {"one": [1], "three": [3], "all": [1, 3]}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run calls", description=__doc__)
    parser.add_argument("nodes", nargs="?", choices=SIZES, default="all")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--model", default=MODEL, metavar="SOURCE", help="a hub id or a folder (default: %(default)s)")
    samples = "calls of each kind (default: %(default)s)"
    parser.add_argument("--samples", type=positive, default=SAMPLES, metavar="N", help=samples)
    options = parser.parse_args()

    model = str(Path(options.model).resolve()) if options.model.startswith((".", "/")) else options.model
    measured, report = binary(options.binary), Report()
    for size in SIZES[options.nodes]:
        overhead.run(measured, model, size, options.samples, report)
    return report.conclude()


if __name__ == "__main__":
    exit_with(main)
