"""pyarrow by itself, and behind the readers of the formats that it lacks."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import fastavro
import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.json
import pyarrow.parquet
import xml2arrow
from lxml import etree

from bench.peers import OUT, only_file

ROW_GROUP = 100_000
# Neither reader of XML infers types, so they are given these.
TRIPS = pyarrow.schema(
    {
        "id": "int64",
        "started_at": "timestamp[us]",
        "ended_at": "timestamp[us]",
        "city": "string",
        "bike": "string",
        "riders": "int64",
        "km": "double",
        "fare": "double",
        "tip": "double",
        "member": "bool",
        "day": "date32",
        "note": "string",
    }
)


def write(batches: Iterator[Any]) -> None:
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(OUT, first.schema, compression="zstd") as writer:
        for batch in itertools.chain([first], batches):
            writer.write(batch)


def in_batches(records: Iterable[Any], schema: Any = None) -> Iterator[Any]:
    remaining = iter(records)
    while chunk := list(itertools.islice(remaining, ROW_GROUP)):
        batch = pyarrow.RecordBatch.from_pylist(chunk, schema)
        schema = batch.schema
        yield batch


def partition(folder: str) -> None:
    events = pyarrow.json.read_json(only_file(folder))
    at = events["at"].cast(pyarrow.timestamp("ms", "UTC"))
    events = events.set_column(events.schema.get_field_index("at"), "at", at)
    units = ["year", "month", "day", "hour"]
    for unit in units:
        events = events.append_column(unit, getattr(pyarrow.compute, unit)(at))
    pyarrow.parquet.write_to_dataset(events, "out", ["kind", *units], compression="zstd")


def convert_by_fastavro(folder: str) -> None:
    with open(only_file(folder), "rb") as file:
        write(in_batches(fastavro.reader(file)))


def convert_by_lxml(folder: str) -> None:
    def trips() -> Iterator[dict[str, str]]:
        for _, trip in etree.iterparse(only_file(folder), tag="trip"):
            yield {cell.tag: cell.text for cell in trip}
            trip.clear()

    texts = pyarrow.schema(dict.fromkeys(TRIPS.names, "string"))
    write(batch.cast(TRIPS) for batch in in_batches(trips(), texts))


def convert_by_xml2arrow(folder: str) -> None:
    kinds = {"int64": "Int64", "double": "Float64", "bool": "Boolean"}
    fields = [
        {
            "name": field.name,
            "xml_path": f"/trips/trip/{field.name}",
            "data_type": kinds.get(str(field.type), "Utf8"),
            "nullable": True,
        }
        for field in TRIPS
    ]
    table = {"name": "trips", "xml_path": "/trips", "levels": [], "fields": fields}
    Path("xml.yml").write_text(json.dumps({"tables": [table]}))
    parser = xml2arrow.XmlToArrowParser("xml.yml")
    batches = parser.parse_single_table(only_file(folder), max_rows_per_batch=ROW_GROUP)
    write(batch.cast(TRIPS) for batch in batches)
