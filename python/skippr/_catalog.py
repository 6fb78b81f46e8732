"""A class for each connector and each block of options, made from the field catalog."""

import inspect
import json

from skippr import _native
from skippr._options import DataSink, DataSource, Options, Schema, SchemaSink, without_null

CLASSES: dict[str, type[Options]] = {}


def class_name(key: str) -> str:
    singular = key.removesuffix("s") if key in ("namespaces", "resources") else key
    return singular.title().replace("_", "")


def block_of(field: Schema) -> Schema | None:
    """The options that a field takes, as a whole or for each of its keys."""
    field = without_null(field)
    candidates = (field, field.get("additionalProperties") or {})
    return next((candidate for candidate in candidates if "properties" in candidate), None)


def _add(name: str, base: type[Options], schema: Schema, tag: str = "") -> None:
    fields, required = schema.get("properties", {}), schema.get("required", [])
    about = schema.get("description", f"The options of a {name.lower()}.")
    lines = [f"{key}: {without_null(field)['description']}" for key, field in fields.items()]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(
            key, keyword, default=inspect.Parameter.empty if key in required else None
        )
        for key in fields
    ]
    body = {
        "__doc__": "\n".join([about, "", *lines]),
        "__module__": "skippr",
        "__signature__": inspect.Signature(parameters),
        "_schema": schema,
        "_tag": tag,
    }
    CLASSES[name] = type(name, (base,), body)
    for key, field in fields.items():
        if (block := block_of(field)) and class_name(key) not in CLASSES:
            _add(class_name(key), Options, {**block, "description": field["description"]})


def _add_all(root: Schema) -> None:
    _add("Pipeline", Options, root["pipelines"]["additionalProperties"])
    for section, base in [
        ("data_sources", DataSource),
        ("data_sinks", DataSink),
        ("schema_sinks", SchemaSink),
    ]:
        for tag, schema in root[section]["additionalProperties"]["properties"].items():
            if tag != "schema_sink":
                _add(base.__name__ + tag, base, schema, tag)


_add_all(json.loads(_native.config_schema())["properties"])
globals().update(CLASSES)
__all__ = [*CLASSES]
