"""`Config`: changes to a `skippr.yml`, made by the merge that `skipprd connect` uses."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from skippr import _native
from skippr._catalog import Pipeline
from skippr._errors import ArgumentError, ConfigError
from skippr._options import DataSink, DataSource, Options, SchemaSink
from skippr._references import (
    DataSinkRef,
    DataSourceRef,
    DeadletterSinkRef,
    EnvRef,
    PipelineRef,
    Reference,
    SchemaSinkRef,
)

Ref = TypeVar("Ref", bound=Reference)
Edit = dict[str, Any]


@dataclass(frozen=True)
class LocalStorage:
    """State in `.skippr/` beside the config."""


@dataclass(frozen=True)
class S3Storage:
    """State in a bucket."""

    bucket: str | EnvRef


@dataclass(frozen=True)
class SledStore:
    """Commits with the rest of the state."""


@dataclass(frozen=True)
class DynamoDbStore:
    """Commits in a DynamoDB table."""

    table: str | EnvRef


@dataclass(frozen=True)
class CloudTablesStore:
    """Commits in the state bucket, under this name."""

    name: str | EnvRef


class Config:
    """Pipelines and their connectors. `Config()` starts empty, and writes nothing before `save`.

    Each field that is passed replaces that field. All else in the file stays, comments too.
    """

    def __init__(self) -> None:
        self._path = _native.locate(os.environ.get("SKIPPR_CONFIG_FILE") or None).absolute()
        self._is_read = False
        self._edits: list[Edit] = []

    @classmethod
    def discover(cls) -> "Config":
        """The config that `skipprd` would use here, or an empty one that will be saved there."""
        return cls()._read()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Config":
        """The config in this file."""
        config = cls()
        config._path = Path(path).expanduser().absolute()
        if not config._path.is_file():
            raise ConfigError(
                f"there is no file {config._path}", fix="correct the path, or start with Config()"
            )
        return config._read()

    @property
    def path(self) -> Path:
        """The file. Relative paths, `.env` and the state start from its folder."""
        return self._path

    def workspace(self, name: str) -> "Config":
        """Keeps the state of these pipelines apart from others of the same name."""
        return self._edit(_set("skippr", "workspace", value=name))

    def storage(self, storage: LocalStorage | S3Storage) -> "Config":
        """Chooses where state is kept."""
        _require(storage, "storage", LocalStorage, S3Storage)
        mode = "s3" if isinstance(storage, S3Storage) else "local"
        bucket = [
            _set("skippr", "skippr_s3_bucket", value=str(name)) for name in vars(storage).values()
        ]
        return self._edit(_set("skippr", "skipprd_el_storage_mode", value=mode), *bucket)

    def store(self, store: SledStore | DynamoDbStore | CloudTablesStore) -> "Config":
        """Chooses where commits are kept."""
        kinds = {SledStore: "sled", DynamoDbStore: "dynamodb", CloudTablesStore: "cloud-tables"}
        _require(store, "store", *kinds)
        name = dict(("name", str(table)) for table in vars(store).values())
        return self._edit(_set("skippr", "store", value={"type": kinds[type(store)], **name}))

    def data_source(self, name: str, source: DataSource) -> DataSourceRef:
        """Adds or changes a source."""
        return self._register(DataSourceRef(name, self), source, DataSource)

    def data_sink(
        self, name: str, sink: DataSink, *, schema_sink: SchemaSinkRef | None = None
    ) -> DataSinkRef:
        """Adds or changes a sink, and the catalog that it keeps in step."""
        wiring = []
        if schema_sink is not None:
            _require(schema_sink, "schema_sink", SchemaSinkRef)
            wiring = [
                _set(
                    "data_sinks",
                    name,
                    "schema_sink",
                    value=str(self._own(schema_sink)),
                )
            ]
        return self._register(DataSinkRef(name, self), sink, DataSink, *wiring)

    def schema_sink(self, name: str, sink: SchemaSink) -> SchemaSinkRef:
        """Adds or changes a catalog."""
        return self._register(SchemaSinkRef(name, self), sink, SchemaSink)

    def deadletter_sink(self, name: str, sink: DataSink) -> DeadletterSinkRef:
        """Adds or changes a sink for the records that cannot land."""
        return self._register(DeadletterSinkRef(name, self), sink, DataSink)

    def pipeline(self, name: str, pipeline: Pipeline) -> PipelineRef:
        """Adds or changes a pipeline."""
        _require(name, "name", str)
        _require(pipeline, "pipeline", Pipeline)
        for reference in pipeline._references():
            self._own(reference)
        self._edit(
            *(
                _set("pipelines", name, key, value=setting)
                for key, setting in pipeline._values.items()
            )
        )
        return PipelineRef(name, self)

    def get_data_source(self, name: str) -> DataSourceRef:
        return self._get(DataSourceRef, name)

    def get_data_sink(self, name: str) -> DataSinkRef:
        return self._get(DataSinkRef, name)

    def get_schema_sink(self, name: str) -> SchemaSinkRef:
        return self._get(SchemaSinkRef, name)

    def get_deadletter_sink(self, name: str) -> DeadletterSinkRef:
        return self._get(DeadletterSinkRef, name)

    def get_pipeline(self, name: str) -> PipelineRef:
        return self._get(PipelineRef, name)

    def to_yaml(self) -> str:
        """What a `Session` runs: any file that was loaded or saved, with later changes."""
        return _native.merged(self._path, self._is_read, _in_order(self._edits))

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Merges the changes into the file in one step, and returns its path.

        If the config has a file already, another path gets a copy.
        """
        target = self._path if path is None else Path(path).expanduser().absolute()
        is_copy = self._is_read and self._path.exists() and target != self._path
        whole = [{"include": _native.merged(self._path, True, "[]")}] if is_copy else []
        _native.save(target, _in_order([*whole, *self._edits]))
        if not is_copy:
            self._path, self._is_read, self._edits = target, True, []
        return target

    def __repr__(self) -> str:
        return f"<Config {self._path}{', not saved' if self._edits else ''}>"

    def _read(self) -> "Config":
        self._is_read = True
        return self._edit()

    def _edit(self, *edits: Edit) -> "Config":
        _native.merged(self._path, self._is_read, _in_order([*self._edits, *edits]))
        self._edits += edits
        return self

    def _rename_unsaved(self, old: str, new: str) -> None:
        for keys, _ in (edit["set"] for edit in self._edits if "set" in edit):
            if keys[:2] == ["pipelines", old]:
                keys[1] = new

    def _register(self, reference: Ref, options: Options, kind: type, *more: Edit) -> Ref:
        _require(reference.name, "name", str)
        _require(options, reference.role, kind)
        entry = {
            "role": reference.role,
            "tag": options._tag,
            "name": reference.name,
            "fields": options._values,
        }
        self._edit({"entry": entry}, *more)
        return reference

    def _own(self, reference: Ref) -> Ref:
        other = reference.config
        if other is not self and not (
            self._is_read and other._is_read and other._path == self._path
        ):
            fix = f"add it to this one, or use get_{reference.role}()"
            raise ConfigError(f"{reference} belongs to another Config", fix=fix)
        return self._get(type(reference), reference.name)

    def _get(self, kind: type[Ref], name: str) -> Ref:
        names = _native.names_in(self.to_yaml(), self._path, f"{kind.role}s")
        if name not in names:
            raise ConfigError(
                f"{self._path} has no {kind(name, self)}", fix=_native.suggest(name, names)
            )
        return kind(name, self)


def _set(*keys: str, value: object) -> Edit:
    return {"set": [[*keys], value]}


def _in_order(edits: list[Edit]) -> str:
    """A new file gets its sections in the order that `connect` gives them."""
    first = ["include", "skippr", "pipelines"]

    def rank(edit: Edit) -> int:
        section = edit["set"][0][0] if "set" in edit else next(iter(edit))
        return first.index(section) if section in first else len(first)

    return json.dumps(sorted(edits, key=rank))


def _require(value: object, argument: str, *kinds: type) -> None:
    if not isinstance(value, kinds):
        fix = f"pass a {' or '.join(kind.__name__ for kind in kinds)}"
        raise ArgumentError(f"{argument} cannot take a {type(value).__name__}", fix=fix)
