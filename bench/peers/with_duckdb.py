import time
from importlib.metadata import distribution

import duckdb

from bench.peers import OUT, files_in

duckdb.sql("SET enable_progress_bar = false")


def table(folder: str) -> str:
    files, kind = files_in(folder)
    return f"read_{kind.removesuffix('l')}('{files}')"


def copy(folder: str, columns: str) -> None:
    duckdb.sql(f"COPY (SELECT {columns} FROM {table(folder)}) TO '{OUT}' (COMPRESSION zstd)")


def convert(folder: str) -> None:
    copy(folder, "*")


def convert_avro(folder: str) -> float:
    files = distribution("duckdb-extension-avro").files or []
    (extension,) = (file.locate() for file in files if file.suffix == ".duckdb_extension")
    duckdb.sql(f"LOAD '{extension}'")
    start = time.perf_counter()
    convert(folder)
    return time.perf_counter() - start


def drop(folder: str) -> None:
    copy(folder, "* EXCLUDE (member) REPLACE ({id: rider.id, city: rider.city} AS rider)")


def hash_fields(folder: str, key: str) -> None:
    """DuckDB has no HMAC, so it is spelled out in SHA-256 as RFC 2104 defines it."""
    padded = key.encode().ljust(64, b"\0")
    inner, outer = (bytes(byte ^ pad for byte in padded).hex() for pad in (0x36, 0x5C))

    def hmac(field: str) -> str:
        return (
            f"sha256(unhex('{outer}') || unhex(sha256(unhex('{inner}') || encode({field}::TEXT))))"
        )

    rider = f"{{id: {hmac('rider.id')}, city: rider.city, plan: rider.plan}}"
    copy(folder, f"* REPLACE ({hmac('event_id')} AS event_id, {rider} AS rider)")


def partition(folder: str) -> None:
    units = ["year", "month", "day", "hour"]
    parts = ", ".join(f'{unit}("at"::TIMESTAMP) AS {unit}' for unit in units)
    options = f"FORMAT parquet, COMPRESSION zstd, PARTITION_BY (kind, {', '.join(units)})"
    duckdb.sql(f"COPY (SELECT *, {parts} FROM {table(folder)}) TO 'out' ({options})")


def create_table(folder: str) -> float:
    with duckdb.connect("out/rows.duckdb") as connection:
        connection.execute("SET enable_progress_bar = false")
        start = time.perf_counter()
        connection.execute(f"CREATE TABLE bench AS FROM {table(folder)}; CHECKPOINT")
        return time.perf_counter() - start
