"""Parquet, Arrow and Avro as inputs, written by pyarrow, DuckDB and fastavro."""

import gzip
import io
import random
import struct
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TINY_STEPS, avro, lines, parquet, zipped

ID = uuid.UUID("0191e3a4-7c1b-7def-8000-00000000abcd")
EVERY_TYPE = {
    "boolean": pa.array([True, None]),
    "byte": pa.array([-128, None], pa.int8()),
    "short": pa.array([32767, None], pa.int16()),
    "integer": pa.array([-(2**31), None], pa.int32()),
    "long": pa.array([2**63 - 1, None]),
    "float": pa.array([0.1, float("inf")], pa.float32()),
    "double": pa.array([0.1 + 0.2, -0.0]),
    "decimal": pa.array([Decimal("-0.050"), None], pa.decimal128(9, 3)),
    "string": pa.array(["2026-01-01", '=a,"b"\n\0é']),
    "binary": pa.array([b"\xfb\xff\0", b""]),
    "uuid": pa.array([ID.bytes, None], pa.uuid()),
    "json": pa.array(['{"a":[1,null]}', '"text"'], pa.json_()),
    "date": pa.array([-719_163, 3_000_000], pa.date32()),
    "time": pa.array([time(23, 59, 59, 999_999), None]),
    "time_ns": pa.array([1, None], pa.time64("ns")),
    "timestamp": pa.array([-1, 2**62], pa.timestamp("us", "UTC")),
    "timestamp_ns": pa.array([2**63 - 1, None], pa.timestamp("ns", "UTC")),
    "timestamp_ntz": pa.array([0, None], pa.timestamp("us")),
    "timestamp_ntz_ns": pa.array([-1, None], pa.timestamp("ns")),
    "struct": pa.array([{"n": 1}, None], pa.struct([("n", pa.int16())])),
    "array": pa.array([[1.5, None], []], pa.list_(pa.float32())),
    "map": pa.array([[(7, b"\xff"), (8, None)], []], pa.map_(pa.int32(), pa.binary())),
}


def ipc(columns, new=pa.ipc.new_file, **options):
    table, out = pa.table(columns), io.BytesIO()
    with new(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=1)
    return out.getvalue()


WRITERS = {
    "parquet": parquet,
    "gzipped parquet": lambda columns: gzip.compress(parquet(columns)),
    "arrow file": lambda columns: ipc(columns, compression="lz4"),
    "arrow stream": lambda columns: ipc(columns, pa.ipc.new_stream, compression="zstd"),
}


def assert_sink_has_every_type(project):
    (path,) = (project.root / "out/p").iterdir()
    landed = pq.read_table(path)
    for name, column in EVERY_TYPE.items():
        assert landed[name].chunk(0).equals(column), name
    assert {name: kind.split("(")[0].split("<")[0] for name, kind in project.types().items()} == {
        name: name for name in EVERY_TYPE
    }


@pytest.mark.parametrize("writer", WRITERS)
def test_every_type_lands_as_it_came(project, writer):
    project.configure(sink={})
    assert project.load("a.bin", WRITERS[writer](EVERY_TYPE)) == ""
    assert_sink_has_every_type(project)


@pytest.mark.parametrize("writer", WRITERS)
def test_typed_input_can_be_piped(project, writer):
    project.configure(connector="Stdin", sink={})
    project.sync(input=WRITERS[writer](EVERY_TYPE), text=False)
    assert_sink_has_every_type(project)


@pytest.mark.parametrize("sink", ["jsonl", "csv", "avro", "arrow"])
def test_every_type_reads_back_from_every_sink(project, sink):
    project.load("a.parquet", parquet(EVERY_TYPE))
    from_wal = project.run("df", "--output", "jsonl").stdout
    project.configure(sink={"format": sink})
    project.sync()
    assert len(list((project.root / "out/p").glob(f"*.{sink}"))) == 1
    assert project.run("df", "--output", "jsonl").stdout == from_wal
    assert '"binary":"+/8A"' in from_wal and '"date":"+10183-09-21"' in from_wal


