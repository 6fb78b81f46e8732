"""`peers.py PEER FOLDER` loads the folder into `out/`, and prints the time after imports."""

import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

OUT = "out/rows.parquet"


def with_duckdb(duckdb: Any, files: str, kind: str) -> None:
    duckdb.sql("SET enable_progress_bar = false")
    reader = f"read_{kind.removesuffix('l')}('{files}')"
    duckdb.sql(f"COPY (FROM {reader}) TO '{OUT}' (COMPRESSION zstd)")


def with_polars(polars: Any, files: str, kind: str) -> None:
    if kind == "xlsx":
        polars.read_excel(*Path(files).parent.iterdir()).write_parquet(OUT, compression="zstd")
        return
    scan = {
        "csv": lambda: polars.scan_csv(files, try_parse_dates=True),
        "jsonl": lambda: polars.scan_ndjson(files),
        "json": lambda: polars.read_json(*Path(files).parent.iterdir()).lazy(),
        "parquet": lambda: polars.scan_parquet(files),
    }
    scan[kind]().sink_parquet(OUT, compression="zstd")


def with_chdb(chdb: Any, files: str, kind: str) -> None:
    name = {"csv": "CSVWithNames", "parquet": "Parquet"}.get(kind, "JSONEachRow")
    chdb.query(f"INSERT INTO FUNCTION file('{OUT}') SELECT * FROM file('{files}', '{name}')")


def with_dlt(dlt: Any, files: str, kind: str) -> None:
    """Its Parquet is compressed with snappy, and its nested values are JSON."""
    readers = importlib.import_module("dlt.sources.filesystem")
    rows = readers.filesystem(os.path.dirname(files)) | getattr(readers, f"read_{kind}")()
    rows.max_table_nesting = 0
    sink = dlt.destinations.filesystem(os.path.abspath("out"))
    dlt.pipeline("bench", "state", destination=sink).run(rows, loader_file_format="parquet")


def main() -> None:
    peer, folder = sys.argv[1], Path(sys.argv[2])
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    endings, module = next(folder.iterdir()).suffixes, importlib.import_module(peer)
    start = time.perf_counter()
    globals()[f"with_{peer}"](module, f"{folder}/*{''.join(endings)}", endings[0][1:])
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
