"""Time `reload` of one file, and the widening of a column, beside the loads that they correct.

Both use 10,000,000 rows in 100 CSV files, which come in 100 syncs into a folder of Parquet.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
from from_postgres import timed

FILES, ROWS, ROUNDS = 100, 100_000, 5
CONFIG = """\
pipelines: {p: {data_source: files, data_sink: lake}}
data_sources: {files: {File: {path: in}}}
data_sinks: {lake: {File: {output_dir: out}}}
"""
MAKE = """
COPY (
    SELECT range AS id, (hash(range) % 5000)::BIGINT AS fee,
        'shop ' || hash(range, 1) % 200 AS shop,
        TIMESTAMP '2026-01-01' + to_seconds(range) AS paid_at, hash(range, 2) % 10000 / 100 AS km,
        md5(range::VARCHAR)[:12] AS receipt
    FROM range({first}, {first} + {rows})
) TO 'all/{number:03}.csv'
"""


def make_files() -> None:
    Path("all").mkdir()
    for number in range(FILES):
        duckdb.sql(MAKE.format(first=number * ROWS, rows=ROWS, number=number))


def in_child(step: Callable[[], None]) -> None:
    """Keeps DuckDB's memory out of this process, since a child's peak starts at its parent's."""
    child = multiprocessing.get_context("spawn").Process(target=step)
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(f"{step.__name__} failed")


def check() -> None:
    found = duckdb.execute(
        "SELECT count(DISTINCT id), count(*), typeof(any_value(fee)) FROM 'out/p/*.parquet'"
    )
    assert found.fetchall() == [(FILES * ROWS + 1, FILES * ROWS + 1, "DOUBLE")]


def start_over() -> None:
    for folder in ("in", "out", ".skippr"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("in").mkdir()


def one_round(binary: str) -> dict[str, tuple[float, float]]:
    sync, files, found = [binary, "sync", "--once"], sorted(Path("all").iterdir()), {}
    start_over()
    for file in files:
        shutil.copy(file, "in")
    found["load in 1 sync"] = timed(sync)
    start_over()
    syncs = []
    for file in files:
        shutil.copy(file, "in")
        syncs.append(timed(sync))
    found["load in 100 syncs"] = (sum(run[0] for run in syncs), max(run[1] for run in syncs))
    found["reload 1 file"] = timed([binary, "reload", "-p", "p", "--input", "050.csv", "--yes"])
    Path("in/wider.csv").write_text(f"id,fee\n{FILES * ROWS},12.5\n")
    found["widen a column"] = timed(sync)
    in_child(check)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = str(parser.parse_args().binary.resolve())
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        Path("skippr.yml").write_text(CONFIG)
        in_child(make_files)
        rounds = [one_round(binary) for _ in range(ROUNDS)]
    seconds = {job: statistics.median(found[job][0] for found in rounds) for job in rounds[0]}
    for job, took in seconds.items():
        memory = max(found[job][1] for found in rounds)
        shares = (f"{took / seconds[load]:.1%} of the {load}" for load in list(seconds)[:2])
        print(f"{job}: {took:.2f} s, {memory:.0f} MB; {', '.join(shares)}")


if __name__ == "__main__":
    main()
