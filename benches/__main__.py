"""Sets up the peers, runs them beside Fatwood and prints the ratios. docs/benchmarks.md describes the method."""

import argparse
from pathlib import Path

import psutil

from benches import backlog, generation, sentiment, texts
from benches.invocation import binary, exit_with, positive
from benches.node import Fatwood

BENCHMARKS = ["generation", "sentiment", "backlog"]


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        inputs = _inputs(options.input)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    fatwood = Fatwood(binary(options.binary), options.threads)
    print(f"{fatwood.threads} threads on each side; the median of {options.rounds} rounds.")
    if options.benchmark in ("generation", "all"):
        generation.run(fatwood, inputs["generation"][: options.records or generation.QUESTIONS], options.rounds)
    if options.benchmark in ("sentiment", "all"):
        sentiment.run(fatwood, inputs["sentiment"][: options.records or sentiment.SENTENCES], options.rounds)
    if options.benchmark in ("backlog", "all"):
        backlog.run(fatwood, inputs["backlog"], options.records or backlog.RECORDS)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description=__doc__,
        epilog="See also `benches/run NAME --help`, for cluster, learning, service and startup.",
    )
    parser.add_argument("benchmark", nargs="?", choices=[*BENCHMARKS, "all"], default="all")
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[BENCHMARK=]FILE",
        help='JSON Lines with a "text" field, for one benchmark or all; may be repeated (default: built-in text)',
    )
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="runs of each side (default: 3)")
    parser.add_argument("--records", type=positive, metavar="N", help="use this many records in each benchmark")
    parser.add_argument(
        "--threads",
        type=positive,
        default=psutil.cpu_count(),
        metavar="N",
        help="inference threads on each side (default: %(default)s)",
    )
    return parser


def _inputs(arguments: list[str]) -> dict[str, list[str]]:
    reviews = texts.built_in_reviews()
    inputs = {"generation": texts.built_in_questions(), "sentiment": reviews, "backlog": reviews}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if name in BENCHMARKS:
            inputs[name] = texts.read(Path(path))
        else:
            inputs = dict.fromkeys(BENCHMARKS, texts.read(Path(argument)))
    return inputs


if __name__ == "__main__":
    exit_with(main)
