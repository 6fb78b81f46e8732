"""Appends, merges and change capture into Iceberg tables in a local folder."""

import itertools
import os
import random
from functools import partial
from pathlib import Path

from pyiceberg.table import StaticTable

from bench.harness.bench import Bench
from bench.harness.checks import expect, expect_rows, query
from bench.harness.loaders import skipprd
from bench.harness.processes import Run, timed, timed_peer
from bench.harness.project import Project
from bench.harness.servers import postgres
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison, seconds
from bench.harness.turns import in_turns, repeated, summary
from bench.orders import Orders

ICEBERG = {"Iceberg": {"warehouse": "out"}}
TABLE = "out/default/bench"
READERS = {
    "polars": "Polars",
    "chdb-hint": "chdb with `iceberg_use_version_hint = 1`",
    "chdb": "chdb",
    "pyiceberg": "pyiceberg",
}


def count_and_sum(table: Path, column: str) -> tuple[int, int]:
    values = StaticTable.from_metadata(str(table)).scan(selected_fields=(column,)).to_arrow()[0]
    return len(values), int(values.to_numpy().sum())


def live_files(table: Path) -> str:
    snapshot = StaticTable.from_metadata(str(table)).current_snapshot()
    assert snapshot and snapshot.summary
    return str(
        sum(int(snapshot.summary[f"total-{kind}-files"] or 0) for kind in ["data", "delete"])
    )


def write_orders(path: Path, ids: str, version: int) -> None:
    query(f"""COPY (
        SELECT id, id % 50000 AS customer, (['placed', 'paid', 'sent'])[id % 3 + 1] AS status,
            (id + {version}) % 99999 / 100 AS total,
            timestamp '2025-01-01' + to_seconds(id) AS placed_at, md5(id::text) AS note,
            {version} AS version
        FROM ({ids}) AS ids(id)
    ) TO '{path}'""")


def merging(bench: Bench, folder: Path, name: str = "project") -> Project:
    source = {"File": {"path": str(folder)}}
    return Project(bench, source, ICEBERG, name=name, write_mode="merge", primary_key="id")


def append(bench: Bench) -> list[Row]:
    data = bench.data("events")

    def check(folder: Path) -> None:
        expect("rows", count_and_sum(folder / TABLE, "id")[0], data.rows)

    loaders = {
        "skipprd": skipprd(bench, check, data.source, ICEBERG),
        "The same into Parquet": skipprd(bench, partial(expect_rows, rows=data.rows), data.source),
    }
    return comparison(in_turns(bench, loaders))


def update(bench: Bench) -> list[Row]:
    rows, changed = bench.scaled(20_000_000), bench.scaled(10_000)
    folder, versions, total = bench.empty_folder("orders"), itertools.count(1), 0

    def write_updates() -> Path:
        """No two versions change the same row."""
        nonlocal total
        version = next(versions)
        total += version * changed
        steps = f"range({version * changed}, {(version + 1) * changed})"
        write_orders(
            folder / f"{version}.csv", f"SELECT range * 7919 * 251 % {rows} FROM {steps}", version
        )
        return folder / f"{version}.csv"

    def merge() -> Run:
        write_updates()
        return project.sync()

    write_orders(folder / "0.csv", f"FROM range({rows})", 0)
    project = merging(bench, folder)
    first = project.sync()
    runs = in_turns(bench, {"skipprd": merge}) | {"The table's first load": first}
    expect("the table", count_and_sum(project.folder / TABLE, "version"), (rows, total))
    project.run("compact")
    runs["pyiceberg's `upsert`"] = timed_peer(
        "with_pyiceberg.upsert", project.folder, project.folder / TABLE, write_updates()
    )
    return comparison(runs)


def changes(bench: Bench) -> list[Row]:
    def turn() -> dict[str, Run]:
        with postgres("logical") as source:
            orders = Orders(bench, source)
            project = Project(bench, orders.captured, ICEBERG)
            project.sync()
            source.sql("CREATE PUBLICATION peer FOR TABLE orders")
            source.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
            orders.write_backlog()
            ((end,),) = source.sql("SELECT pg_current_wal_lsn()::text")
            source.settle()
            options = ["--slot=peer", "--start", f"--endpos={end}", f"--file={os.devnull}"]
            options += ["--fsync-interval=0", "-oproto_version=1", "-opublication_names=peer"]
            discarding = timed(source.client("pg_recvlogical", *options), project.folder)
            ours = project.sync()
            (expected,) = source.sql("SELECT count(*), sum(id) FROM orders")
            expect(
                "the table", count_and_sum(project.folder / "out/default/orders", "id"), expected
            )
            return {"skipprd": ours, "`pg_recvlogical`, which discards it": discarding.time_only()}

    return comparison(repeated(bench, turn))


def scans(bench: Bench) -> list[Row]:
    rows, folder, rng = bench.scaled(1_000_000, 20), bench.empty_folder("orders"), random.Random(1)
    write_orders(folder / "0000.csv", f"FROM range({rows})", 0)
    merged, syncs = merging(bench, folder), []
    merged.sync()
    for version in range(1, bench.scaled(1500) + 1):
        ids = f"SELECT unnest({rng.sample(range(rows), 20)})"
        write_orders(folder / f"{version:04}.csv", ids, version)
        syncs.append(merged.run("sync", "--once"))
    fresh = merging(bench, folder, "fresh")
    fresh.sync()
    fresh.run("compact")
    tables = [merged.folder / TABLE, fresh.folder / TABLE]
    expect("the merged table", *(count_and_sum(table, "version") for table in tables))

    def scan_ratio(reader: str) -> str:
        run = timed_peer("iceberg_readers.compare", bench.work, reader, bench.runs or 21, *tables)
        of_merged, of_fresh = map(float, run.printed.split()[:2])
        return f"{of_merged / of_fresh:.2f}×"

    before = [seconds(summary(syncs[-100:])), live_files(tables[0]), *map(scan_ratio, READERS)]
    merged.run("compact")
    after = ["", live_files(tables[0]), *map(scan_ratio, READERS)]
    names = ["A sync", "Live files", *(f"A scan by {reader}" for reader in READERS.values())]
    return [list(row) for row in zip(names, before, after, strict=True)]


SECTION = Section(
    COMPARISON,
    {
        "append": Job("`events`", append),
        "update": Job("10,000 scattered updates of 20,000,000 rows", update),
        "backlog": Job("The backlog, in 10,000 transactions", changes, is_slow=True),
    },
)
SCANS = Section(
    ["Job", "Figure", "As the syncs left it", "After `compact`"],
    {
        "merges": Job(
            "1,500 syncs that each change 20 scattered rows of 1,000,000", scans, is_slow=True
        )
    },
)
