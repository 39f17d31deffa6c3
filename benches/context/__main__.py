"""Measures tables, retrieval and memory, and exits with 1 if it misses a target."""

import argparse
from collections.abc import Callable
from pathlib import Path

from benches.cluster.report import Report
from benches.context import memory, retrieval, tables
from benches.invocation import binary, exit_with, positive


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run context", description=__doc__)
    option = parser.add_argument
    option("part", nargs="?", choices=["tables", "retrieval", "memory", "all"], default="all")
    option("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    option("--rows", type=positive, default=tables.ROWS, metavar="N", help="of the table (%(default)s)")
    option("--documents", type=positive, default=retrieval.DOCUMENTS, metavar="N", help="of the index (%(default)s)")
    option("--input", type=Path, metavar="FILE", help="the documents, as JSON Lines with a text field")
    option("--model", default=memory.MODEL, metavar="SOURCE", help="that converses: a hub id or a folder (%(default)s)")
    options = parser.parse_args()
    if options.input and not options.input.is_file():
        parser.error(f"{options.input} is not a file")

    model = str(Path(options.model).resolve()) if options.model.startswith((".", "/")) else options.model
    fatwood, report = binary(options.binary), Report()
    parts: dict[str, Callable[[], None]] = {
        "tables": lambda: tables.run(fatwood, report, options.rows),
        "retrieval": lambda: retrieval.run(fatwood, report, options.documents, options.input),
        "memory": lambda: memory.run(fatwood, report, model),
    }
    for name, run in parts.items():
        if options.part in (name, "all"):
            run()
    return report.conclude()


if __name__ == "__main__":
    exit_with(main)
