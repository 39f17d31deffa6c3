"""Checks Fatwood on this machine's GPU, and measures it beside PyTorch. docs/benchmarks.md describes the method."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from benches.gpu import checks, classification, generation
from benches.gpu.setup import FULL, SMALL, Failure, Setup

STAGES: dict[str, Callable[[Setup], None]] = {
    "selftest": checks.selftest,
    "sanitizer": checks.sanitizer,
    "generation": generation.run,
    "classification": classification.run,
}
# Leaves time to clean up within ten minutes.
TIME_LIMIT_S = 570


class OutOfTime(BaseException):
    """Ends the whole run, where an `Exception` ends only its stage."""


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if unknown := [name for name in options.stages if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; the stages are {', '.join(STAGES)}")
    if not options.binary.is_file():
        parser.error(f"there is no {options.binary}; run benches/gpu/pack, or name a binary with --binary")
    if not options.folder.is_dir():
        parser.error(f"there is no folder {options.folder}")
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --rehearse runs on the CPU")

    _offer_cuda_libraries()
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(TIME_LIMIT_S)
    with tempfile.TemporaryDirectory(dir=options.folder, prefix="gpu-bench-") as folder:
        setup = Setup(
            binary=options.binary.resolve(),
            folder=Path(folder).resolve(),
            device=options.device or ("cpu" if options.rehearse else "cuda:0"),
            peer_device="cpu" if options.rehearse else options.device or "cuda:0",
            sizes=SMALL if options.rehearse else FULL,
        )
        if options.rehearse:
            print("This is a rehearsal with small models. Its figures mean nothing.")
        return _run([name for name in STAGES if name in (options.stages or STAGES)], setup)


def _run(stages: list[str], setup: Setup) -> int:
    started, failed = time.monotonic(), []
    for name in stages:
        print(f"\n== {name} (at {time.monotonic() - started:.0f} s)")
        try:
            STAGES[name](setup)
        except (Failure, subprocess.CalledProcessError) as error:
            print(f"FAILED: {error}")
            failed.append(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        if "selftest" in failed:
            print("The rest is left out, since figures mean nothing until the selftest passes.")
            break
    print(f"\nIt took {time.monotonic() - started:.0f} s." + (f" Failed: {', '.join(failed)}." if failed else ""))
    return int(bool(failed))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benches/gpu/run", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)} (default: all)")
    parser.add_argument("--rehearse", action="store_true", help="use small models, and the CPU")
    parser.add_argument("--device", help="the one GPU to use (default: cuda:0); in a rehearsal, only Fatwood uses it")
    parser.add_argument(
        "--binary",
        type=Path,
        default=Path(__file__).parents[2] / "fatwood",
        metavar="PATH",
        help="the binary to run (default: the one that was packed with this script)",
    )
    parser.add_argument(
        "--folder", type=Path, default=Path(), metavar="DIR", help="where to keep 17 GB for the while (default: here)"
    )
    return parser


def _offer_cuda_libraries() -> None:
    """The libraries that Fatwood needs come with PyTorch or the toolkit, but are seldom on the loader's path."""
    folders = [str(Path(torch.__file__).parents[1] / "nvidia/cu13/lib"), "/usr/local/cuda/lib64"]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def _out_of_time(*_: object) -> None:
    raise OutOfTime


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OutOfTime:
        sys.exit(f"Stopped after {TIME_LIMIT_S} s. Name the remaining stages to run them alone.")
    except KeyboardInterrupt:
        sys.exit(130)
