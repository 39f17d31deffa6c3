"""Whether the kernels are right: the selftest, by itself and under NVIDIA's compute-sanitizer."""

import json
import os
import shutil
import signal
import subprocess

from benches.gpu.setup import Failure, Setup

OUR_KERNELS = "regex=^(embed|add_and_norm|activate|pool|rotat|sample|(decode|prefill|encoder)_attention)"
# The last two tools look within a kernel, so their minute is better spent on ours than on cuBLASLt's.
TOOLS = {"memcheck": [], "racecheck": ["--kernel-name", OUR_KERNELS], "synccheck": ["--kernel-name", OUR_KERNELS]}
TOOL_TIME_LIMIT_S = 60


def selftest(setup: Setup) -> None:
    run = subprocess.run(_selftest_command(setup), stdout=subprocess.PIPE, check=False)
    for check in map(json.loads, run.stdout.splitlines()):
        if not check["passed"]:
            outcome = check["fault"] or f"an error of {check['error'] or 'infinity'}"
            print(f"FAILED in {check['precision']}: {check['check']}: {outcome}")
    run.check_returncode()


def sanitizer(setup: Setup) -> None:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if program is None or setup.device == "cpu":
        print("Left out: " + ("there is no compute-sanitizer on the PATH." if program is None else "it needs a GPU."))
        return
    failed = []
    for tool, flags in TOOLS.items():
        code, output = _run_briefly([program, "--tool", tool, "--error-exitcode", "1", *flags], setup)
        findings = [line for line in output if line.startswith("=========")]
        if any("Device not supported" in line for line in findings):
            print("Left out: compute-sanitizer does not support this device.")
            return
        checks = sum(line.startswith("{") for line in output)
        verdict = {0: "clean", None: f"UNFINISHED after {TOOL_TIME_LIMIT_S} s"}.get(code, "FAILED")
        print(f"{tool}: {verdict}, over {checks} checks")
        if code != 0:
            print("\n".join(dict.fromkeys(findings[:20] + output[-3:])))
            failed.append(tool)
    if failed:
        raise Failure(f"{' and '.join(failed)} did not finish clean")


def _selftest_command(setup: Setup) -> list[str]:
    return [str(setup.binary), "selftest", "--json", "--device", setup.device]


def _run_briefly(wrapper: list[str], setup: Setup) -> tuple[int | None, list[str]]:
    """Gives the exit status, or `None` if the time ran out, and the output."""
    command = [*wrapper, *_selftest_command(setup)]
    # The selftest is the sanitizer's child, and must end with it.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=TOOL_TIME_LIMIT_S)
            return process.returncode, output.splitlines()
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            return None, process.communicate()[0].splitlines()