def test_columns_without_values_keep_their_types(project):
    empty = {name: pa.nulls(1, column.type) for name, column in EVERY_TYPE.items()}
    project.configure(sink={})
    project.load("a.parquet", parquet(empty))
    (path,) = (project.root / "out/p").iterdir()
    assert pq.read_table(path).schema.types == pa.table(empty).schema.types


def test_types_that_we_lack_become_ones_that_hold_them(project):
    columns = {
        "u8": pa.array([255], pa.uint8()),
        "u64": pa.array([2**64 - 1], pa.uint64()),
        "half": pa.array([1.5], pa.float16()),
        "wide": pa.array([Decimal("1" * 50)], pa.decimal256(50, 0)),
        "seconds": pa.array([1], pa.timestamp("s", "Asia/Tokyo")),
        "span": pa.array([-1500], pa.duration("ms")),
        "words": pa.array(["007"]).dictionary_encode(),
        "runs": pa.RunEndEncodedArray.from_arrays([1], ["x"]),
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "either": pa.UnionArray.from_sparse(
            pa.array([1], "int8"), [pa.array([0]), pa.array(["b"])]
        ),
        "by_list": pa.array([[([1], 2)]], pa.map_(pa.list_(pa.int8()), pa.int8())),
    }
    project.load("a.arrow", ipc(columns))
    assert project.rows() == [
        {
            **{"u8": 255, "u64": 2**64 - 1, "half": 1.5, "wide": "1" * 50},
            **{"seconds": "1970-01-01T00:00:01Z", "span": "PT-1.500S", "words": "007", "runs": "x"},
            **{"pair": [1, 2], "either": "b", "by_list": [{"key": [1], "value": 2}]},
        }
    ]
    assert (project.types()["u8"], project.types()["u64"]) == ("short", "decimal(20,0)")


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_codecs(project, codec):
    project.load("a", parquet({"id": list(range(5000))}, compression=codec, row_group_size=999))
    assert project.ids() == list(range(5000))


def test_int96_after_2262_and_months_of_an_interval_are_kept(project):
    times = pa.array([datetime(9999, 12, 31), datetime(1500, 1, 1, 0, 0, 0, 1)])
    project.write("a.parquet", parquet({"at": times}, use_deprecated_int96_timestamps=True))
    duckdb.sql(f"COPY (SELECT INTERVAL '14 months 3 days' AS gap) TO '{project.root}/in/b.parquet'")
    project.sync()
    assert project.rows() == [
        {"at": "9999-12-31T00:00:00"},
        {"at": "1500-01-01T00:00:00.000001"},
        {"gap": "P14M3D"},
    ]


def test_first_load_widens_across_files(project):
    project.write("a.parquet", parquet({"n": pa.array([1], "int8"), "x": pa.array([0.5], "f4")}))
    project.write("b.parquet", parquet({"n": pa.array([2], "int32"), "x": [0.123456789012]}))
    project.sync()
    assert project.types() == {"n": "integer", "x": "double"}


def test_narrow_column_takes_what_fits_and_widens_for_the_rest(project):
    project.load("a.parquet", parquet({"n": pa.array([1], "int8"), "x": pa.array([0.5], "f4")}))
    assert project.load("b.csv", "n,x\n127,0.1234567\n") == ""
    assert project.types() == {"n": "byte", "x": "double"}
    project.write("c.parquet", parquet({"n": [-128, 128]}))
    project.load("d.jsonl", lines({"x": 0.123456789}))
    assert project.rows()[1:] == [
        {"n": 127, "x": Decimal("0.1234567")},
        {"n": -128},
        {"n": 128},
        {"x": Decimal("0.123456789")},
    ]


def test_bytes_fit_a_text_column_only_as_text(project):
    project.load("a.jsonl", lines({"v": "x"}))
    project.load("b.parquet", parquet({"v": ["é".encode(), b"\xff"]}))
    assert project.rows() == [{"v": "x"}, {"v": "é"}, {"v_binary": "/w=="}]


