"""The promises that every sink keeps, as an independent client sees them."""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from conftest import ids, lines, parquet, without_nulls
from test_typed import EVERY_TYPE


class Files:
    def __init__(self, project):
        self.project = project
        self.configure()

    def configure(self, **pipeline):
        self.project.configure(sink={}, **pipeline)

    def rows(self):
        paths = sorted((self.project.root / "out/p").glob("*.parquet"))
        return [row for path in paths for row in pq.read_table(path).to_pylist()]


SINKS = ["files", "bucket", "lake", "database", "duck_file", "account", "iceberg_folder"]
SINKS += [
    pytest.param(f"iceberg_{it}", marks=pytest.mark.slow) for it in ("bucket", "rest", "glue")
]


@pytest.fixture(params=SINKS)
def sink(request, project):
    return Files(project) if request.param == "files" else request.getfixturevalue(request.param)


def test_values_arrive_as_they_are(project, sink):
    decimals = ["0", "-0.00001", "10000", "9" * 33 + ".99999", "0.1"]
    record = '{"id":%d,"ok":true,"f":0.1,"d":%s,"s":"é","on":"1999-12-31",'
    record += '"at":"2027-01-02T03:04:05.000006Z","o":{"t":["x"]}}\n'
    project.load("a.jsonl", "".join(record % pair for pair in enumerate(decimals)))
    instant = datetime(2027, 1, 2, 3, 4, 5, 6, UTC)
    rest = {
        "ok": True,
        "f": 0.1,
        "s": "é",
        "on": date(1999, 12, 31),
        "at": instant,
        "o": {"t": ["x"]},
    }
    assert sink.rows() == [{"id": id, "d": Decimal(d), **rest} for id, d in enumerate(decimals)]


def test_table_names_what_the_sink_holds(project, sink):
    """The independent clients read the table `p`, which no namespace is called here."""
    settings = {"namespaces": {"rides": {"table": "p"}}, "transform": {"namespace_fields": "kind"}}
    sink.configure(**settings)
    project.load("a.jsonl", lines({"id": 1, "kind": "rides"}))
    assert sink.rows() == project.rows() == [{"id": 1, "kind": "rides"}]


def test_every_type_reads_back_as_it_stood_in_the_wal(project, sink):
    project.configure()
    columns = {name: own for name, own in EVERY_TYPE.items() if name != "string"}
    project.write("a.parquet", parquet(columns | getattr(sink, "within_its_range", {})))
    project.load("b.jsonl", '{"big":{"n":1e300},"nan":NaN}\n')
    from_wal = project.rows()
    sink.configure()
    assert project.sync() == ""
    assert project.rows() == from_wal


def test_awkward_names_and_text_stay_data(project, sink):
    texts = ["'); DROP TABLE p; --", '"', "\\N", "\\.\n", "a\tb", "$1", "\\u0000", ""]
    names = ['x"; drop', "select", "xmin", "größe", "é" * 40 + "a", "é" * 40 + "b"]
    project.load(
        "a.jsonl",
        lines(*({"id": id, **dict.fromkeys(names, s), "o": [s]} for id, s in enumerate(texts))),
    )
    expected = [[id, *[text] * len(names), [text]] for id, text in enumerate(texts)]
    assert [list(row.values()) for row in sink.rows()] == expected
    assert [list(row.values()) for row in project.rows()] == expected


def test_columns_are_added_as_the_schema_grows(project, sink):
    project.load("a.jsonl", lines({"id": 1, "n": 1, "o": {"a": 1}, "later": None}))
    project.load("b.jsonl", lines({"id": 2, "n": "x", "o": {"b": 2}, "later": True}))
    expected = [
        {"id": 1, "n": 1, "o": {"a": 1}},
        {"id": 2, "n_string": "x", "o": {"b": 2}, "later": True},
    ]
    assert without_nulls(sink.rows()) == project.rows() == expected


def test_kills_at_random_moments_give_each_row_once(project, sink):
    sink.configure(
        buffer_threshold_bytes=2000, buffer_threshold_seconds=0, limits={"first_load_bytes": 2000}
    )
    project.write("a.jsonl", ids(*range(6000)))
    for _ in project.kill_syncs(15, 0.3):
        landed = sorted(project.ids())
        assert landed == list(range(len(landed)))
    project.sync()
    assert [row["id"] for row in sink.rows()] == list(range(6000))


def test_load_that_the_log_forgot_to_finish_is_neither_repeated_nor_shown_twice(project, sink):
    project.load("a.jsonl", ids(1))
    project.write("b.jsonl", ids(2))
    state = project.root / ".skippr/default/p"
    with project.holding_segments():
        project.sync()
    commits = sorted((state / "commits").iterdir())
    last_finish = max(at for at, path in enumerate(commits) if "finish_load" in path.read_text())
    for path in commits[last_finish:]:
        path.unlink()
    assert project.ids() == [1, 2]
    project.sync()
    assert [row["id"] for row in sink.rows()] == project.ids() == [1, 2]


def test_state_from_an_older_copy_loses_no_row(project, sink):
    project.load("a.jsonl", ids(1))
    shutil.copytree(project.root / ".skippr", project.root / "copy")
    project.load("b.jsonl", ids(2))
    shutil.rmtree(project.root / ".skippr")
    (project.root / "copy").rename(project.root / ".skippr")
    (project.root / "in/b.jsonl").unlink()
    project.write("c.jsonl", ids(3))
    assert "ahead of this pipeline's state" in project.sync(code=1)
    project.sync("--append-anyway")
    assert [row["id"] for row in sink.rows()] == [1, 2, 3]


def test_lost_state_stops_before_it_doubles_the_rows(project, sink):
    project.load("a.jsonl", ids(1))
    shutil.rmtree(project.root / ".skippr")
    assert "--append-anyway" in project.sync(code=1)
    project.sync("--append-anyway")
    assert [row["id"] for row in sink.rows()] == [1, 1]


@pytest.mark.parametrize(
    ("column", "value"), [("timestamptz", "2026-01-01T00:00:00"), ("json", "123"), ("boolean", 1)]
)
def test_column_that_would_give_a_value_another_meaning_is_named(project, warehouse, column, value):
    warehouse.sql(f"CREATE TABLE p (v {column})")
    project.write("a.jsonl", lines({"v": value}))
    assert 'its column "v"' in project.sync(code=1).lower()
