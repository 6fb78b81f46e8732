"""Hands Python's data to the engine: as Arrow where that is exact, or else as records."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from skippr import _checkpoints
from skippr._errors import ArgumentError, DataError
from skippr._run import Run
from skippr._values import simplify


def is_frame(data: object) -> bool:
    marks = ("__arrow_c_stream__", "__arrow_c_array__", "collect_schema")
    return any(hasattr(type(data), mark) for mark in marks) or _is_of("pandas", "DataFrame", data)


def _is_of(module: str, kind: str, data: object) -> bool:
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], kind))


def prepare(data: object) -> tuple[Iterator[object], bool]:
    """Records or Arrow batches, and whether they are all batches of one schema."""
    if is_frame(data):
        return _contents(data)
    if isinstance(data, Mapping):
        return iter([data]), False
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        fix = "pass dicts, or pandas, Polars or Arrow data; a file needs a File source"
        raise ArgumentError(f"write cannot take a {type(data).__name__}", fix=fix)
    return iter(data), False


def feed(run: Run, items: Iterator[object], checkpoint: object = _checkpoints.ABSENT) -> None:
    _feed(run, items)
    # Only now, since a generator may have moved its position while it ran.
    run.job.put_end(_checkpoints.to_json(checkpoint))


def _feed(run: Run, items: Iterator[object]) -> None:
    for kind, alike in itertools.groupby(items, type):
        first = next(alike)
        same = itertools.chain([first], alike)  # noqa: B031
        if kind.__name__ == "RecordBatch" and kind.__module__.startswith("pyarrow"):
            for _ in itertools.takewhile(run.job.put_batch, same):
                run.catch_up()
        elif is_frame(first):
            for frame in same:
                _feed(run, _contents(frame)[0])
        else:
            while run.job.put_records(same, simplify):
                run.catch_up()


def _contents(frame: Any) -> tuple[Iterator[object], bool]:
    import pyarrow as pa

    if _is_of("pandas", "Series", frame) or _is_of("polars", "Series", frame):
        frame = frame.to_frame()
    if _is_of("polars", "LazyFrame", frame):
        frame = frame.collect()
    if _is_of("polars", "DataFrame", frame) and any(
        name in str(frame.dtypes) for name in ("Object", "Int128")
    ):
        return frame.iter_rows(named=True), False
    try:
        if _is_of("pandas", "DataFrame", frame):
            return _of_pandas(frame)
        if not hasattr(frame, "__arrow_c_stream__"):
            frame = pa.table(pa.record_batch(frame))
        return iter(pa.RecordBatchReader.from_stream(frame)), True
    except pa.ArrowException as error:
        what = f"cannot read the {type(frame).__name__} as a table"
        raise DataError(what, str(error), "pass named columns, or dicts") from error


def _of_pandas(frame: Any) -> tuple[Iterator[object], bool]:
    import pyarrow as pa

    levels = list(_levels_with_data(frame))
    frame = frame.reset_index(levels) if levels else frame
    names, columns = [str(name) for name in frame.columns], [column for _, column in frame.items()]
    if all(map(_has_one_type, columns)):
        arrays = [pa.array(column, from_pandas=True) for column in columns]
        return iter(pa.Table.from_arrays(arrays, names).to_batches()), True
    if len(set(names)) < len(names):
        raise DataError("two columns of the frame have one name", fix="rename one")
    values = (column.astype(object).where(column.notna(), None) for column in columns)
    return (dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)), False


def _levels_with_data(frame: Any) -> Iterator[object]:
    """Of the index, by name or else by position. Unnamed integers only number the rows."""
    for position, name in enumerate(frame.index.names):
        if name is None:
            if frame.index.get_level_values(position).inferred_type not in ("integer", "empty"):
                yield position
        elif name not in frame.columns:
            yield name


def _has_one_type(column: Any) -> bool:
    """Arrow would make mixed objects fit the first, and a period a bare number."""
    dtype = column.dtype
    if hasattr(dtype, "categories"):
        return _has_one_type(dtype.categories)
    if dtype.name != "object":
        return not dtype.name.startswith(("period", "interval", "complex", "Sparse"))
    kinds = set(map(type, column.dropna()))
    return any(kinds <= {kind} for kind in (str, bytes, date, bool, Decimal))
