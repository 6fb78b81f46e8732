"""Inputs that are large in one direction: namespaces, columns, files or rows."""

from functools import partial
from typing import Any

from bench.harness.bench import Bench
from bench.harness.checks import expect_rows
from bench.harness.loaders import skipprd
from bench.harness.processes import Run
from bench.harness.project import Project
from bench.harness.tables import Job, Row, Section, megabytes, seconds
from bench.harness.turns import in_turns, repeated

COLUMNS = {"columns": 15_000}


def rows_of(runs: dict[str, Run]) -> list[Row]:
    return [[name, seconds(run), megabytes(run.peak_megabytes)] for name, run in runs.items()]


def load(workload: str, bench: Bench, times: int = 1, **settings: Any) -> list[Row]:
    data = bench.data(workload, times)
    loader = skipprd(bench, partial(expect_rows, rows=data.rows), data.source, **settings)
    return rows_of(in_turns(bench, {"First": loader}))


def many_files(bench: Bench) -> list[Row]:
    data = bench.data("tiny")

    def turn() -> dict[str, Run]:
        project = Project(bench, data.source)
        runs = {"First": project.sync(), "Second, with nothing new": project.sync()}
        expect_rows(project.folder, data.rows)
        return runs

    return rows_of(repeated(bench, turn))


SECTION = Section(
    ["Input", "Sync", "Time", "Peak memory"],
    {
        "namespaces": Job(
            "2,000 namespaces (`tenants`)",
            partial(
                load,
                "tenants",
                transform={"namespace_fields": ["tenant"]},
                limits={"namespaces": 2000},
            ),
        ),
        "sparser": Job(
            "14,000 sparse columns (`sparser`)", partial(load, "sparser", limits=COLUMNS)
        ),
        "wide": Job("500 dense columns (`wide`)", partial(load, "wide")),
        "wider": Job("5,000 dense columns (`wider`)", partial(load, "wider", limits=COLUMNS)),
        "files": Job("1,000,000 files (`tiny`)", many_files),
        "rows": Job("Ten times `events`", partial(load, "events", times=10)),
    },
)
