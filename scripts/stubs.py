"""Print python/skippr/_catalog.pyi, from the classes that the field catalog gives."""

import importlib
import json
import subprocess
import textwrap
from typing import Any

from skippr._options import Options, Schema, without_null
from skippr._references import ROLES

HEAD = '''\
"""Made by scripts/stubs.py from the field catalog."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal

from skippr._options import DataSink, DataSource, Options, SchemaSink
from skippr._references import DataSinkRef, DataSourceRef, DeadletterSinkRef, EnvRef
'''
SCALARS = {"string": "str | PathLike[str]", "integer": "int", "boolean": "bool", "number": "float"}
catalog: Any = importlib.import_module("skippr._catalog")


def annotation(key: str, field: Schema) -> str:
    kinds = [field["type"]] if isinstance(field["type"], str) else field["type"]
    if key in ROLES:
        name = ROLES[key].__name__
        return f"{name} | Sequence[{name}]" if "array" in kinds else name
    if field.get("writeOnly"):
        return "EnvRef"
    if "properties" in field:
        return f"{catalog.class_name(key)} | Mapping[str, object]"
    if choices := field.get("enum"):
        literals = ", ".join(json.dumps(choice) for choice in choices if choice is not None)
        return f"Literal[{literals}] | EnvRef"
    if "object" in kinds and "array" in kinds:
        return "str | Mapping[str, object] | Sequence[object] | EnvRef"
    if "object" in kinds:
        each = annotation(key, field["additionalProperties"])
        return f"{each} | Mapping[str, {each}]" if "string" in kinds else f"Mapping[str, {each}]"
    if "array" in kinds:
        return "Sequence[str] | EnvRef"
    return " | ".join([*(SCALARS[kind] for kind in kinds if kind != "null"), "EnvRef"])


def stub(name: str, kind: type[Options]) -> str:
    paragraphs = (kind.__doc__ or "").replace("\\", "\\\\").split("\n")
    doc = "\n".join(
        textwrap.fill(paragraph, 88, subsequent_indent="    ") for paragraph in paragraphs
    )
    parameters = "".join(
        f"{key}: {annotation(key, without_null(field))}"
        + ("," if key in kind._schema.get("required", []) else " | None = None,")
        for key, field in kind._schema["properties"].items()
    )
    body = f'"""{doc}\n"""\ndef __init__(self, *, {parameters}) -> None: ...'
    return f"class {name}({kind.__mro__[1].__name__}):\n{textwrap.indent(body, '    ')}\n"


def main() -> None:
    stubs = [stub(name, kind) for name, kind in catalog.CLASSES.items()]
    text = "\n".join([HEAD, f"__all__ = {[*catalog.CLASSES]}\n", *stubs])
    formatter = ["ruff", "format", "--stdin-filename", "python/skippr/_catalog.pyi"]
    subprocess.run(formatter, input=text, text=True, check=True)


if __name__ == "__main__":
    main()
