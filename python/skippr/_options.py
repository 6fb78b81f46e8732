"""The base of every class that the field catalog gives."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from skippr import _native
from skippr._errors import ArgumentError
from skippr._references import ROLES, EnvRef, Reference

Schema = dict[str, Any]


def without_null(schema: Schema) -> Schema:
    options = [option for option in schema.get("anyOf", []) if option.get("type") != "null"]
    return {**options[0], **schema} if options else schema


class Options:
    """Keyword arguments, checked against the catalog. One that is `None` is not set."""

    _schema: ClassVar[Schema] = {}
    _tag: ClassVar[str] = ""

    def __init__(self, *positional: object, **values: object) -> None:
        if positional:
            raise ArgumentError(
                f"{type(self).__name__} takes keywords only", fix="name each argument"
            )
        self._given = {key: value for key, value in values.items() if value is not None}
        self._values = _object(values, self._schema, type(self).__name__)

    def __getattr__(self, key: str) -> Any:
        if key not in self._schema.get("properties", {}):
            raise AttributeError(f"{type(self).__name__} has no field {key!r}")
        return self._given.get(key)

    def __setattr__(self, key: str, value: object) -> None:
        if not key.startswith("_"):
            raise AttributeError(f"{type(self).__name__} cannot be changed; make a new one")
        super().__setattr__(key, value)

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in self._given.items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values == other._values

    def _references(self) -> Iterator[Reference]:
        for value in self._given.values():
            items = value if isinstance(value, list | tuple) else [value]
            yield from (item for item in items if isinstance(item, Reference))


class DataSource(Options):
    """Where records come from."""


class DataSink(Options):
    """Where rows go."""


class SchemaSink(Options):
    """A catalog that a data sink keeps in step."""


def _object(values: Mapping[str, object], schema: Schema, owner: str) -> dict[str, object]:
    known = schema.get("properties", {})
    for key in values:
        if key not in known:
            raise ArgumentError(
                f"{owner} has no keyword {key!r}", fix=_native.suggest(key, [*known])
            )
    for key in schema.get("required", []):
        if values.get(key) is None:
            raise ArgumentError(
                f"{owner} needs {key}", fix=f"add {key}=: {known[key]['description']}"
            )
    given = (key for key in known if values.get(key) is not None)
    return {key: _plain(values[key], without_null(known[key]), owner, key) for key in given}


def _plain(value: object, schema: Schema, owner: str, key: str) -> object:
    """As JSON. No message quotes the value, which may be a secret."""
    if schema.get("writeOnly") and not isinstance(value, EnvRef):
        fix = f'write {key}=EnvRef("NAME"), and set NAME in the environment or in .env'
        raise ArgumentError(f"{owner}.{key} is a secret, and cannot be plain text", fix=fix)
    if key == "data_sink" and "items" in schema and isinstance(value, list | tuple):
        return [_plain(item, {}, owner, key) for item in value]
    if key in ROLES and schema.get("type") != "object" and not isinstance(value, ROLES[key]):
        fix = f"pass what Config.{key}() or Config.get_{key}() returns"
        raise ArgumentError(f"{owner}.{key} takes a {ROLES[key].__name__}", fix=fix)
    match value:
        case EnvRef() | Reference():
            return str(value)
        case os.PathLike():
            return os.fsdecode(value)
        case Options():
            return _plain(value._given, schema, owner, key)
        case Mapping() if "properties" in schema:
            return _object(value, schema, f"{owner}.{key}")
        case Mapping():
            each = schema.get("additionalProperties", {})
            return {
                name: _plain(member, each, f"{owner}.{key}", f"[{name!r}]")
                for name, member in value.items()
            }
        case list() | tuple():
            return [_plain(item, {}, owner, key) for item in value]
        case int() | float() if not -(2**63) <= value < 2**63:
            return str(value)
        case str() | int() | float() | None:
            return value
    raise ArgumentError(
        f"{owner}.{key} cannot take a {type(value).__name__}", fix="pass text or a number"
    )
