"""Beside dlt, whose runs take minutes."""

import shutil
from functools import partial
from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows, with_output_size
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import Failure, Run, timed_peer
from bench.harness.project import Project
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.tools import ROOT, build
from bench.harness.turns import in_turns


def convert(workload: str, bench: Bench) -> list[Row]:
    data = bench.data(workload)
    check = partial(expect_rows, rows=data.rows)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "dlt": peer(bench, check, "with_dlt.convert", data.folder),
    }
    return comparison(in_turns(bench, loaders))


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


def dicts(bench: Bench) -> list[Row]:
    data, env = bench.data("events"), {"PYTHONPATH": str(python_package(bench))}
    check = partial(expect_rows, rows=data.rows)

    def by_session() -> Run:
        folder = Project(bench, data.source).folder
        run = timed_peer("with_session.write", folder, data.folder, env=env)
        check(folder)
        return with_output_size(run, folder)

    loaders = {"skipprd": by_session, "dlt": peer(bench, check, "with_dlt.write", data.folder)}
    # The dicts take most of the memory of both.
    return comparison({name: run.time_only() for name, run in in_turns(bench, loaders).items()})


SECTION = Section(
    COMPARISON,
    {name: Job(f"`{name}`", partial(convert, name)) for name in ["events", "trips", "small"]}
    | {"dicts": Job("`events` as dicts, by Python's `Session.write`", dicts)},
    is_slow=True,
)
