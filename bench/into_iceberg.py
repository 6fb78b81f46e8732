"""Time appends, updates, scans and change capture of the Iceberg sink, each beside a peer.

Change capture needs `--postgres`: a server with `wal_level = logical`, as a superuser, and
`pg_recvlogical` on the path. Each run of it makes and drops the database `skippr_bench_source`.
"""

import argparse
import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from capture import INSERT, ROWS, TABLE, database, write_backlog
from from_postgres import timed
from run import make_data

CONFIG = """\
pipelines:
  t: {{data_source: source, data_sink: sink{settings}}}
data_sources:
  source: {source}
data_sinks:
  sink: {sink}
"""
ICEBERG = "{Iceberg: {warehouse: lake}}"
MERGE = ", write_mode: merge, primary_key: id"
ORDERS = """SELECT id, id % 50000 AS customer, (['placed', 'paid', 'sent'])[id % 3 + 1] AS status,
    (id + {version}) % 99999 / 100 AS total, timestamp '2025-01-01' + to_seconds(id) AS placed_at,
    md5(id::text) AS note, {version}::bigint AS version FROM ({ids})"""
# Each runs in a process of its own, since a child's peak memory starts at its parent's.
WRITE = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(sys.argv[1]).write_csv(sys.argv[2])
"""
OPEN = """
import sys, time
from pyiceberg.table import StaticTable
folder = sys.argv[1]
"""
UPSERT = """
import pyarrow.csv
from pyiceberg.catalog.sql import SqlCatalog
catalog = SqlCatalog("peer", uri="sqlite://", warehouse=folder)
catalog.create_namespace("peer")
table = catalog.register_table("peer.t", StaticTable.from_metadata(folder).metadata_location)
rows = pyarrow.csv.read_csv(sys.argv[2]).cast(table.schema().as_arrow())
start = time.perf_counter()
assert table.upsert(rows, ["id"]).rows_updated == len(rows)
print(time.perf_counter() - start)
"""
SCANS = {
    "chdb": """import chdb
scan = lambda folder: chdb.query(f"SELECT * FROM icebergLocal('{folder}') FORMAT Null")""",
    "chdb, by the version hint,": """import chdb
query = "SELECT * FROM icebergLocal('{}', SETTINGS iceberg_use_version_hint = 1) FORMAT Null"
scan = lambda folder: chdb.query(query.format(folder))""",
    "Polars": """import os, polars
os.environ["POLARS_ICEBERG_PLANNER"] = "pyiceberg"
scan = lambda folder: polars.scan_iceberg(StaticTable.from_metadata(folder)).collect()""",
    "pyiceberg": "scan = lambda folder: StaticTable.from_metadata(folder).scan().to_arrow()",
}
IN_TURNS = """
import statistics
def seconds(folder):
    start = time.perf_counter()
    scan(folder)
    return time.perf_counter() - start
