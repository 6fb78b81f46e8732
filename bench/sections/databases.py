"""Into DuckDB, and into, out of and between Postgres servers."""

import shlex
import sys
from functools import partial
from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import EVENTS, TRIPS, expect, expect_values, parquet_in
from bench.harness.loaders import peer, skipprd
from bench.harness.processes import Command, Run, timed
from bench.harness.project import Project
from bench.harness.servers import Postgres, postgres
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.tools import use
from bench.harness.turns import in_turns
from bench.workloads import Data, generate

# With the types that skipprd infers from the CSV.
CREATE_TRIPS = """CREATE TABLE trips (id bigint, started_at timestamp, ended_at timestamp,
    city text, bike text, riders bigint, km float8, fare float8, tip float8, member bool, day date,
    note text)"""


def into_duckdb(bench: Bench) -> list[Row]:
    use("duckdb")
    data = bench.data("events")

    def check(folder: Path) -> None:
        expect_values("bench", data, EVENTS, folder / "out/rows.duckdb")

    loaders = {
        "skipprd": skipprd(bench, check, data.source, {"Duckdb": {"path": "out/rows.duckdb"}}),
        "DuckDB's `CREATE TABLE AS` and `CHECKPOINT`": peer(
            bench, check, "with_duckdb.create_table", data.folder
        ),
    }
    return comparison(in_turns(bench, loaders))


def small_load(bench: Bench) -> list[Row]:
    """What a user waits for after one command, so here the peer too is timed as a process."""
    use("duckdb")
    data = generate(bench.folder, "trips", 1000)

    def load(command: Command) -> Run:
        folder = bench.empty_folder("project")
        run = timed(command, folder)
        expect_values("trips", data, TRIPS, folder / "rows.duckdb")
        return run

    statement = f"CREATE TABLE trips AS FROM '{data.file}'"
    program = f"import duckdb; duckdb.connect('rows.duckdb').sql({statement!r})"
    ours: Command = [bench.binary, "load", data.file, "rows.duckdb"]
    return comparison(
        in_turns(
            bench,
            {
                "skipprd": partial(load, ours),
                "DuckDB from Python, with Python's start": partial(
                    load, [sys.executable, "-c", program]
                ),
            },
        )
    )


def copy_in(server: Postgres, data: Data) -> Run:
    server.sql(f"DROP TABLE IF EXISTS trips; {CREATE_TRIPS}")
    server.settle()
    copies = [
        f"-c\\copy trips FROM '{path}' (FORMAT csv, HEADER)" for path in data.folder.iterdir()
    ]
    return timed(server.psql(*copies), data.folder).time_only()


def into_postgres(bench: Bench) -> list[Row]:
    data = bench.data("trips")
    with postgres() as server:
        copy_in(server, data)
        expected = server.checksum("trips")
        expect("rows", expected[0], data.rows)

        def by_skipprd() -> Run:
            server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            server.settle()
            run = Project(bench, data.source, server.connector()).sync()
            expect("the table", server.checksum("bench"), expected)
            server.sql("DROP TABLE bench")
            return run

        loaders = {
            "skipprd": by_skipprd,
            "`psql \\copy` into a ready table": lambda: copy_in(server, data),
        }
        return comparison(in_turns(bench, loaders))


def from_postgres(bench: Bench) -> list[Row]:
    data = bench.data("trips")

    def check(folder: Path) -> None:
        expect_values(parquet_in(folder), data, TRIPS)

    with postgres() as server:
        copy_in(server, data)
        server.settle()
        discard = server.psql("-o/dev/null", "-cCOPY trips TO STDOUT (FORMAT binary)")
        loaders = {
            "skipprd": skipprd(bench, check, server.connector(tables="trips")),
            "A binary `COPY TO` that discards them": lambda: timed(
                discard, data.folder
            ).time_only(),
        }
        return comparison(in_turns(bench, loaders))


def between_postgres(bench: Bench) -> list[Row]:
    with postgres() as source, postgres() as sink:
        copy_in(source, bench.data("trips"))
        source.settle()
        expected = source.checksum("trips")

        def copy(by_skipprd: bool) -> Run:
            sink.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            sink.settle()
            if by_skipprd:
                run = Project(bench, source.connector(tables="trips"), sink.connector()).sync()
            else:
                dump = source.client("pg_dump", "--table=trips")
                pipe = f"{shlex.join(dump)} | {shlex.join(sink.psql())}"
                run = timed(["bash", "-o", "pipefail", "-c", pipe], bench.folder).time_only()
            expect("the copy", sink.checksum("trips"), expected)
            return run

        loaders = {
            "skipprd": lambda: copy(True),
            "`pg_dump` piped into `psql`": lambda: copy(False),
        }
        return comparison(in_turns(bench, loaders))


SECTION = Section(
    COMPARISON,
    {
        "duckdb": Job("`events` into a DuckDB file", into_duckdb),
        "load": Job("`load` of 1,000 trips into a new DuckDB file", small_load),
        "into-postgres": Job("`trips` into Postgres", into_postgres),
        "from-postgres": Job("`trips` from Postgres to Parquet", from_postgres),
        "postgres-to-postgres": Job("`trips` from one Postgres to another", between_postgres),
    },
)
