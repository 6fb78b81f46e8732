"""Runs a command, and measures its time and peak memory."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.harness.tools import ROOT

Command = Sequence[str | Path]
# Of the caller's variables, only these reach a command, so that no other setting changes a figure.
PASSED_ON = ["PATH", "HOME", "TMPDIR", "PGPASSWORD", "SKIPPR_DUCKDB_LIBRARY"]
# No loader looks for a cloud's credentials, or reports its use to its makers.
ALWAYS = {"TZ": "UTC", "AWS_EC2_METADATA_DISABLED": "true", "RUNTIME__DLTHUB_TELEMETRY": "false"}


class Failure(Exception):
    """A command has failed, or has landed the wrong rows."""


@dataclass
class Run:
    seconds: float
    peak_megabytes: float | None = None
    output_megabytes: float | None = None
    printed: str = ""

    def time_only(self) -> "Run":
        """For a client whose memory says nothing, since a server does the work."""
        return Run(self.seconds)


@contextlib.contextmanager
def started(
    command: Command, folder: Path, env: dict[str, str] | None = None, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Kills the command and its children when the block ends, if it still runs."""
    inherited = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    with subprocess.Popen(
        command,
        cwd=folder,
        env=inherited | ALWAYS | (env or {}),
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def timed(command: Command, folder: Path, env: dict[str, str] | None = None, code: int = 0) -> Run:
    stopwatch: Command = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]
    with (
        tempfile.NamedTemporaryFile("r") as report,
        tempfile.TemporaryFile("w+") as printed,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        watched = [*stopwatch, report.name, *command]
        with started(watched, folder, env, stdout=printed, stderr=errors) as process:
            process.wait()
        printed.seek(0)
        errors.seek(0)
        figures = report.read().split()
        if not figures or int(figures[0]) != code:
            words = " ".join(map(str, command))
            raise Failure(f"{words} did not exit with {code}:\n{errors.read()[-2000:]}")
        return Run(float(figures[1]), int(figures[2]) / 1e6, printed=printed.read())


def peer_command(function: str, *arguments: object) -> Command:
    """`function` is one of bench/peers, such as `with_duckdb.convert`."""
    return [sys.executable, ROOT / "bench/peers/run.py", function, *map(str, arguments)]


def timed_peer(
    function: str, folder: Path, *arguments: object, env: dict[str, str] | None = None
) -> Run:
    """The time is that of the function alone, without Python's start and the imports."""
    os.sync()
    run = timed(peer_command(function, *arguments), folder, env)
    return replace(run, seconds=float(run.printed.split()[-1]))
