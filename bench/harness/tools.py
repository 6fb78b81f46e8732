"""Builds and installs what a job needs, when it first needs it."""

import functools
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ["BENCH_TARGET"]).absolute()


def build(package: str) -> Path:
    """Returns the folder of the release build."""
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", package], cwd=ROOT, check=True)
    return TARGET / "release"


@functools.cache
def use(tool: str) -> None:
    """Runs `use_TOOL` of scripts/tools.sh, and takes over the variables that it sets."""
    script = f"set -euo pipefail; source scripts/tools.sh; use_{tool} >&2; env -0"
    variables = subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True)
    for pair in filter(None, variables.split("\0")):
        name, _, value = pair.partition("=")
        os.environ[name] = value
