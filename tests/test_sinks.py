"""What reaches a sink, as independent clients read it."""

import csv
import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow.parquet
import pytest
from conftest import TINY_STEPS, ids, lines

EVERY_TYPE = (
    '{"b":true,"l":1,"f":0.1,"d":1.00000000000000000001,"s":"é\\u0000","day":"2027-01-02",'
    '"at":"2027-01-02T03:04:05.000006Z","wall":"2027-01-02T03:04:05","o":{"t":["x",null]},'
    '"j":[1,"x"],"unknown":null}\n'
)


def files(project, pattern="*"):
    return sorted((project.root / "out/p").glob(pattern))


def test_parquet_holds_every_type(project):
    project.configure(sink={})
    project.load("a.jsonl", EVERY_TYPE)
    (file,) = files(project)
    assert pyarrow.parquet.read_table(file).to_pylist() == [
        {
            **{"b": True, "l": 1, "f": 0.1, "d": Decimal("1.00000000000000000001"), "s": "é\0"},
            "day": date(2027, 1, 2),
            "at": datetime(2027, 1, 2, 3, 4, 5, 6, UTC),
            "wall": datetime(2027, 1, 2, 3, 4, 5),
            **{"o": {"t": ["x", None]}, "j": '[1,"x"]'},
        }
    ]
    assert pyarrow.parquet.read_metadata(file).row_group(0).column(0).compression == "ZSTD"
    assert project.duckdb("SELECT typeof(j) FROM {sink}") == [("JSON",)]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_df_reads_back_from_the_sink_what_the_wal_held(project, kind):
    project.load("a.jsonl", EVERY_TYPE)
    project.load("b.jsonl", lines({"l": "x", "unknown": {"a": 1}}))
    from_wal = project.rows()
    project.configure(sink={"format": kind})
    project.sync()
    assert list(project.root.glob(".skippr/*/p/segments/*")) == []
    assert project.rows() == from_wal


def test_json_lines_sink_writes_every_typed_column(project):
    project.configure(sink={"format": "jsonl"})
    project.load("a.jsonl", lines({"a": 1, "n": None}, {"b": "x"}))
    (file,) = files(project, "*.jsonl")
    assert file.read_text() == '{"a":1,"b":null}\n{"a":null,"b":"x"}\n'


def test_field_that_comes_late_is_in_every_file_of_its_load(project):
    project.configure(sink={}, **TINY_STEPS)
    early, late = {"id": 1, "o": {"a": 1}, "l": []}, {"id": 2, "o": {"b": 2}, "l": [3], "tip": 4}
    project.load("a.jsonl", lines(early) * 20 + lines(late))
    (file,) = files(project)
    assert pyarrow.parquet.read_table(file).to_pylist() == [
        *[{"id": 1, "o": {"a": 1, "b": None}, "l": [], "tip": None}] * 20,
        {"id": 2, "o": {"a": None, "b": 2}, "l": [3], "tip": 4},
    ]
    assert project.duckdb("SELECT sum(tip), sum(o.a) FROM {sink}") == [(4, 20)]


def test_unwritable_sink_fails_clearly_and_the_next_run_finishes(project):
    project.configure(sink={})
    (project.root / "out").write_text("in the way")
    project.write("a.jsonl", ids(1, 2))
    assert "sink's folder out" in project.sync(code=1)
    (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
    assert (status["undelivered_rows"], project.ids()) == (2, [1, 2])
    (project.root / "out").unlink()
    project.sync()
    assert project.duckdb("SELECT id FROM {sink}") == [(1,), (2,)]


def test_changed_destination_needs_consent(project):
    project.configure(sink={"output_dir": "old"})
    project.load("a.jsonl", ids(1))
    project.configure(sink={})
    project.write("b.jsonl", ids(2))
    assert "--accept-new-sink" in project.sync(code=1)
    project.sync("--accept-new-sink")
    project.sync()
    assert project.duckdb("SELECT id FROM {sink}") == [(2,)]


@pytest.mark.parametrize("how", ["reset", "lost"])
def test_new_state_does_not_double_a_sink_by_accident(project, how):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    if how == "reset":
        project.run("reset", "-p", "p", "--yes")
    else:
        shutil.rmtree(project.root / ".skippr")
    assert "--append-anyway" in project.sync(code=1)
    assert len(files(project)) == 1
    project.sync("--append-anyway")
    assert project.duckdb("SELECT id FROM {sink}") == [(1,), (1,)]


def test_df_says_when_the_sink_has_lost_rows(project):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    files(project)[0].unlink()
    assert "which now has 0" in project.run("df").stderr


def test_wal_without_a_sink_is_compacted_in_order(project):
    for number in range(20):
        project.load(f"{number}.jsonl", lines({"id": number, f"f{number}": 1}))
    assert project.ids() == list(range(20))
    assert len(list(project.root.glob(".skippr/*/p/segments/*"))) < 8


@pytest.mark.parametrize("raw", [False, True])
def test_csv_keeps_formulas_as_text_unless_raw(project, raw):
    texts = ["=1+1", "+1", "-x", "@a", "\tb", "'=c", "'d", "", 'e,"f"\n', None]
    project.configure(sink={"format": "csv", "raw": raw})
    project.load("a.jsonl", lines(*({"s": text, "n": -1} for text in texts)))
    with files(project)[0].open(newline="") as file:
        header, *rows = csv.reader(file)
    escaped = [("" if raw else "'") + text for text in texts[:6]]
    assert (header, rows) == (["s", "n"], [[s, "-1"] for s in [*escaped, *texts[6:-1], ""]])
    assert [row.get("s") for row in project.rows()] == texts


def test_avro_is_read_by_fastavro_and_keeps_names_that_it_does_not_allow(project):
    record = {"größe": 1, "1st": {"a": [True, None]}, "at": "2026-01-01T00:00:00Z", "d": -(10**20)}
    project.configure(sink={"format": "avro"})
    project.load("a.jsonl", lines(record))
    with files(project)[0].open("rb") as file:
        assert list(fastavro.reader(file)) == [
            {
                "grU00F6U00DFe": 1,
                "_1st": {"a": [True, None]},
                "at": datetime(2026, 1, 1, tzinfo=UTC),
                "d": -(10**20),
            }
        ]
    assert project.rows() == [record]


def test_arrow_is_read_by_pyarrow(project):
    records = [{"id": 1, "o": {"tags": ["a"]}}, {"id": 2, "o": None}]
    project.configure(sink={"format": "arrow"})
    project.load("a.jsonl", lines(*records))
    assert pyarrow.ipc.open_file(files(project)[0]).read_all().to_pylist() == records


@pytest.mark.parametrize("format", ["csv", "avro", "arrow"])
def test_old_files_read_back_under_a_schema_that_has_grown(project, format):
    records = [{"o": {"a": 1}}, {}, {"o": {"a": 2, "b": "x"}, "n": 3}]
    project.configure(sink={"format": format})
    project.load("a.jsonl", lines(*records[:2]))
    project.load("b.jsonl", lines(records[2]))
    assert project.rows() == records
