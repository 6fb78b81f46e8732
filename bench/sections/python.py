"""`events` to Parquet through the Python package, whose build takes minutes."""

import shutil
from functools import partial
from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import Failure, Run, timed_peer
from bench.harness.project import Project
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.tools import ROOT, build
from bench.harness.turns import Loader, in_turns
from bench.workloads import Data


def python_package(bench: Bench) -> Path:
    """A folder from which `import skippr` gets the native module that lies beside the binary."""
    built = build("skippr-python") if bench.may_build else bench.binary.parent
    if not (built / "lib_native.so").exists():
        raise Failure(f"{built} has no lib_native.so; build skippr-python, or leave out --binary")
    folder = bench.empty_folder("package")
    shutil.copytree(
        ROOT / "python/skippr", folder / "skippr", ignore=shutil.ignore_patterns("*.so")
    )
    (folder / "skippr/_native.abi3.so").symlink_to(built / "lib_native.so")
    return folder


def session(bench: Bench, method: str, data: Data) -> Loader:
    env = {"PYTHONPATH": str(python_package(bench))}

    def load() -> Run:
        folder = Project(bench, data.source).folder
        run = timed_peer(f"with_session.{method}", folder, data.folder, env=env)
        expect_rows(folder, data.rows)
        return run

    return load


def times(bench: Bench, loaders: dict[str, Loader]) -> list[Row]:
    """Memory is left out, since much of it is Python's and that of the dicts."""
    return comparison({name: run.time_only() for name, run in in_turns(bench, loaders).items()})


def sync(bench: Bench) -> list[Row]:
    data = bench.data("events")
    binary = skipprd(bench, partial(expect_rows, rows=data.rows), data.source)
    return times(bench, {"skipprd": session(bench, "sync", data), "The binary": binary})


def write(bench: Bench) -> list[Row]:
    data = bench.data("events")
    dlt = peer(bench, partial(expect_rows, rows=data.rows), "with_dlt.write", data.folder)
    return times(bench, {"skipprd": session(bench, "write", data), "dlt": dlt})


SECTION = Section(
    COMPARISON,
    {
        "sync": Job("`events` by `Session.sync`", sync, is_slow=True),
        "write": Job("`events` as dicts, by `Session.write`", write, is_slow=True),
    },
)
