import os
import statistics
import time
from collections.abc import Callable

import chdb
import polars
from pyiceberg.table import StaticTable

os.environ["POLARS_ICEBERG_PLANNER"] = "pyiceberg"


def by_chdb(folder: str, settings: str = "") -> object:
    return chdb.query(f"SELECT * FROM icebergLocal('{folder}'{settings}) FORMAT Null")


SCANS: dict[str, Callable[[str], object]] = {
    "polars": lambda folder: polars.scan_iceberg(StaticTable.from_metadata(folder)).collect(),
    "chdb-hint": lambda folder: by_chdb(folder, ", SETTINGS iceberg_use_version_hint = 1"),
    "chdb": by_chdb,
    "pyiceberg": lambda folder: StaticTable.from_metadata(folder).scan().to_arrow(),
}


def compare(reader: str, turns: str, *tables: str) -> None:
    """Prints the median seconds of a full scan of each table. They share one warm process."""

    def seconds(folder: str) -> float:
        start = time.perf_counter()
        SCANS[reader](folder)
        return time.perf_counter() - start

    # The first scan also loads the reader's code.
    seconds(tables[0])
    times = [list(map(seconds, tables)) for _ in range(int(turns))]
    print(*map(statistics.median, zip(*times, strict=True)))
