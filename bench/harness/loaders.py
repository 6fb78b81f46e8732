"""Loads into the folder `out` of an empty project, by skipprd or by a peer, each with its check."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.harness.bench import Bench
from bench.harness.checks import with_output_size
from bench.harness.processes import Run, timed_peer
from bench.harness.project import PARQUET, Connector, Project
from bench.harness.turns import Loader

# It gets the project's folder, and raises `Failure` if the wrong rows have landed there.
Check = Callable[[Path], None]


def skipprd(
    bench: Bench, check: Check, source: Connector, sink: Connector = PARQUET, **settings: Any
) -> Loader:
    def load() -> Run:
        project = Project(bench, source, sink, **settings)
        (project.folder / "out").mkdir()
        run = project.sync()
        check(project.folder)
        return with_output_size(run, project.folder)

    return load


def peer(
    bench: Bench, check: Check, function: str, *arguments: object, env: dict[str, str] | None = None
) -> Loader:
    def load() -> Run:
        folder = bench.empty_folder("project")
        (folder / "out").mkdir()
        run = timed_peer(function, folder, *arguments, env=env)
        check(folder)
        return with_output_size(run, folder)

    return load
