"""install.py PREFIX CACHE: installs llama.cpp, and the libraries that it needs, from conda-forge."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PACKAGE = "llama.cpp ==9222 cpu_*"


async def install(prefix: Path, cache: Path) -> None:
    gateway, system = rattler.Gateway(cache / "index"), rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], [PACKAGE], gateway, virtual_packages=system)
    await rattler.install(packages, prefix, cache / "packages", execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*map(Path, sys.argv[1:])))
    # The library's threads can crash an interpreter that shuts down under them.
    os._exit(0)
