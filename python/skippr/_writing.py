"""Hands Python's data to the engine: frames as Arrow, and all else record by record."""

import dataclasses
import enum
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from skippr._errors import ArgumentError, DataError
from skippr._run import Run

MAX_DIGITS = 38


def is_frame(data: object) -> bool:
    marks = ("__arrow_c_stream__", "__arrow_c_array__", "collect_schema")
    return any(hasattr(type(data), mark) for mark in marks) or _is_pandas(data)


def items_of(data: object) -> Iterator[object]:
    """Records, or frames."""
    if is_frame(data) or isinstance(data, Mapping):
        return iter([data])
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        fix = "pass dicts, or pandas, Polars or Arrow data; a file needs a File source"
        raise ArgumentError(f"write cannot take a {type(data).__name__}", fix=fix)
    return iter(data)


def feed(run: Run, items: Iterator[object]) -> None:
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if first and is_frame(first[0]):
        all(_feed_frame(run, frame) for frame in items)
    else:
        _feed_records(run, items)
    run.job.put_end()


def _feed_records(run: Run, records: Iterator[object]) -> bool:
    while run.job.put_records(records, simplify):
        run.catch_up()
    return True


def _feed_frame(run: Run, frame: Any) -> bool:
    import pyarrow as pa

    if not is_frame(frame):
        raise ArgumentError(
            "write cannot take frames and records together", fix="write them in two calls"
        )
    if _is_pandas(frame):
        frame = frame.reset_index() if any(frame.index.names) else frame
        try:
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        except (pa.ArrowException, OverflowError):
            # A column of mixed objects has no one type, and gets those that its values call for.
            plain = frame.astype(object).where(frame.notna(), None)
            rows = plain.itertuples(index=False, name=None)
            return _feed_records(run, (dict(zip(frame.columns, row, strict=True)) for row in rows))
    elif not hasattr(frame, "__arrow_c_stream__"):
        frame = (
            frame.collect()
            if hasattr(frame, "collect_schema")
            else pa.table(pa.record_batch(frame))
        )
    for batch in pa.RecordBatchReader.from_stream(frame):
        if not run.job.put_batch(batch):
            return False
        run.catch_up()
    return True


def _is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def simplify(value: Any) -> tuple[str | None, object]:
    """A type and the value's text; or `None` and an object that is closer to JSON."""
    match value:
        case _ if type(value).__name__ in ("NaTType", "NAType"):
            return None, None
        case date() if getattr(value, "nanosecond", 0):
            return "timestamp_ns" if getattr(
                value, "tzinfo", None
            ) else "timestamp_ntz_ns", value.isoformat()
        case time() if value.tzinfo is None:
            return "time", value.isoformat()
        case date() | time():
            return None, value.isoformat()
        case Decimal() if isinstance(exponent := value.as_tuple().exponent, int):
            text = f"{value:f}" if abs(exponent) <= MAX_DIGITS else str(value)
            return f"decimal({MAX_DIGITS},{min(max(-exponent, 0), MAX_DIGITS)})", text
        case Decimal():
            return None, float("nan" if value.is_nan() else value)
        case UUID():
            return "uuid", str(value)
        case timedelta():
            nanoseconds = value // timedelta(microseconds=1) * 1000 + getattr(
                value, "nanoseconds", 0
            )
            return None, f"PT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
        case enum.Enum():
            return None, value.value
        case bytearray() | memoryview():
            return None, bytes(value)
        case os.PathLike():
            return None, os.fspath(value)
        case Mapping():
            return None, dict(value)
        case _ if hasattr(value, "_asdict"):
            return None, value._asdict()
        case list() | tuple() | range():
            return None, list(value)
        case Set():
            return None, sorted(value, key=repr)
        case _ if dataclasses.is_dataclass(value):
            return None, {own.name: getattr(value, own.name) for own in dataclasses.fields(value)}
        case _ if hasattr(value, "model_dump"):
            return None, value.model_dump()
        case _ if type(value).__module__ == "numpy":
            return None, _from_numpy(value)
    raise DataError(
        f"cannot write a {type(value).__name__}, so none of the records has landed",
        fix="turn it into text, a number, a dict or a list",
    )


def _from_numpy(value: Any) -> object:
    """NumPy would turn nanoseconds into a bare number."""
    if value.dtype.kind not in "Mm":
        return value.tolist()
    if value.ndim:
        return list(value)
    return None if str(value) == "NaT" else str(value)
