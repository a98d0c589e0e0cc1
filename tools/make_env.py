"""Install a conda environment file into a folder, on a machine that has no conda.

Usage: ``python tools/make_env.py environment.yml .venv``. Needs py-rattler and PyYAML.
"""

import asyncio
import os
import sys
from pathlib import Path

import yaml
from rattler import MatchSpec, VirtualPackage, install, solve


async def make_env(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text(encoding="utf-8"))
    records = await solve(
        [channel for channel in environment["channels"] if channel != "nodefaults"],
        [MatchSpec(spec) for spec in environment["dependencies"]],
        virtual_packages=VirtualPackage.detect(),
    )
    print(f"Installing {len(records)} conda packages in {prefix}", flush=True)
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(make_env(Path(sys.argv[1]), Path(sys.argv[2]).resolve()))
    sys.stdout.flush()
    os._exit(0)  # py-rattler's threads can crash an orderly exit, after the work is done