print(*map(statistics.median, zip(*([*map(seconds, sys.argv[1:])] for _ in range(21)))))
"""
DESCRIBE = """
table = StaticTable.from_metadata(folder)
totals = table.current_snapshot().summary
print(int(totals["total-data-files"]) + int(totals["total-delete-files"]))
print(sum(table.scan(selected_fields=[sys.argv[2]]).to_arrow()[0].to_numpy().tolist()))
"""


def python(code: str, *arguments: object, timeout: int | None = None) -> list[float]:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=timeout)
    return [float(word) for word in done.stdout.split()]


class Project:
    def __init__(self, binary: Path, folder: Path, source: str, sink: str, settings: str = ""):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.binary, self.folder, self.table = binary, folder, folder / "lake/default/t"
        config = CONFIG.format(source=source, sink=sink, settings=settings)
        (folder / "skippr.yml").write_text(config)

    def command(self, *words: str) -> list[str]:
        return [str(self.binary), *words, "--config", str(self.folder / "skippr.yml")]

    def sync(self) -> tuple[float, float]:
        os.sync()
        return timed(self.command("sync", "--once"))

    def describe(self, column: str) -> list[float]:
        """Its count of live files, and the sum of a column."""
        return python(OPEN + DESCRIBE, self.table, column)


def reading(folder: Path) -> str:
    return f"{{File: {{path: '{folder}'}}}}"


def appends(binary: Path, folder: Path, turns: int) -> None:
    source = reading(make_data(folder, "events", 1)[0])
    sinks = [ICEBERG, "{File: {output_dir: out}}"]
    times = [
        [Project(binary, folder / "work", source, sink).sync()[0] for sink in sinks]
        for _ in range(3 * turns)
    ]
    own, plain = map(statistics.median, zip(*times, strict=True))
    print(f"events: Iceberg {own:.2f} s, Parquet {plain:.2f} s; ratio {own / plain:.2f}")


def updates(binary: Path, folder: Path, turns: int, rows: int) -> None:
    data = folder / f"orders-{rows}"
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()

    def write(version: int) -> Path:
        ids = f"SELECT (range * 7919 * 251 + {version}) % {rows} AS id FROM range(10000)"
        ids = ids if version else f"SELECT range AS id FROM range({rows})"
        python(WRITE, ORDERS.format(ids=ids, version=version), data / f"{version}.csv")
        return data / f"{version}.csv"

    write(0)
    project = Project(binary, folder / "work", reading(data), ICEBERG, MERGE)
    first, first_peak = project.sync()
    later = []
    for version in range(1, turns + 1):
        write(version)
        later.append(project.sync())
    own, peak = statistics.median(it[0] for it in later), max(it[1] for it in later)
    if project.describe("version")[1] != 10_000 * sum(range(turns + 1)):
        sys.exit("some updates have not landed")
    print(f"first load of {rows:,} rows: {first:.1f} s, {first_peak:.0f} MB")
    print(f"10,000 updates: {own:.2f} s, {peak:.0f} MB; {own / first:.3f} of the first load")
    subprocess.run(project.command("compact"), check=True, stdout=subprocess.DEVNULL)
    (peer,) = python(OPEN + UPSERT, project.table, write(turns + 1), timeout=1800)
    print(f"pyiceberg's upsert: {peer:.1f} s; ratio {own / peer:.4f}")
    shutil.rmtree(data)


def many_merges(binary: Path, folder: Path, merges: int) -> None:
    """Each changes 20 scattered rows of 1M."""
    data, rng = folder / "merges", random.Random(1)
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir()
    everything = ORDERS.format(ids=f"SELECT range AS id FROM range({ROWS})", version=0)
    python(WRITE, everything, data / "0000.csv")
    project = Project(binary, folder / "work", reading(data), ICEBERG, MERGE)
    project.sync()
    seconds, header = [], "id,customer,status,total,placed_at,note,version\n"
    for version in range(1, merges + 1):
        row = f",7,paid,1.5,2026-01-01 00:00:00,changed,{version}\n"
        records = "".join(f"{key}{row}" for key in rng.sample(range(ROWS), 20))
        (data / f"{version:04}.csv").write_text(header + records)
        seconds.append(timed(project.command("sync", "--once"))[0])
    fresh = Project(binary, folder / "fresh", reading(data), ICEBERG, MERGE)
    fresh.sync()
    subprocess.run(fresh.command("compact"), check=True, stdout=subprocess.DEVNULL)
    (files, total), (_, expected) = project.describe("version"), fresh.describe("version")
    if total != expected:
        sys.exit("the merged table differs from a fresh copy")
    last = statistics.median(seconds[-100:])
    print(f"after {merges:,} merges: {files:.0f} live files; a sync takes {last:.2f} s")
    compare_scans(folder, [project, fresh])
    subprocess.run(project.command("compact"), check=True, stdout=subprocess.DEVNULL)
    print("after compact:")
    compare_scans(folder, [project, fresh])


def compare_scans(folder: Path, both: list[Project]) -> None:
    for reader, scan in SCANS.items():
        with contextlib.chdir(folder):
            own, copy = python(OPEN + scan + IN_TURNS, *(project.table for project in both))
        print(f"{reader} scans it in {own:.3f} s, a fresh copy in {copy:.3f} s; {own / copy:.2f}")


def changes(binary: Path, folder: Path, url: str) -> tuple[float, float, float]:
    """skipprd's seconds and megabytes, and the seconds of pg_recvlogical."""
    with database(url, "source") as (own_url, source), contextlib.ExitStack() as stack:
        os.environ["SOURCE"] = own_url
        keys = 'connection_string: "${SOURCE}", tables: orders, cdc_mode: snapshot_then_cdc'
        project = Project(binary, folder / "work", f"{{Postgres: {{{keys}}}}}", ICEBERG)
        project.table = project.table.with_name("orders")
        source.execute(TABLE)
        source.execute(INSERT.format(1, ROWS))
        stack.callback(subprocess.run, project.command("reset", "--yes"), capture_output=True)
        project.sync()
        source.execute("CREATE PUBLICATION peer FOR TABLE orders")
        source.execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
        stack.callback(source.execute, "SELECT pg_drop_replication_slot('peer')")
        write_backlog(source, is_one_transaction=False)
        ((end,),) = source.execute("SELECT pg_current_wal_lsn()::text").fetchall()
        source.execute("VACUUM ANALYZE")
        source.execute("CHECKPOINT")
        options = ["-o", "proto_version=1", "-o", "publication_names=peer", "--endpos", end]
        discard = ["pg_recvlogical", "-d", own_url, "-S", "peer", "--start", "-f", os.devnull]
        peer, _ = timed([*discard, "--fsync-interval", "0", *options])
        seconds, peak = project.sync()
        ((expected,),) = source.execute("SELECT sum(id) FROM orders").fetchall()
        if project.describe("id")[1] != expected:
            sys.exit("the table differs from the source")
        return seconds, peak, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="for the input, the state and the tables")
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--only", choices=["appends", "updates", "merges", "changes"])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--merges", type=int, default=1500)
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    binary, folder = args.binary.resolve(), args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if args.only in (None, "appends"):
        appends(binary, folder, args.turns)
    if args.only in (None, "updates"):
        updates(binary, folder, args.turns, args.rows)
    if args.only in (None, "merges"):
        many_merges(binary, folder, args.merges)
    if args.postgres and args.only in (None, "changes"):
        turns = [changes(binary, folder, args.postgres) for _ in range(args.turns)]
        own, peak, peer = map(statistics.median, zip(*turns, strict=True))
        print(f"1M changes: {own:.2f} s, {peak:.0f} MB; pg_recvlogical {peer:.2f} s; ", end="")
        print(f"ratio {own / peer:.2f}")


if __name__ == "__main__":
    main()
