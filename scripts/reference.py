"""Turn `skipprd config-schema` on standard input into docs/reference.md on standard output."""

import json
import sys
from collections.abc import Collection, Iterator
from typing import Any

Schema = dict[str, Any]
NAMES = {"string": "text", "integer": "whole number", "boolean": "`true`, `false`", "array": "list"}


def without_null(schema: Schema) -> Schema:
    options = [option for option in schema.get("anyOf", []) if option.get("type") != "null"]
    return {**options[0], **schema} if options else schema


def takes(schema: Schema) -> str:
    if choices := schema.get("enum"):
        return ", ".join(f"`{choice}`" for choice in choices if choice is not None)
    if "object" in schema["type"] and "array" in schema["type"]:
        return "text, or any YAML"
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
        if isinstance(each := schema.get("additionalProperties"), dict) and "properties" in each:
            # The keys that an entry shares with its parent have their rows already.
            shared = parent["properties"]
            unshared = {name: it for name, it in each["properties"].items() if name not in shared}
            yield from rows({"properties": unshared}, f"{prefix}{key}.NAME.")


def section(title: str, schema: Schema, shared: Collection[str] = ()) -> str:
    """The keys in `shared` have a section of their own."""
    about = " ".join(schema.get("description", "").split())
    keys = schema["properties"]
    if shared and all(key in keys for key in shared):
        keys = {key: field for key, field in keys.items() if key not in shared}
        about += " It takes the [reading options](#reading-options)."
    table = ["| Key | Takes | Meaning |", "|---|---|---|", *rows({**schema, "properties": keys})]
    return (
        "\n\n".join(filter(None, [f"## {title}", about, "\n".join(table if keys else [])])) + "\n"
    )


def main() -> None:
    root = json.load(sys.stdin)["properties"]
    print("# Keys of `skippr.yml`\n")
    print("Made from the config structs; [contributing](contributing.md) has the command.\n")
    reading = root["data_sources"]["additionalProperties"]["properties"]["Stdin"]["properties"]
    sections = [
        section("`skippr`", root["skippr"]),
        section("`pipelines.NAME`", root["pipelines"]["additionalProperties"]),
        section("Reading options", {"properties": reading}),
    ]
    for key, role in [
        ("data_sources", "Source"),
        ("data_sinks", "Sink"),
        ("schema_sinks", "Schema sink"),
    ]:
        for tag, schema in root[key]["additionalProperties"]["properties"].items():
            if tag != "schema_sink":
                sections.append(section(f"{role} `{tag}`", schema, reading))
    print("\n".join(sections), end="")


if __name__ == "__main__":
    main()
