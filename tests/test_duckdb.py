import contextlib
import signal
import subprocess
from decimal import Decimal

import duckdb
import yaml
from conftest import ids, lines, parquet, wait_for
from test_typed import EVERY_TYPE


def test_columns_have_duckdbs_own_types(project, duck_file):
    assert project.load("a.parquet", parquet(EVERY_TYPE)) == ""
    types = dict(duck_file.sql("SELECT column_name, column_type FROM (DESCRIBE p)"))
    assert [types[name] for name in ["byte", "json", "timestamp_ns", "struct", "array", "map"]] == [
        *[
            "TINYINT",
            "JSON",
            "TIMESTAMPTZ_NS",
            "STRUCT(n SMALLINT)",
            "FLOAT[]",
            "MAP(INTEGER, BLOB)",
        ]
    ]
    assert duck_file.sql("SELECT string FROM p") == [
        (own,) for own in EVERY_TYPE["string"].to_pylist()
    ]


def test_nested_columns_grow_under_a_view(project, duck_file):
    records = [
        {"o": {"select": 1}, "l": []},
        {"o": {"select": "x", "b": {"c": 2}}, "l": [{"k": 3}]},
    ]
    project.load("a.jsonl", lines(records[0]))
    duck_file.sql("CREATE VIEW v AS SELECT o.select FROM p")
    project.load("b.jsonl", lines(records[1]))
    assert duck_file.sql("SELECT o.select_string, o.b.c, l[1].k FROM p") == [
        (None, None, None),
        ("x", 2, 3),
    ]
    assert duck_file.sql("FROM v") == [(1,), (None,)]


def test_struct_of_someone_elses_table_loses_no_field(project, duck_file):
    duck_file.sql('CREATE TABLE "P" AS SELECT {a: 1, theirs: 2} AS "O"')
    project.load("a.jsonl", lines({"o": {"a": 3}}))
    assert duck_file.sql("FROM p") == [({"a": 1, "theirs": 2},), ({"a": 3, "theirs": None},)]


def test_row_that_a_table_refuses_is_a_dead_letter(project, duck_file):
    duck_file.sql("CREATE TABLE p (id integer NOT NULL, price decimal(5,2))")
    project.load(
        "a.jsonl",
        lines({"id": 1, "price": 19.99}, {"id": 2**40}, {"id": 3, "price": 0.999}, {}, {"id": 5}),
    )
    assert duck_file.sql("FROM p") == [(1, Decimal("19.99")), (5, None)]
    assert [own["failure_code"] for own in project.dead_letters()] == ["refused_by_sink"] * 3


def test_column_that_cannot_work_is_named(project, duck_file):
    duck_file.sql("CREATE TABLE p (id date)")
    project.write("a.jsonl", ids(1))
    assert '"id" is DATE' in project.sync(code=1)


def test_sync_waits_for_whoever_has_the_file_open_and_can_be_stopped(project, duck_file):
    project.write("a.jsonl", ids(1))
    with duck_file.connect():
        stopped = project.start("sync", "--once", stderr=subprocess.PIPE)
        assert b"waiting until it is free" in stopped.stderr.readline()
        stopped.send_signal(signal.SIGTERM)
        assert stopped.wait() == 1
        patient = project.start("sync", "--once", stderr=subprocess.PIPE)
        assert b"waiting until it is free" in patient.stderr.readline()
    assert (patient.wait(), duck_file.rows()) == (0, [{"id": 1}])


def test_file_is_free_between_loads(project, duck_file):
    project.write("a.jsonl", ids(1))
    sync = project.start("sync", "--log", stderr=subprocess.PIPE)
    assert any(b"delivered load" in line for line in sync.stderr)
    assert (duck_file.rows(), sync.poll()) == ([{"id": 1}], None)


def test_load_frees_the_file_while_it_reads_and_sees_what_was_written_meanwhile(project, duck_file):
    duck_file.sql("CREATE TABLE other (id bigint)")
    words = ["load", "-", "lake/main.duckdb", "--table", "p"]
    load = project.start(*words, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    # More than a pipe holds, so the load has checked the file by the time that this returns.
    load.stdin.write(ids(*range(20_000)).encode())
    load.stdin.flush()

    def has_written():
        with contextlib.suppress(duckdb.IOException):
            return duck_file.sql("CREATE TABLE p AS SELECT 7 AS id")

    wait_for(has_written)
    said = load.communicate(timeout=60)[1]
    assert (load.returncode, b"has rows" in said, duck_file.rows()) == (1, True, [{"id": 7}])


def test_two_pipelines_share_a_file_that_lies_among_their_input(project, duck_file):
    duck_file.configure(sink={"path": "in/lake.duckdb"})
    path = project.root / "skippr.yml"
    config = yaml.safe_load(path.read_text())
    path.write_text(
        yaml.safe_dump({**config, "pipelines": dict.fromkeys("pq", config["pipelines"]["p"])})
    )
    project.load("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    assert [project.rows("-p", name) for name in "pq"] == [[{"id": 1}, {"id": 2}]] * 2


def test_doctor_creates_nothing_and_names_a_missing_library(project, duck_file):
    project.run("doctor")
    assert not duck_file.path.parent.exists()
    said = project.run("doctor", env={"SKIPPR_DUCKDB_LIBRARY": "nowhere.so"}, code=1).stdout
    assert "scripts/install-duckdb" in said


def test_file_that_is_no_database_is_left_alone(project, duck_file):
    duck_file.path.parent.mkdir()
    duck_file.path.write_text("id\n1\n" * 5000)
    project.write("a.jsonl", ids(1))
    assert "not a valid DuckDB database" in project.sync(code=1)
    assert duck_file.path.read_text() == "id\n1\n" * 5000
