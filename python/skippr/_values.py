"""Python's own classes, brought closer to what the engine's records hold."""

import dataclasses
import enum
import os
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from skippr._errors import DataError

MAX_DIGITS = 38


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
            return None, _duration(nanoseconds)
        case _ if type(value).__name__ in ("Period", "Interval"):
            return None, str(value)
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
            return None, {
                field.name: getattr(value, field.name) for field in dataclasses.fields(value)
            }
        case _ if hasattr(value, "model_dump"):
            return None, value.model_dump()
        case _ if type(value).__module__ == "numpy":
            return _from_numpy(value)
    raise DataError(
        f"cannot write a {type(value).__name__}, so none of the records has landed",
        fix="turn it into text, a number, a dict or a list",
    )


def _duration(nanoseconds: int) -> str:
    seconds = Decimal(abs(nanoseconds)).scaleb(-9).normalize()
    return f"{'-' * (nanoseconds < 0)}PT{seconds:f}S"


def _from_numpy(value: Any) -> tuple[str | None, object]:
    """NumPy's own `tolist` drops names, and turns nanoseconds into a bare number."""
    kind = value.dtype.kind
    if value.ndim:
        return None, list(value)
    if value.dtype.names:
        return None, {name: value[name] for name in value.dtype.names}
    if kind in "Mm" and str(value) == "NaT":
        return None, None
    if kind == "M" and isinstance(value.item(), int):
        return "timestamp_ntz_ns", str(value)
    if kind == "m" and isinstance(value.item(), int):
        is_exact = str(value).endswith("nanoseconds")
        return None, _duration(value.item()) if is_exact else str(value)
    if kind == "f" and value.dtype.itemsize > 8:
        return None, Decimal(str(value))
    return None, value.item()
