"""`events` to Parquet, with fields dropped, fields hashed, or partitions."""

import hmac
import json
from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import EVENTS, expect, expect_values, parquet_in, query
from bench.harness.loaders import peer, skipprd
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.turns import in_turns
from bench.workloads import Data

KEY = "only-for-this-benchmark"


def dropped(bench: Bench) -> list[Row]:
    data = bench.data("events")
    kept = EVENTS | {"rider": "STRUCT(id BIGINT, city TEXT)"}
    del kept["member"]

    def check(folder: Path) -> None:
        expect_values(parquet_in(folder), data, kept)
        names = f"SELECT name FROM parquet_schema('{folder}/out/**/*.parquet')"
        expect("dropped fields", query(f"{names} WHERE name IN ('member', 'plan')"), [])

    transform = {"drop_fields": ["member", "rider.plan"]}
    loaders = {
        "skipprd": skipprd(bench, check, data.source, transform=transform),
        "DuckDB": peer(bench, check, "with_duckdb.drop", data.folder),
        "Polars": peer(bench, check, "with_polars.drop", data.folder),
        "ClickHouse (chdb)": peer(bench, check, "with_chdb.drop", data.folder),
    }
    return comparison(in_turns(bench, loaders))


def hashed_in_python(bench: Bench, data: Data) -> Data:
    """The rows that every loader should land, with hashes from the standard library."""
    expected = Data(bench.empty_folder("hashed"), data.rows)
    with (expected.folder / "events.jsonl").open("w") as file:
        for path in data.folder.iterdir():
            with path.open("rb") as lines:
                for event in map(json.loads, lines):
                    for parent, name in [(event, "event_id"), (event["rider"], "id")]:
                        text = str(parent[name]).encode()
                        parent[name] = hmac.digest(KEY.encode(), text, "sha256").hex()
                    print(json.dumps(event), file=file)
    return expected


def hashed(bench: Bench) -> list[Row]:
    data = bench.data("events")
    expected = hashed_in_python(bench, data)
    columns = EVENTS | {"rider": "STRUCT(id TEXT, city TEXT, plan TEXT)"}

    def check(folder: Path) -> None:
        expect_values(parquet_in(folder), expected, columns)

    transform = {"hash_fields": ["event_id", "rider.id"], "hash_key": "${KEY}"}
    loaders = {
        "skipprd": skipprd(bench, check, data.source, env={"KEY": KEY}, transform=transform),
        "DuckDB": peer(bench, check, "with_duckdb.hash_fields", data.folder, KEY),
        "Polars with polars-hash": peer(
            bench, check, "with_polars_plugins.hash_fields", data.folder, KEY
        ),
        "ClickHouse (chdb)": peer(bench, check, "with_chdb.hash_fields", data.folder, KEY),
    }
    return comparison(in_turns(bench, loaders))


def partitioned(bench: Bench) -> list[Row]:
    data = bench.data("events")

    def check(folder: Path) -> None:
        # DuckDB takes `kind` from the folder's name, so the checksum covers that part of the path.
        table = f"read_parquet('{folder}/out/**/*.parquet', hive_partitioning = true)"
        expect_values(table, data, EVENTS)
        hour = "make_timestamp(year::INT, month::INT, day::INT, hour::INT, 0, 0)"
        is_misplaced = f"""{hour} <> date_trunc('hour', "at"::TIMESTAMP)"""
        expect(
            "misplaced rows", query(f"SELECT count(*) FROM {table} WHERE {is_misplaced}"), [(0,)]
        )

    transform = {
        "batch_partition_fields": ["kind"],
        "batch_time_fields": ["at"],
        "batch_time_unit": "hour",
    }
    loaders = {
        "skipprd": skipprd(bench, check, data.source, transform=transform),
        "DuckDB": peer(bench, check, "with_duckdb.partition", data.folder),
        "Polars": peer(bench, check, "with_polars.partition", data.folder),
        "ClickHouse (chdb)": peer(bench, check, "with_chdb.partition", data.folder),
        "pyarrow": peer(bench, check, "with_pyarrow.partition", data.folder),
    }
    return comparison(in_turns(bench, loaders))


SECTION = Section(
    COMPARISON,
    {
        "dropped": Job("`events` without `member` and `rider.plan`", dropped),
        "hashed": Job("`events` with `event_id` and `rider.id` hashed", hashed),
        "partitioned": Job("`events` in 55 partitions, by `kind` and hour", partitioned),
    },
)
