"""Database drivers that come as Python packages."""

from importlib.util import find_spec
from pathlib import Path

from skippr import _native


def offer_libraries() -> None:
    """Tells the engine where they are, without importing them."""
    paths = {}
    if (duckdb := find_spec("_duckdb")) and duckdb.origin:
        paths["duckdb"] = Path(duckdb.origin)
    if (snowflake := find_spec("adbc_driver_snowflake")) and snowflake.origin:
        paths["snowflake"] = Path(snowflake.origin).with_name("libadbc_driver_snowflake.so")
    _native.use_libraries(paths)