def test_row_that_breaks_a_pin_is_a_dead_letter_with_its_number(project):
    project.configure(columns={"n": "byte"})
    assert "a.parquet row 2" in project.load("a.parquet", parquet({"n": [1, 300], "s": ["a", "b"]}))
    (letter,) = project.dead_letters()
    assert (letter["record"], letter["line"]) == ('{"n":300,"s":"b"}', 2)


def test_touched_file_lands_nothing_and_appended_avro_only_its_new_records(project):
    project.configure(**TINY_STEPS)
    project.load("a.parquet", parquet({"id": [1, 2]}))
    project.load("b.avro", avro({"id": "long"}, [{"id": 3}]))
    project.write("a.parquet", parquet({"id": [1, 2]}, compression="gzip"))
    assert project.load("b.avro", avro({"id": "long"}, [{"id": 3}, {"id": 4}])) == ""
    assert project.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_codecs(project, codec):
    records = [{"id": number} for number in range(5000)]
    project.load("a", avro({"id": "int"}, records, codec=codec, sync_interval=1000))
    assert project.rows() == records


def test_avro_logical_and_complex_types(project):
    def logical(kind, meaning, **more):
        return {"type": kind, "logicalType": meaning, **more}

    instant = datetime(2026, 12, 25, 1, 2, 3, 4000, UTC)
    columns = {
        "day": (logical("int", "date"), date(1969, 12, 31), "1969-12-31"),
        "clock": (logical("int", "time-millis"), time(1, 2, 3), "01:02:03"),
        "at": (logical("long", "timestamp-millis"), instant, "2026-12-25T01:02:03.004Z"),
        "fine": (logical("long", "local-timestamp-nanos"), 1, "1970-01-01T00:00:00.000000001"),
        "price": (logical("bytes", "decimal", precision=5, scale=2), *[Decimal("-1.28")] * 2),
        "big": (logical("bytes", "big-decimal"), b"\x02\x7b\x04", Decimal("1.23")),
        "id": (logical("fixed", "uuid", name="u", size=16), ID.bytes, str(ID)),
        "gap": (logical("fixed", "duration", name="d", size=12), b"\1\0\0\0" * 3, "P1M1DT0.001S"),
        "odd": (logical("long", "unheard-of"), 5, 5),
        "suit": ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", "B"),
        "counts": ({"type": "map", "values": "int"}, {"a b": 1}, {"a b": 1}),
        "either": (["null", "string", "long"], 7, 7),
    }
    fields, record, landed = ({name: own[at] for name, own in columns.items()} for at in range(3))
    project.load("a.avro", avro(fields, [record]))
    assert project.rows() == [landed]
    types = project.types()
    assert [types[name] for name in ["fine", "price", "id", "counts"]] == [
        *["timestamp_ntz_ns", "decimal(5,2)", "uuid", "map<string,integer>"]
    ]


def test_recursive_avro_schema(project):
    chain = {"id": 1, "next": {"id": 2, "next": None}}
    project.load("a.avro", avro({"id": "int", "next": ["null", "row"]}, [chain]))
    assert project.rows() == [{"id": 1, "next": {"id": 2}}]


def test_oversized_typed_record_costs_only_itself(project):
    project.configure(limits={"record_bytes": 1000})
    records = [{"s": "a"}, {"s": "x\n" * 5000}, {"s": "b"}]
    project.write("a.avro", avro({"s": "string"}, records))
    project.load("b.parquet", parquet(pa.Table.from_pylist(records)))
    assert project.rows() == [{"s": "a"}, {"s": "b"}] * 2
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["record_too_large"] * 2


def test_cut_off_files_are_named_and_the_others_load(project):
    table = {"id": list(range(100))}
    files = {name: write(table) for name, write in WRITERS.items()}
    files["avro"] = avro({"id": "long"}, pa.table(table).to_pylist(), sync_interval=20)
    for name, body in files.items():
        project.write(name, body[:-20])
    project.write("whole", parquet({"id": [1]}))
    errors = project.sync(code=1)
    assert [name for name in files if f"cannot read in/{name}\n" not in errors] == []
    assert project.ids() == [1]


