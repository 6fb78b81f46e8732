"""Time `skipprd sync --once` beside other loaders, from files to zstd Parquet."""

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

from chart import chart
from workloads import WRITERS

ROWS = {
    "events": 1_000_000,
    "trips": 2_000_000,
    "small": 1_000_000,
    "drift": 1_000_000,
    "typed": 2_000_000,
    "nested": 1_000_000,
    "dropped": 1_000_000,
    "wide": 80_000,
    "sparse": 1_000_000,
    "escaped": 100_000,
    "array": 1_000_000,
    "packed": 1_000_000,
    "workbook": 500_000,
}
CONFIG = """\
pipelines:
  bench:
    data_source: data_sources.files
    data_sink: data_sinks.files
    transform: {transform}
data_sources:
  files:
    File:
      path: ../{data}
data_sinks:
  files:
    File:
      output_dir: out
"""
# The peers do without it, and so run only on the other workloads.
TRANSFORMS = {"dropped": "{drop_fields: [member, rider.plan]}"}
PEERS = {"duckdb": "DuckDB", "polars": "Polars", "chdb": "ClickHouse (chdb)", "dlt": "dlt"}
# One run of dlt takes minutes, so it gets one, on the main workloads.
MAIN = ["events", "trips", "small"]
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


def config(data: Path) -> str:
    workload = data.name.split("-")[0]
    return CONFIG.format(data=data.name, transform=TRANSFORMS.get(workload, "{}"))


def measure(command: list[str], data: Path, rows: int, times_itself: bool) -> Result | None:
    """One run in an empty folder. None if the loader refuses the data, or a peer loses rows."""
    work = data.parent / "work"
    shutil.rmtree(work, ignore_errors=True)
    (work / "out").mkdir(parents=True)
    (work / "skippr.yml").write_text(config(data))
    os.sync()
    start = time.perf_counter()
    with (work / "said").open("w") as said:
        process = subprocess.Popen(command, cwd=work, stdout=said, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        return None
    count = subprocess.run([sys.executable, "-c", COUNT], cwd=work, capture_output=True)
    landed = int(count.stdout or 0)
    if landed != rows and times_itself:
        return None
    if landed != rows:
        sys.exit(f"{command[0]} landed {landed} of the {rows} rows of {data.name}")
    return Result(
        float((work / "said").read_text()) if times_itself else seconds,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
        sum(file.stat().st_size for file in (work / "out").rglob("*.parquet")) / 1e6,
    )


def summarize(results: list[Result | None]) -> Result | None:
    done = [result for result in results if result]
    if len(done) < len(results):
        return None
    return Result(
        statistics.median(result.seconds for result in done),
        max(result.peak_megabytes for result in done),
        done[0].output_megabytes,
    )


def cell(result: Result | None, ours: Result | None) -> str:
    if result is None:
        return "fails"
    ratio = f" (**{result.seconds / ours.seconds:.1f}×**)" if ours and ours is not result else ""
    memory, size = result.peak_megabytes, result.output_megabytes
    return f"{result.seconds:.2f} s{ratio}, {memory:.0f} MB, {size:.0f} MB"


def compare(
    binary: Path, peers: list[str], data: Path, rows: int, runs: int
) -> dict[str, Result | None]:
    script = [sys.executable, str(Path(__file__).resolve().with_name("peers.py"))]
    commands = {"skipprd": [str(binary.resolve()), "sync", "--once"]}
    commands |= {peer: [*script, peer, str(data.resolve())] for peer in peers}
    results: dict[str, list[Result | None]] = {name: [] for name in commands}
    # Taking turns spreads a busy moment of the machine over all.
    for turn in range(runs):
        for name, command in commands.items():
            if not (turn and (name == "dlt" or None in results[name])):
                results[name].append(measure(command, data, rows, name in peers))
    return {name: summarize(own) for name, own in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ROWS))
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="for the data and the output")
    parser.add_argument("--scale", type=float, default=1, help="times the usual rows")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peers", type=lambda text: text.split(","), default=list(PEERS))
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the main workloads in")
    args = parser.parse_args()

    heads = [f"{PEERS[peer]} {version(peer)}" for peer in args.peers]
    print(f"{os.cpu_count()} cores. Median time, highest peak memory, output size.\n")
    print(f"| Workload | skipprd | {' | '.join(heads)} |\n{'|---' * (len(heads) + 2)}|")
    drawn = {}
    for name in args.names:
        peers = [peer for peer in args.peers if peer != "dlt" or name in MAIN]
        peers = [] if name in TRANSFORMS else peers
        # The others need an extension for workbooks, or read none.
        peers = [peer for peer in peers if name != "workbook" or peer == "polars"]
        results = compare(args.binary, peers, *make_data(args.folder, name, args.scale), args.runs)
        ours = results["skipprd"]
        cells = [
            cell(results[own], ours) if own in results else "" for own in ["skipprd", *args.peers]
        ]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        if name in MAIN:
            drawn[name] = {
                PEERS.get(own, own): result.seconds for own, result in results.items() if result
            }
    if args.chart:
        args.chart.write_text(chart(drawn))


if __name__ == "__main__":
    main()
