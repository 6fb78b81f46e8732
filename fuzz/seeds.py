"""Write a few valid inputs for each fuzz target, in a folder per target under the given one."""

import io
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa

JSON = [
    '{"id":1,"a":[1.5,null],"inner":{"id":"2026-01-01T00:00:00Z"}}\n{"b":"\\u00e9\\n"}\n',
    "[\n {\n  \"a\": 1\n },\n {'b': None, c: NaN, /* d */}\n]\n",
]
DELIMITED = ['id,a,b\n1,"x ""y""\nz",2026-01-01\n', "Title\r\n\r\nid;a\r\n1.234,5;25/12/2026\r\n"]
XML = [
    '<?xml version="1.0"?><!DOCTYPE r [<!ENTITY e "x">]><r><m/>\n<o id="1"><a>&e;&#65;</a></o>\n'
    "<o><a><![CDATA[<]]></a><a>2</a><!-- c --><b>t <o>u</o></b></o></r>",
    '<o id="1"><a>1</a></o><o id="2"/>',
]


def avro(codec: str) -> bytes:
    columns: dict[str, tuple[Any, Any]] = {
        "a": (["null", "string", "double"], "x"),
        "b": ({"type": "map", "values": {"type": "array", "items": "int"}}, {"k": [1, 2]}),
        "c": ({"type": "bytes", "logicalType": "decimal", "precision": 9}, Decimal(5)),
        "d": ({"type": "long", "logicalType": "timestamp-millis"}, 0),
        "e": ({"type": "fixed", "name": "f", "size": 12, "logicalType": "duration"}, bytes(12)),
        "n": (["null", "r"], None),
    }
    fields = [{"name": name, "type": kind} for name, (kind, _) in columns.items()]
    record, out = {name: value for name, (_, value) in columns.items()}, io.BytesIO()
    schema = {"type": "record", "name": "r", "fields": fields}
    fastavro.writer(out, schema, [record, {**record, "n": record}], codec=codec)
    return out.getvalue()


def arrow(compression: str | None) -> bytes:
    columns = {
        "a": pa.array(["x", None]).dictionary_encode(),
        "b": pa.array([[("k", 1.5)], []], pa.map_(pa.string(), pa.float32())),
        "c": pa.array([[{"t": 1}], None], pa.list_(pa.struct([("t", pa.timestamp("ms"))]))),
        "d": pa.array([Decimal("1.5"), None]),
    }
    table, out = pa.table(columns), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(out, table.schema, options=options) as writer:
        writer.write_table(table)
    return out.getvalue()


def pgoutput() -> bytes:
    def frame(body: bytes) -> bytes:
        return b"d" + (len(body) + 4).to_bytes(4) + body

    texts = [b"t", b"-12.50", b"\\x00ff", b"0044-03-15 12:00:00.5+00 BC", b"24:00:00", b"infinity"]
    row = b"\0\x08nu" + b"".join(b"t" + len(text).to_bytes(4) + text for text in texts)
    table = bytes(4)
    messages = [b"B" + bytes(20), b"R" + table + b"public\0t\0d\0\x01\x01id\0" + bytes(8)]
    messages += [b"I" + table + b"N" + row, b"U" + table + b"K" + row + b"N" + row]
    messages += [b"D" + table + b"O" + row, b"T\0\0\0\x01\0" + table, b"C" + bytes(25)]
    return frame(b"k" + bytes(17)) + b"".join(frame(b"w" + bytes(24) + each) for each in messages)


def binlog() -> list[bytes]:
    # An array of a literal, a string and a decimal.
    document = bytes.fromhex("02 0300 1600 040100 0c0d00 0f1000 026162 f604 0201 8105")
    # The code of each type, its metadata, and a value.
    columns = [("03", "", "ffffffff"), ("f6", "0a02", "7ffffffecd"), ("0f", "0a00", "020061")]
    columns += [("12", "03", "99b8c2000004b0"), ("13", "06", "7fffffffffff"), ("0a", "", "21d40f")]
    columns += [("11", "00", "00000001"), ("10", "0201", "0201"), ("fe", "fe10", "0101")]
    columns += [("fe", "f701", "01"), ("fe", "f801", "01"), ("8c", "01", "020061")]
    columns += [("f5", "01", f"{len(document):02x}{document.hex()}")]
    codes, metadata, row = (bytes.fromhex("".join(part)) for part in zip(*columns, strict=True))
    table = bytes(8) + b"\x01d\0\x01t\0" + bytes([len(codes), *codes, len(metadata), *metadata])
    table += bytes.fromhex("0000 010180 0203000002 0503010161 0603010162")
    rows = bytes(8) + bytes([len(codes)]) + b"\xff\xff\0\0" + row
    statements = [
        b"/*!50100 ALTER */ TABLE `d`.t ADD c int DEFAULT 'a\\'', DROP PARTITION p -- c",
        b"CREATE TABLE t (FOREIGN KEY (a) REFERENCES d.u (b) ON DELETE SET NULL)",
    ]
    return [bytes([23, len(table)]) + table + rows, document, *statements]


def main() -> None:
    texts = {"json": JSON, "delimited": DELIMITED, "xml": XML}
    seeds = {target: [text.encode() for text in own] for target, own in texts.items()}
    seeds["avro"] = [avro(codec) for codec in ["null", "snappy", "deflate"]]
    seeds["arrow"] = [arrow(None), arrow("lz4")]
    seeds["pgoutput"] = [pgoutput()]
    seeds["binlog"] = binlog()
    for target, own in seeds.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(own):
            (folder / f"seed-{number}").write_bytes(b"\x11" + seed)


if __name__ == "__main__":
    main()
