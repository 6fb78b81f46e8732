import time

import pyarrow.csv
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable


def upsert(folder: str, updates: str) -> float:
    catalog = SqlCatalog("peer", uri="sqlite://", warehouse=folder)
    catalog.create_namespace("peer")
    table = catalog.register_table("peer.t", StaticTable.from_metadata(folder).metadata_location)
    rows = pyarrow.csv.read_csv(updates).cast(table.schema().as_arrow())
    start = time.perf_counter()
    assert table.upsert(rows, ["id"]).rows_updated == len(rows)
    return time.perf_counter() - start
