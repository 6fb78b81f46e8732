"""Time `trips` into Postgres beside psql's copy of the same CSV into a table that is ready.

PGHOST, PGPORT, PGUSER and PGDATABASE name a server that asks for no password. Its schema
`skippr_bench` is dropped and made again.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from run import make_data

CONFIG = """\
pipelines:
  trips: {data_source: files, data_sink: db}
data_sources:
  files: {File: {path: "${DATA}"}}
data_sinks:
  db:
    Postgres:
      host: ${PGHOST}
      port: ${PGPORT}
      user: ${PGUSER}
      database: ${PGDATABASE}
      schema: skippr_bench
"""


def psql(statement: str) -> list[str]:
    return ["psql", "--no-psqlrc", "--quiet", "--tuples-only", "--command", statement]


def measure(command: list[str], work: Path, rows: int) -> tuple[float, float]:
    """Seconds, and the client's peak memory in MB."""
    subprocess.run(psql("CHECKPOINT"), check=True)
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if (
        status
        or int(subprocess.check_output(psql("SELECT count(*) FROM skippr_bench.trips"))) != rows
    ):
        sys.exit(f"{command[0]} did not land every row")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the data and the state")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    data, rows = make_data(args.folder.resolve(), "trips", 1)
    work, ours, theirs = data.parent / "work", [], []
    os.environ |= {"DATA": str(data), "PGOPTIONS": "-c client_min_messages=warning"}
    copy = f"\\copy skippr_bench.trips FROM '{next(data.iterdir())}' (FORMAT csv, HEADER)"
    for _ in range(args.runs):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        (work / "skippr.yml").write_text(CONFIG)
        subprocess.run(psql("DROP SCHEMA IF EXISTS skippr_bench CASCADE"), check=True)
        ours.append(measure([str(args.binary.resolve()), "sync", "--once"], work, rows))
        subprocess.run(psql("TRUNCATE skippr_bench.trips"), check=True)
        theirs.append(measure(psql(copy), work, rows))
    own, peer = (statistics.median(seconds for seconds, _ in runs) for runs in (ours, theirs))
    peak = max(megabytes for _, megabytes in ours)
    print(f"skipprd {own:.2f} s, {peak:.0f} MB; psql {peer:.2f} s; speed ratio {peer / own:.2f}×")


if __name__ == "__main__":
    main()
