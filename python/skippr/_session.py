"""`Session`: runs one pipeline, and reads what has landed."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from skippr import _checkpoints, _writing
from skippr._errors import ArgumentError, DataError
from skippr._page import Page
from skippr._progress import Progress, is_watched
from skippr._references import PipelineRef
from skippr._run import Event, Run, logger

if TYPE_CHECKING:
    import pyarrow as pa  # type: ignore[import-untyped, import-not-found, unused-ignore]


class Session:
    """A pipeline of a config, saved or not. Every call sees the config as it is then.

    `wal_storage` and `data_dir` stand in for `WAL_STORAGE` and `DATA_DIR`. `progress` shows by
    default in a terminal or a notebook. `on_event` gets each event of `--output json` as a dict.
    """

    def __init__(
        self,
        pipeline: PipelineRef,
        *,
        wal_storage: Literal["disk", "s3", "clustered"] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not isinstance(pipeline, PipelineRef):
            fix = 'pass Config.discover().get_pipeline("NAME")'
            raise ArgumentError(f"Session cannot take a {type(pipeline).__name__}", fix=fix)
        self.pipeline, self._progress, self._on_event = pipeline, progress, on_event
        self._flags = [f"--wal-storage={wal_storage}"] if wal_storage else []
        self._data_dir = None if data_dir is None else str(Path(data_dir).absolute())
        # The positions that this session has last read or written. They show when it is outrun.
        self._positions: dict[str, str | None] = {}

    def doctor(self, *, offline: bool = False) -> Event:
        """Reaches the source and the sinks, changing nothing. Returns `ok` and the `checks`."""
        return self._outcome(self._start("doctor", offline=offline))

    def discover(self) -> Event:
        """Infers and saves the schema, without loading a row. Returns the closing event."""
        return self._outcome(self._start("discover"))

    def sync(
        self,
        once: bool = False,
        *,
        fail_on: Sequence[Literal["dead-letters", "siblings"]] = (),
        accept_new_sink: bool = False,
        append_anyway: bool = False,
        accept_new_hash_key: bool = False,
        allow_shrink: bool = False,
        allow_rewrite: bool = False,
        worker: tuple[int, int] | None = None,
    ) -> Event:
        """Loads what is new, `once` or until Ctrl-C. Returns the closing event.

        In clustered mode, `worker=(I, N)` is this one of N, counted from 0.
        """
        choices = {
            "worker": worker,
            "accept_new_sink": accept_new_sink,
            "append_anyway": append_anyway,
            "accept_new_hash_key": accept_new_hash_key,
            "allow_shrink": allow_shrink,
            "allow_rewrite": allow_rewrite,
        }
        return self._outcome(
            self._start(
                "sync",
                once=once,
                fail_on=[fail_on] if isinstance(fail_on, str) else [*fail_on],
                **choices,
            )
        )

    def write(
        self,
        data: object,
        namespace: str | None = None,
        *,
        checkpoint: object = _checkpoints.ABSENT,
        append_anyway: bool = False,
        allow_shrink: bool = False,
    ) -> Event:
        """Lands dicts, or pandas, Polars or Arrow data, and returns the closing event.

        All of it is durable on return, and none of it has landed on an error. If the sink is down,
        `undelivered_rows` says how many rows wait in the WAL for the next write or sync.

        `checkpoint` is your position after these rows, as a JSON value. It is committed with them.
        If the state is new and the sink holds an earlier state's rows, that takes `append_anyway`.
        """
        has_checkpoint = _checkpoints.to_json(checkpoint) is not None
        items, is_uniform = _writing.prepare(data)
        run = self._start(
            "write",
            namespace=namespace,
            is_uniform=is_uniform,
            append_anyway=append_anyway,
            allow_shrink=allow_shrink,
            known_positions=self._positions if has_checkpoint else None,
        )
        try:
            run.finish(lambda run: _writing.feed(run, items, checkpoint))
            run.raise_failure()
        except BaseException as error:
            # A `replace` that is refused leaves its dead letters, and none of its rows.
            has_letters = run.last_event.get("dead_letters") and not isinstance(error, DataError)
            if not (run.last_event.get("total_rows") or has_letters or run.positions):
                raise
            # An error would invite a second try, which would land the rows twice.
            logger.warning("the rows are committed, in spite of a %s", type(error).__name__)
            if not isinstance(error, Exception):
                raise
        finally:
            self._positions |= run.positions
        return run.last_event

    def checkpoint(self, namespace: str | None = None) -> Any:
        """The `checkpoint` of the last `write` to this namespace that had one. None at first."""
        run = self._start("checkpoint", namespace=namespace)
        self._outcome(run)
        self._positions |= run.positions
        (position,) = run.positions.values()
        return None if position is None else json.loads(position)

    def df(self, namespace: str | None = None) -> "pa.Table":
        """Everything that has landed, each row once."""
        return self.reader(namespace).read_all()

    def reader(self, namespace: str | None = None) -> "pa.RecordBatchReader":
        """The rows of `df`, a batch at a time."""
        return _reader(self._start("rows", namespace=namespace, dead_letters=False))

    def deadletters(self, namespace: str | None = None) -> "pa.Table":
        """The records that could not land, with the reasons."""
        return _reader(self._start("rows", namespace=namespace, dead_letters=True)).read_all()

    def retry_deadletters(
        self,
        namespace: str | None = None,
        *,
        code: str | None = None,
        from_file: str | os.PathLike[str] | None = None,
        allow_stale: bool = False,
        allow_rewrite: bool = False,
    ) -> Event:
        """Reads dead letters again under today's config, or as corrected in an export.

        Returns how many have `landed`, as how many `rows`, and how many are `remaining`.
        """
        path = None if from_file is None else _absolute(from_file, "from_file")
        choices = {"allow_stale": bool(allow_stale), "allow_rewrite": bool(allow_rewrite)}
        return self._on_letters("retry", namespace, code, from_file=path, **choices)

    def export_deadletters(
        self, path: str | os.PathLike[str], namespace: str | None = None, *, code: str | None = None
    ) -> Event:
        """Writes dead letters as JSON Lines, to correct. Returns how many are `exported`."""
        return self._on_letters("export", namespace, code, path=_absolute(path, "path"))

    def drop_deadletters(self, namespace: str | None = None, *, code: str | None = None) -> Event:
        """Discards dead letters for good, without asking. Returns how many are `dropped`."""
        return self._on_letters("drop", namespace, code)

    def query(self, sql: str) -> "pa.Table":
        """DuckDB's SQL. Tables are `<pipeline>.<namespace>`, or `<pipeline>` where it has one."""
        return _reader(self._start("query", sql=sql)).read_all()

    def status(self, *, offline: bool = False) -> Event:
        """The last run, and the rows loaded and held, in all and under `["tables"]`.

        With `cdc_mode`, `log` has the lag. With `offline`, neither the source nor the sink is
        reached, and `held_rows` is None.
        """
        return self._outcome(self._start("status", offline=bool(offline)))

    def runs(self, limit: int | None = None) -> list[Event]:
        """The history of runs, latest first, each with its counts under `["tables"]`."""
        if limit is not None and not (type(limit) is int and 0 <= limit < 2**63):
            raise ArgumentError("limit must be a count", fix="pass an int from 0 up, or None")
        return list(self._outcome(self._start("runs", limit=limit))["runs"])

    def ui(self, addr: str | None = None) -> Page:
        """Serves the read-only page beside your program, until it is closed. Open its `url`.

        `addr` is a loopback `HOST:PORT`. The default is a free port.
        """
        return Page(self._start("ui", addr=addr), self.pipeline.name)

    def reset(self, *, offline: bool = False) -> Event:
        """Forgets progress, schemas and undelivered rows, without asking. The sink stays as it is.

        It drops the pipeline's replication slot, unless `offline`, and says so in `notes`.
        """
        outcome = self._outcome(self._start("reset", offline=bool(offline)))
        self._positions.clear()
        return outcome

    def rename(
        self, new_name: str, *, old_name: str | None = None, from_workspace: str | None = None
    ) -> Event:
        """Renames the pipeline with its state, in the config's file too. The session follows it.

        If the config has the new name already, `old_name` or `from_workspace` says whose state
        it takes over.
        """
        config, old_name = self.pipeline.config, old_name or self.pipeline.name
        names = {"old_name": old_name, "new_name": new_name, "from_workspace": from_workspace}
        outcome = self._outcome(self._start("rename", saves_config=config._is_read, **names))
        config._rename_unsaved(self.pipeline.name, new_name)
        self.pipeline = PipelineRef(new_name, config)
        return outcome

    def reload(
        self,
        namespace: str | None = None,
        *,
        input: str | None = None,
        drop_missing: bool = False,
        allow_rewrite: bool = False,
    ) -> Event:
        """Reads a namespace again, or the files that match the glob `input`, and replaces the rows.

        It does not ask first. Rows that the source cannot give again stay, unless `drop_missing`.
        """
        choices = {"drop_missing": drop_missing, "allow_rewrite": allow_rewrite}
        return self._outcome(self._start("reload", namespace=namespace, input=input, **choices))

    def verify(self, namespace: str | None = None, *, repair: bool = False) -> Event:
        """Compares the sink with the source. A difference raises nothing: see `["ok"]`.

        `repair` mends the keys that differ, and does not ask before it deletes rows.
        """
        return self._outcome(self._start("verify", namespace=namespace, repair=repair))

    def compact(self, namespace: str | None = None) -> Event:
        """Merges the small files of the sink's tables, and returns their counts under `["tables"]`.

        If a table fails, its error is raised once the others have had their turn.
        """
        return self._outcome(self._start("compact", namespace=namespace))

    def __repr__(self) -> str:
        return f"<Session {self.pipeline.name} of {self.pipeline.config.path}>"

    def _on_letters(
        self, action: str, namespace: str | None, code: str | None, **arguments: object
    ) -> Event:
        choice = {"namespace": namespace, "code": code}
        _require_text(choice)
        return self._outcome(self._start("dead_letters", action=action, choice=choice, **arguments))

    def _start(self, name: str, **arguments: object) -> Run:
        _require_text(arguments)
        config = self.pipeline.config
        request: dict[str, object] = {
            "text": config.to_yaml(),
            "path": str(config.path),
            "pipeline": self.pipeline.name,
        }
        request |= {
            "flags": self._flags,
            "data_dir": self._data_dir,
            "verb": {"name": name, **arguments},
        }
        return Run(
            request,
            Progress(is_watched() if self._progress is None else self._progress),
            self._on_event,
        )

    @staticmethod
    def _outcome(run: Run) -> Event:
        event = run.finish()
        run.raise_failure()
        return event


def _require_text(arguments: Mapping[str, object]) -> None:
    names = ("namespace", "old_name", "new_name", "from_workspace")
    for key in (*names, "input", "code", "sql", "addr"):
        if not isinstance(arguments.get(key), str | None):
            raise ArgumentError(f"{key} must be text", fix="pass a str")


def _absolute(path: object, key: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{key} must be a path", fix="pass a str or a Path")
    return str(Path(path).absolute())


def _reader(run: Run) -> "pa.RecordBatchReader":
    import pyarrow as pa

    def arrow() -> Iterator[object]:
        yield from (value for kind, value in run.messages() if kind in ("schema", "batch"))
        run.raise_failure()

    schema_then_batches = arrow()
    return pa.RecordBatchReader.from_batches(next(schema_then_batches), schema_then_batches)
