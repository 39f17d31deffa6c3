"""What every benchmark takes from its command line and its environment, and how it ends."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

CACHE = Path(os.environ["FATWOOD_BENCH_CACHE"])


def exit_with(main: Callable[[], int | None]) -> NoReturn:
    """Ctrl-C ends it as it does a shell's command, with no traceback."""
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)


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
