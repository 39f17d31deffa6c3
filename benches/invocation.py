"""What every benchmark takes from its command line and its environment."""

import argparse
import json
import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ["FATWOOD_BENCH_CACHE"])


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def binary(given: Path | None) -> Path:
    return given.resolve() if given else _build()


def _build() -> Path:
    command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--bin",
        "fatwood",
        "--message-format=json-render-diagnostics",
    ]
    messages = map(json.loads, subprocess.check_output(command, cwd=Path(__file__).parent.parent).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))