def test_damaged_files_never_crash(project):
    rng = random.Random(1)
    wholes = [
        parquet(EVERY_TYPE, compression="none"),
        ipc(EVERY_TYPE),
        WRITERS["arrow stream"](EVERY_TYPE),
    ]
    for number in range(300):
        body = bytearray(rng.choice(wholes))
        for _ in range(rng.randint(1, 4)):
            body[rng.randrange(8, len(body))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
        project.write(f"{number}.bin", bytes(body))
    errors = project.sync(code=1)
    assert "cut off or damaged" in errors and "bug" not in errors
    assert len(project.run("df", "--output", "csv").stdout) > 0


def test_float_is_widened_exactly_for_a_double_that_it_would_round(project):
    floats = pa.array([123456792.0, 0.1], "f4")
    project.configure(sink={})
    project.write("a.parquet", parquet({"wide": floats, "narrow": floats}))
    project.load("b.parquet", parquet({"wide": [0.123456789012]}))
    project.load("c.parquet", parquet({"narrow": [0.5, 19.99]}))
    assert project.duckdb("SELECT wide FROM {sink} LIMIT 2") == [(n,) for n in floats.to_pylist()]
    assert project.rows()[3:] == [{"narrow": 0.5}, {"narrow": Decimal("19.99")}]


def test_decimal_stays_one_beside_text(project):
    project.write("a.parquet", parquet({"price": [Decimal("1.50")]}))
    project.load("b.csv", "price\n2.25\n")
    assert project.types() == {"price": "decimal(38,2)"}


@pytest.mark.parametrize("write", [parquet, ipc, lambda own: zipped({"a": parquet(own)})])
def test_files_joined_in_a_pipe_are_refused(project, write):
    project.configure(connector="Stdin")
    joined = write({"id": [1, 2]}) + write({"id": [3, 4]})
    assert b"several files joined" in project.sync(input=joined, text=False, code=1)


def test_sidecars_are_skipped(project):
    project.write("_metadata", b"PAR1\x15")
    assert project.load("a.parquet", parquet({"id": [1]})) == ""


def test_wrong_row_count_in_the_footer_is_passed_over(project):
    body = parquet({"id": list(range(60))})
    # In Thrift: the file's count of rows, and then the start of its list of one row group.
    count = b"\x16\x78\x19\x1c"
    assert body.count(count) == 1
    project.load("a.parquet", body.replace(count, b"\x16\x00\x19\x1c"))
    assert project.ids() == list(range(60))


def test_dictionary_page_offset_of_zero_means_that_there_is_none(project):
    body = parquet({"id": [1, 2]}, use_dictionary=False, write_statistics=False)
    # In Thrift: the data page's offset of 4, and the start of field 13. Field 11 goes between.
    at = body.rindex(b"\x26\x08\x49")
    length = int.from_bytes(body[-8:-4], "little") + 2
    tail = body[at + 3 : -8] + length.to_bytes(4, "little") + b"PAR1"
    body = body[:at] + b"\x26\x08\x26\x00\x29" + tail
    assert pq.read_metadata(io.BytesIO(body)).row_group(0).column(0).dictionary_page_offset == 0
    project.load("a.parquet", body)
    assert project.ids() == [1, 2]


def test_big_endian_arrow_is_refused_for_that_reason(project):
    # A stream with only a schema, as FlatBuffers in which each table follows its vtable.
    message = struct.pack("<I5H2xihBxI", 16, 10, 12, 4, 6, 8, 12, 4, 1, 12)
    schema = struct.pack("<4Hih2xII4x", 8, 12, 4, 8, 8, 1, 4, 0)
    stream = struct.pack("<iI", -1, 56) + message + schema + struct.pack("<iI", -1, 0)
    assert pa.ipc.open_stream(stream).schema == pa.schema([])
    project.write("a.arrows", stream)
    said = project.sync(code=1)
    assert "big-endian" in said and "damaged" not in said
