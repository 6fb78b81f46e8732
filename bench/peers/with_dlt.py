"""dlt makes no child tables here, so its nested values are JSON. It compresses with snappy."""

import itertools
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import dlt
import pyarrow
from dlt.sources import filesystem, rest_api

from bench.peers import files_in, only_file

BATCH = 25_000


def load(rows: Any) -> None:
    sink = dlt.destinations.filesystem(os.path.abspath("out"))
    dlt.pipeline("bench", "state", destination=sink).run(rows, loader_file_format="parquet")


def convert(folder: str) -> None:
    rows = filesystem.filesystem(folder) | getattr(filesystem, f"read_{files_in(folder)[1]}")()
    rows.max_table_nesting = 0
    load(rows)


def write(folder: str) -> float:
    with open(only_file(folder), "rb") as lines:
        records = list(map(json.loads, lines))
    start = time.perf_counter()
    load(dlt.resource(records, name="rows", max_table_nesting=0))
    return time.perf_counter() - start


def api_source(url: str, workers: int | None) -> Any:
    os.environ |= {
        "NORMALIZE__WORKERS": str(workers),
        "SOURCES__DATA_WRITER__FILE_MAX_ITEMS": str(BATCH),
        "DATA_WRITER__BUFFER_MAX_ITEMS": str(BATCH),
        "SOURCES__DATA_WRITER__DISABLE_COMPRESSION": "true",
    }
    endpoint = {"path": url, "paginator": "header_link", "data_selector": "$"}
    resource = {"name": "events", "endpoint": endpoint, "max_table_nesting": 0}
    return rest_api.rest_api_source({"client": {"base_url": url}, "resources": [resource]})


def pull(url: str) -> None:
    """It normalizes on every core, so the peak memory is that of its largest process."""
    load(api_source(url, os.cpu_count()))


def pull_through_arrow(url: str) -> None:
    """Code of the user's makes Arrow tables, which dlt need not normalize. Times stay text."""

    def tables() -> Iterator[Any]:
        records = iter(api_source(url, 1))
        while batch := list(itertools.islice(records, BATCH)):
            yield pyarrow.Table.from_struct_array(pyarrow.array(batch))

    load(dlt.resource(tables))
