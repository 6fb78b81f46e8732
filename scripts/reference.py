"""Turn `skipprd config-schema` on standard input into docs/reference.md on standard output."""

import json
import sys
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
NAMES = {"string": "text", "integer": "whole number", "boolean": "`true`, `false`", "array": "list"}


def without_null(schema: Schema) -> Schema:
    options = [option for option in schema.get("anyOf", []) if option.get("type") != "null"]
    return {**options[0], **schema} if options else schema


def takes(schema: Schema) -> str:
    if choices := schema.get("enum"):
        return ", ".join(f"`{choice}`" for choice in choices if choice is not None)
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    return "`${NAME}`" if schema.get("writeOnly") else NAMES.get(kind, "map")


def rows(parent: Schema, prefix: str = "") -> Iterator[str]:
    for key, schema in parent.get("properties", {}).items():
        schema = without_null(schema)
        if "properties" in schema:
            yield from rows(schema, f"{prefix}{key}.")
            continue
        required = " (required)" if key in parent.get("required", []) else ""
        cells = [f"`{prefix}{key}`{required}", takes(schema), schema["description"]]
        yield "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def section(title: str, schema: Schema) -> str:
    about = [" ".join(schema["description"].split()), ""] if "description" in schema else []
    table = ["| Key | Takes | Meaning |", "|---|---|---|", *rows(schema)]
    return "\n".join([f"## {title}", "", *about, *table, ""])


def main() -> None:
    root = json.load(sys.stdin)["properties"]
    print("# Keys of `skippr.yml`\n")
    print("Made from the config structs; [contributing](contributing.md) has the command.\n")
    sections = [
        section("`skippr`", root["skippr"]),
        section("`pipelines.NAME`", root["pipelines"]["additionalProperties"]),
    ]
    for key, role in [("data_sources", "Source"), ("data_sinks", "Sink")]:
        for tag, schema in root[key]["additionalProperties"]["properties"].items():
            if tag != "schema_sink":
                sections.append(section(f"{role} `{tag}`", schema))
    print("\n".join(sections), end="")


if __name__ == "__main__":
    main()
