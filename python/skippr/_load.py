"""`skippr.load`: one load, with no config."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

from skippr import _native, _writing
from skippr._errors import ArgumentError
from skippr._progress import Progress, is_watched
from skippr._run import Event, Run

Option = str | int | bool | Sequence[str] | Mapping[str, str] | None


def load(
    source: object,
    dest: str | os.PathLike[str] | None = None,
    *,
    table: str | Sequence[str] | None = None,
    mode: Literal["append", "replace", "merge", "history"] | None = None,
    key: str | Sequence[str] = (),
    save: str | None = None,
    schema: str | None = None,
    query: str | None = None,
    fail_on: Literal["dead-letters"] | Sequence[Literal["dead-letters"]] = (),
    raw: bool = False,
    limit: int = 10,
    progress: bool | None = None,
    **options: Option,
) -> Event:
    """Loads a path, a URL, dicts, or pandas, Polars or Arrow data, and returns the report.

    The keywords are the flags of `skipprd load`, reading options included. On an error, `dest` is
    as it was. With no `dest`, it returns each table's `fields` and `first_rows`.
    """
    items, is_uniform = (None, None) if _is_place(source) else _writing.prepare(source)
    if not (dest is None or _is_place(dest)):
        raise ArgumentError("dest must be a path or a URL", fix="pass a str or a Path")
    _require_choice("mode", [mode] if mode else [], "append", "replace", "merge", "history")
    _require_choice("fail_on", _names(fail_on), "dead-letters")
    request = {
        "source": str(source) if items is None else "-",
        "destination": None if dest is None else str(dest),
        "table": None if table is None else ",".join(_names(table)),
        "mode": mode,
        "key": _names(key),
        "save": save,
        "schema": schema,
        "query": query,
        "fail_on_dead_letters": bool(fail_on),
        "raw": bool(raw),
        "options": {name: value for name, value in options.items() if value is not None},
    }
    verb = {"name": "load", "request": request, "limit": limit, "is_uniform": is_uniform}
    config = _native.locate(os.environ.get("SKIPPR_CONFIG_FILE") or None)
    run = Run(
        {"text": "", "path": str(config), "pipeline": "load", "flags": [], "verb": verb},
        Progress(is_watched() if progress is None else progress),
        None,
    )
    report = run.finish() if items is None else run.finish(lambda run: _writing.feed(run, items))
    run.raise_failure()
    return report


def _is_place(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _names(value: str | Sequence[str]) -> list[str]:
    return [name.strip() for name in (value.split(",") if isinstance(value, str) else value)]


def _require_choice(key: str, values: Sequence[str], *choices: str) -> None:
    if set(values) - set(choices):
        raise ArgumentError(f"{key} cannot be {values[0]!r}", fix=f"use {' or '.join(choices)}")
