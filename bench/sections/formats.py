"""From Avro, XML and workbooks to Parquet."""

import os
from pathlib import Path

from bench.harness.bench import Bench
from bench.harness.checks import EVENTS, TRIPS, Columns, expect_values, parquet_in
from bench.harness.loaders import Check, peer, skipprd
from bench.harness.tables import COMPARISON, Job, Row, Section, comparison
from bench.harness.tools import use
from bench.harness.turns import in_turns
from bench.workloads import Data, generate


def equal_to(bench: Bench, original: str, data: Data, columns: Columns) -> Check:
    """`data` was converted from the workload `original`."""
    source = generate(bench.folder, original, data.rows // data.copies, data.copies)

    def check(folder: Path) -> None:
        expect_values(parquet_in(folder), source, columns)

    return check


def avro(bench: Bench) -> list[Row]:
    use("duckdb_avro")
    data, older_duckdb = bench.data("avro"), {"PYTHONPATH": os.environ["DUCKDB_AVRO"]}
    check = equal_to(bench, "events", data, EVENTS)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "DuckDB 1.5 with its Avro extension": peer(
            bench, check, "with_duckdb.convert_avro", data.folder, env=older_duckdb
        ),
        "Polars": peer(bench, check, "with_polars.convert", data.folder),
        "Polars with polars-avro": peer(
            bench, check, "with_polars_plugins.convert_avro", data.folder
        ),
        "ClickHouse (chdb)": peer(bench, check, "with_chdb.convert", data.folder),
        "fastavro and pyarrow": peer(bench, check, "with_pyarrow.convert_by_fastavro", data.folder),
    }
    return comparison(in_turns(bench, loaders))


def xml(bench: Bench) -> list[Row]:
    data = bench.data("xml")
    check = equal_to(bench, "trips", data, TRIPS)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "xml2arrow and pyarrow": peer(
            bench, check, "with_pyarrow.convert_by_xml2arrow", data.folder
        ),
        "lxml and pyarrow": peer(bench, check, "with_pyarrow.convert_by_lxml", data.folder),
        "pandas": peer(bench, check, "with_pandas.convert_xml", data.folder),
    }
    return comparison(in_turns(bench, loaders))


def workbook(bench: Bench) -> list[Row]:
    data = bench.data("workbook")
    check = equal_to(bench, "trips", data, TRIPS)
    loaders = {
        "skipprd": skipprd(bench, check, data.source),
        "Polars": peer(bench, check, "with_polars.convert", data.folder),
    }
    return comparison(in_turns(bench, loaders))


SECTION = Section(
    COMPARISON,
    {
        "avro": Job("`avro`", avro),
        "xml": Job("`xml`", xml),
        "workbook": Job("`workbook`", workbook),
    },
)
