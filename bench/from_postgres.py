"""Time `trips` from Postgres to Parquet beside a bare binary COPY, and Skiff's memory for 5M rows.

PGHOST, PGPORT, PGUSER and PGDATABASE name a server on which `into_postgres.py` has run.
Skiff needs the DuckDB library.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from into_postgres import psql
from run import make_data, measure

CONFIG = """\
pipelines:
  bench: {data_source: db, data_sink: files}
data_sources:
  db:
    Postgres:
      connection_string: ${URL}
      tables: skippr_bench.trips
data_sinks:
  files: {File: {output_dir: "${OUT}"}}
"""
MANIFEST = """\
output = "work/trips.duckdb"
limits = {{ max_rows = -1, timeout_secs = 600 }}
tables = [{{ name = "trips", source = "db", query = "trips.sql" }}]
[[sources]]
name = "db"
kind = "postgres"
host = "{PGHOST}"
port = {PGPORT}
user = "{PGUSER}"
database = "{PGDATABASE}"
password_env = "PGUSER"
trust_cert = true
"""


def timed(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the state and the output")
    args = parser.parse_args()
    binary, folder = args.binary.resolve(), args.folder.resolve()
    data, rows = make_data(folder, "trips", 1)
    (folder / "from-postgres.yml").write_text(CONFIG)
    url = "postgres://{PGUSER}@{PGHOST}:{PGPORT}/{PGDATABASE}".format_map(os.environ)
    os.environ |= {
        "URL": url,
        "OUT": str(folder / "work/out"),
        "DATA_DIR": str(folder / "work/state"),
    }
    sync, turns = [str(binary), "sync", "--once", "--config", str(folder / "from-postgres.yml")], []
    for _ in range(5):
        ours = measure(sync, data, rows, False) or sys.exit("the sync failed")
        bare, _ = timed(psql("COPY skippr_bench.trips TO STDOUT (FORMAT binary)"))
        turns.append((ours.seconds, ours.peak_megabytes, bare))
    own, peak, peer = map(statistics.median, zip(*turns, strict=True))
    print(f"skipprd {own:.2f} s, {peak:.0f} MB; psql {peer:.2f} s; time ratio {own / peer:.2f}")

    (folder / "trips.sql").write_text(
        "SELECT trips.* FROM skippr_bench.trips, generate_series(1, 3) LIMIT 5000000"
    )
    (folder / "skiff.toml").write_text(MANIFEST.format_map(os.environ))
    seconds, peak = timed(
        [str(binary.with_name("skiff")), "refresh", "--manifest", str(folder / "skiff.toml")]
    )
    print(f"skiff, 5,000,000 rows: {seconds:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
