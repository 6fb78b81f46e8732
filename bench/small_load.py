"""Time `skipprd load` on a small CSV, from the command to a table, beside DuckDB's own loader."""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import duckdb
from workloads import WRITERS

ROWS = 1000
PEER = "import duckdb; duckdb.connect('out/db.duckdb').sql(\"CREATE TABLE t AS FROM 'in/*.csv'\")"


def seconds(command: list[str], table: str, has_file: bool, work: Path) -> float:
    shutil.rmtree(work / "out", ignore_errors=True)
    (work / "out").mkdir()
    if has_file:
        with duckdb.connect(work / "out/db.duckdb") as writer:
            writer.execute("CREATE TABLE other AS FROM range(1000)")
    start = time.perf_counter()
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    elapsed = time.perf_counter() - start
    with duckdb.connect(work / "out/db.duckdb") as reader:
        if reader.sql(f"SELECT count(*) FROM {table}").fetchall() != [(ROWS,)]:
            sys.exit(f"{command[0]} has lost rows")
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="for the data and the output")
    parser.add_argument("--runs", type=int, default=21)
    args = parser.parse_args()

    work = args.folder.resolve() / "small-load"
    shutil.rmtree(work, ignore_errors=True)
    (work / "in").mkdir(parents=True)
    WRITERS["trips"](work / "in", random.Random(1), ROWS)
    load = [str(args.binary.resolve()), "load", "in", "--table", "t"]
    jobs = {
        "skipprd, into a new DuckDB file": ([*load, "out/db.duckdb"], "t", False),
        "skipprd, into one with another table": ([*load, "out/db.duckdb"], "t", True),
        "skipprd, into Parquet": ([*load, "out/t.parquet"], f"'{work}/out/t.parquet'", False),
        "DuckDB from Python": ([sys.executable, "-c", PEER], "t", False),
    }
    # Taking turns spreads a busy moment of the machine over all.
    turns = [[seconds(*job, work) for job in jobs.values()] for _ in range(args.runs)]
    medians = [statistics.median(own) for own in zip(*turns, strict=True)]
    for name, median in zip(jobs, medians, strict=True):
        print(f"{name}: {median:.3f} s ({medians[-1] / median:.2f}×)")


if __name__ == "__main__":
    main()
