"""A sink follows the types that a database source newly declares."""

from datetime import UTC, datetime

import pytest
from source_database import SourceDatabase

DUCKDB = {"sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}
TABLE = """CREATE TABLE t (id int PRIMARY KEY, v {}, at timestamp);
    INSERT INTO t VALUES (1, {}, '2026-01-01 10:00'), (2, NULL, '2026-01-02 10:00');"""
TO_INSTANTS = "ALTER TABLE t ALTER at TYPE timestamptz USING at AT TIME ZONE 'Europe/Paris'"
INSTANTS = [(1, "2026-01-01T09:00:00Z"), (2, "2026-01-02T09:00:00Z")]


@pytest.fixture
def source(database):
    source = SourceDatabase(database)
    source.sql(TABLE.format("int", 7))
    return source


def into_postgres(source):
    sink = source.database.address | {"schema": "copy"}
    return {"sink": sink, "sink_connector": "Postgres"}


def times(project):
    return sorted((row["id"], row.get("at")) for row in project.rows())


@pytest.mark.parametrize(
    ("declared", "value", "followed"),
    [
        ("bigint", 8, "long"),
        ("numeric(14,2)", 8, "decimal(14,2)"),
        ("double precision", 8, "double"),
        ("text", "8", "string"),
    ],
)
@pytest.mark.parametrize("mode", ["append", "merge"])
def test_type_that_converts_exactly_is_followed(source, project, mode, declared, value, followed):
    source.read({"write_mode": mode, **DUCKDB}, cursor="id")
    project.sync()
    source.sql(f"DELETE FROM t WHERE id = 1; ALTER TABLE t ALTER v TYPE {declared}")
    source.sql("INSERT INTO t VALUES (3, '8')")
    project.sync()
    assert project.types() == {"id": "integer", "v": followed, "at": "timestamp_ntz"}
    rows = sorted(project.rows(), key=lambda row: row["id"])
    assert [row.get("v") for row in rows] == [type(value)(7), None, value]


@pytest.mark.parametrize("mode", ["append", "merge", "replace"])
def test_timestamp_that_gains_a_zone_is_read_again(source, project, mode):
    source.read({"write_mode": mode, **into_postgres(source)}, cursor="id")
    project.sync()
    source.sql(TO_INSTANTS)
    assert "read again" in project.sync()
    assert project.sync() == ""
    assert source.sql("TABLE copy.t EXCEPT TABLE t") == []
    assert times(project) == INSTANTS


def test_merged_row_that_the_source_has_lost_keeps_its_old_value(source, project):
    merge = {"write_mode": "merge", "order_by": "at"}
    source.read(merge | into_postgres(source), cursor="at")
    project.sync()
    source.sql(f"DELETE FROM t WHERE id = 1; {TO_INSTANTS}")
    project.run("discover", "-p", "p")
    assert "at_timestamp_ntz" in project.sync()
    assert source.sql("SELECT id, at, at_timestamp_ntz FROM copy.t ORDER BY id") == [
        (1, None, datetime(2026, 1, 1, 10)),
        (2, datetime(2026, 1, 2, 9, tzinfo=UTC), None),
    ]


def test_appended_history_stops_rather_than_lose_a_row(source, project):
    source.sql("CREATE TABLE other (id int); INSERT INTO other VALUES (1)")
    source.read({"sink": {}}, tables=["t", "other"], cursor="id")
    project.sync()
    source.sql(f"DELETE FROM t WHERE id = 1; {TO_INSTANTS}; INSERT INTO other VALUES (2)")
    said = project.sync(code=1)
    assert "no longer gives 1 of the table's rows" in said
    assert (source.ids(), source.ids("other")) == ([1, 2], [1, 2])
    project.run("reload", "-p", "p", "--namespace", "t", "--yes", code=1)
    project.run("reload", "-p", "p", "--namespace", "t", "--yes", "--drop-missing")
    project.sync()
    assert project.rows("--namespace", "t") == [{"id": 2, "at": INSTANTS[1][1]}]


def test_values_of_a_dropped_column_are_not_lost_to_a_new_reading(source, project):
    source.read({"sink": {}}, cursor="id")
    project.sync()
    source.sql(f"ALTER TABLE t DROP v; {TO_INSTANTS}")
    assert "their values of v" in project.sync(code=1)
    assert [row.get("v") for row in project.rows()] == [7, None]


def test_earlier_json_of_an_appended_row_is_not_lost(source, project):
    source.sql("""ALTER TABLE t ADD body jsonb DEFAULT '{"s": "draft", "aa": 1}'""")
    source.read(into_postgres(source), cursor="id")
    project.sync()
    project.run("reload", "-p", "p", "--namespace", "t", "--yes")
    source.sql("""UPDATE t SET body = '{"s": "paid"}' WHERE id = 1""")
    project.run("reload", "-p", "p", "--namespace", "t", "--yes", code=1)
    assert [row["body"]["s"] for row in project.rows()] == ["draft", "draft"]


def test_reload_keeps_the_versions_that_a_table_has_appended(source, project):
    source.read({"sink": {}}, cursor="at")
    project.sync()
    project.run("reload", "-p", "p", "--namespace", "t", "--yes")
    source.sql("UPDATE t SET v = 8, at = '2026-02-01' WHERE id = 1")
    project.sync()
    project.run("reload", "-p", "p", "--namespace", "t", "--yes", code=1)
    assert source.ids() == [1, 1, 2]
