"""Reads what a loader has landed, with DuckDB."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from bench.harness.processes import Failure, Run
from bench.workloads import Data

# Loaders choose different types, so values are cast to these before they are compared.
Columns = dict[str, str]
EVENTS: Columns = {
    "id": "BIGINT",
    "event_id": "TEXT",
    "kind": "TEXT",
    "at": "TIMESTAMPTZ",
    "amount": "DOUBLE",
    "member": "BOOLEAN",
    "rider": "STRUCT(id BIGINT, city TEXT, plan TEXT)",
    "position": "STRUCT(lat DOUBLE, lon DOUBLE)",
    "tags": "TEXT[]",
    "items": "STRUCT(sku TEXT, quantity BIGINT)[]",
    "note": "TEXT",
}
TRIPS: Columns = {
    "id": "BIGINT",
    "started_at": "TIMESTAMP",
    "ended_at": "TIMESTAMP",
    "city": "TEXT",
    "bike": "TEXT",
    "riders": "BIGINT",
    "km": "DECIMAL(9, 3)",
    "fare": "DECIMAL(9, 2)",
    "tip": "DECIMAL(9, 2)",
    "member": "BOOLEAN",
    "day": "DATE",
    "note": "TEXT",
}


def query(statement: str, database: Path | str = ":memory:") -> list[tuple[Any, ...]]:
    with duckdb.connect(database) as connection:
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        return connection.execute(statement).fetchall()


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failure(f"{what}: found {found}, and expected {expected}")


def wait_until(what: str, is_done: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 600
    while not is_done():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting until {what}")
        time.sleep(pause)


def parquet_in(folder: Path) -> str:
    return f"read_parquet('{folder}/out/**/*.parquet', union_by_name = true)"


def expect_rows(folder: Path, rows: int) -> None:
    """The footers are enough, which spares DuckDB a union of thousands of wide schemas."""
    footers = f"parquet_file_metadata('{folder}/out/**/*.parquet')"
    expect("rows", query(f"SELECT sum(num_rows) FROM {footers}")[0][0], rows)


def checksum(table: str, columns: Columns, database: Path | str = ":memory:") -> tuple[Any, ...]:
    """The count of rows, and a sum over all their values that ignores their order."""
    values = ", ".join(f'"{name}"::{kind}' for name, kind in columns.items())
    return query(f"SELECT count(*), sum(hash({values})) FROM {table}", database)[0]


@functools.cache
def _source_checksum(folder: Path, columns: tuple[tuple[str, str], ...]) -> tuple[Any, ...]:
    return checksum(f"'{folder}/*{next(folder.iterdir()).suffix}'", dict(columns))


def expect_values(
    table: str, source: Data, columns: Columns, database: Path | str = ":memory:"
) -> None:
    """`source` is the JSON or the CSV that `table` should equal."""
    expected = _source_checksum(source.folder, tuple(columns.items()))
    expect("the count and checksum of the rows", checksum(table, columns, database), expected)


def with_output_size(run: Run, folder: Path) -> Run:
    size = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    return replace(run, output_megabytes=size / 1e6)
