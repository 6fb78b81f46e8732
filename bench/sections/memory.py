"""Inputs that are large in one direction: namespaces, columns, files or rows."""

from functools import partial
from typing import Any

from bench.harness.bench import Bench
from bench.harness.checks import expect, expect_rows, query
from bench.harness.loaders import skipprd
from bench.harness.processes import Run, timed
from bench.harness.project import Project
from bench.harness.servers import postgres
from bench.harness.tables import Job, Row, Section, megabytes, seconds
from bench.harness.tools import use
from bench.harness.turns import in_turns, repeated
from bench.sections.databases import copy_in

COLUMNS = {"columns": 15_000}
MANIFEST = """\
output = "rows.duckdb"
limits = {{ max_rows = -1, timeout_secs = 600 }}
tables = [{{ name = "trips", source = "db", query = "trips.sql" }}]
[[sources]]
name = "db"
kind = "postgres"
host = "127.0.0.1"
port = {port}
user = "admin"
database = "postgres"
password_env = "PGPASSWORD"
trust_cert = true
"""


def rows_of(runs: dict[str, Run]) -> list[Row]:
    return [[name, seconds(run), megabytes(run.peak_megabytes)] for name, run in runs.items()]


def load(workload: str, bench: Bench, **settings: Any) -> list[Row]:
    data = bench.data(workload)
    loader = skipprd(bench, partial(expect_rows, rows=data.rows), data.source, **settings)
    return rows_of(in_turns(bench, {"First sync": loader}))


def many_files(bench: Bench) -> list[Row]:
    data = bench.data("tiny")

    def turn() -> dict[str, Run]:
        project = Project(bench, data.source)
        runs = {"First sync": project.sync(), "Second sync, with nothing new": project.sync()}
        expect_rows(project.folder, data.rows)
        return runs

    return rows_of(repeated(bench, turn))


def refresh(bench: Bench) -> list[Row]:
    use("duckdb")
    rows, folder = bench.scaled(5_000_000), bench.empty_folder("project")
    with postgres() as server:
        copy_in(server, bench.data("trips"))
        server.settle()
        (folder / "skiff.toml").write_text(MANIFEST.format(port=server.server.port))
        (folder / "trips.sql").write_text(
            f"SELECT trips.* FROM trips, generate_series(1, 3) LIMIT {rows}"
        )
        run = timed(
            [bench.binary.with_name("skiff"), "refresh", "--manifest", "skiff.toml"], folder
        )
    expect("rows", query("SELECT count(*) FROM trips", folder / "rows.duckdb"), [(rows,)])
    return rows_of({"`refresh`": run})


SECTION = Section(
    ["Input", "Run", "Time", "Peak memory"],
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
        "wider": Job("5,000 dense columns (`wider`)", partial(load, "wider", limits=COLUMNS)),
        "files": Job("1,000,000 files (`tiny`)", many_files),
        "skiff": Job("5,000,000 trips from Postgres, by `skiff`", refresh, is_slow=True),
    },
)
