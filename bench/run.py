"""Time `skipprd sync --once` beside DuckDB's COPY, from text to zstd Parquet."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from workloads import WRITERS

ROWS = {
    "events": 1_000_000,
    "trips": 2_000_000,
    "small": 1_000_000,
    "drift": 1_000_000,
    "typed": 2_000_000,
}
CONFIG = """\
pipelines:
  bench:
    data_source: data_sources.files
    data_sink: data_sinks.files
data_sources:
  files:
    File:
      path: ../{data}
data_sinks:
  files:
    File:
      output_dir: out
"""
# Prints how long the statement took, so that DuckDB is not charged for starting Python.
DUCKDB = """
import duckdb, sys, time
duckdb.sql("SET enable_progress_bar = false")
start = time.perf_counter()
duckdb.sql(sys.argv[1])
print(time.perf_counter() - start)
"""
COUNT = (
    "import duckdb; print(duckdb.sql(\"SELECT count(*) FROM 'out/**/*.parquet'\").fetchall()[0][0])"
)


@dataclass
class Result:
    seconds: float
    peak_megabytes: float
    output_megabytes: float


def make_data(folder: Path, name: str, scale: float) -> tuple[Path, int]:
    """Above scale 1, the files of scale 1 are copied: writing them anew takes many minutes."""
    rows, copies = int(ROWS[name] * min(scale, 1)), max(int(scale), 1)
    data = folder / f"{name}-{rows * copies}"
    if not data.exists():
        partial = folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        if copies == 1:
            WRITERS[name](partial, random.Random(1), rows)
        else:
            for file in make_data(folder, name, 1)[0].iterdir():
                partial.mkdir(exist_ok=True)
                for copy in range(copies):
                    shutil.copyfile(file, partial / f"{copy}-{file.name}")
        partial.rename(data)
    return data, rows * copies


def measure(command: list[str], data: Path, rows: int, times_itself: bool) -> Result | None:
    """One run in an empty folder. None if the loader refuses the data."""
    work = data.parent / "work"
    shutil.rmtree(work, ignore_errors=True)
    (work / "out").mkdir(parents=True)
    (work / "skippr.yml").write_text(CONFIG.format(data=data.name))
    os.sync()
    start = time.perf_counter()
    with (work / "said").open("w") as said:
        process = subprocess.Popen(command, cwd=work, stdout=said, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        return None
    landed = int(subprocess.check_output([sys.executable, "-c", COUNT], cwd=work))
    if landed != rows:
        sys.exit(f"{command[0]} landed {landed} of the {rows} rows of {data.name}")
    return Result(
        float((work / "said").read_text()) if times_itself else seconds,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
        sum(file.stat().st_size for file in (work / "out").rglob("*.parquet")) / 1e6,
    )


def duckdb_command(data: Path) -> list[str]:
    suffix = "".join(next(data.iterdir()).suffixes)
    reader = {".csv": "read_csv", ".parquet": "read_parquet"}.get(suffix, "read_json")
    source = f"{reader}('../{data.name}/*{suffix}')"
    copy = f"COPY (FROM {source}) TO 'out/rows.parquet' (COMPRESSION zstd)"
    return [sys.executable, "-c", DUCKDB, copy]


def summarize(results: list[Result | None]) -> Result | None:
    done = [result for result in results if result]
    if len(done) < len(results):
        return None
    return Result(
        statistics.median(result.seconds for result in done),
        max(result.peak_megabytes for result in done),
        done[0].output_megabytes,
    )


def cells(result: Result | None) -> str:
    if result is None:
        return "fails"
    memory, size = result.peak_megabytes, result.output_megabytes
    return f"{result.seconds:.2f} s, {memory:.0f} MB, {size:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["events", "trips", "small"])
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="for the data and the output")
    parser.add_argument("--scale", type=float, default=1, help="times the usual rows")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    print(f"{os.cpu_count()} cores. Median time, highest peak memory, output size.\n")
    print(f"| Workload | Rows | skipprd | DuckDB {version('duckdb')} | Speed ratio |")
    print("|---|---|---|---|---|")
    for name in args.names:
        data, rows = make_data(args.folder, name, args.scale)
        sync = [str(args.binary.resolve()), "sync", "--once"]
        # Taking turns spreads a busy moment of the machine over both.
        turns = [
            (measure(sync, data, rows, False), measure(duckdb_command(data), data, rows, True))
            for _ in range(args.runs)
        ]
        ours, theirs = (summarize(list(results)) for results in zip(*turns, strict=True))
        ratio = f"{theirs.seconds / ours.seconds:.2f}×" if ours and theirs else ""
        print(f"| `{name}` | {rows:,} | {cells(ours)} | {cells(theirs)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
