"""A cursor that falls stops its table, view or query, and upkeep that resembles a fall does not."""

import re
import shutil

import pytest
from conftest import ROOT
from source_database import SourceDatabase

TABLE = """CREATE TABLE t (id serial PRIMARY KEY, v float8 DEFAULT random(),
    at timestamptz DEFAULT now()); CREATE VIEW w AS SELECT v, id, at FROM t;
    GRANT SELECT ON t, w TO PUBLIC;"""
READ = {"tables": "t, w", "queries": {"q": "SELECT * FROM w"}, "cursor": "id"}
ALL = ["q", "t", "w"]
BACK_UP = "CREATE TABLE backup AS TABLE t"
RESTORE_DATA = "INSERT INTO t TABLE backup; SELECT setval('t_id_seq', max(id)) FROM t"
RESTORES = {"data": ["TRUNCATE t"], "whole": ["DROP TABLE t CASCADE", TABLE]}


def add(count):
    return f"INSERT INTO t SELECT FROM generate_series(1, {count});"


def fallen(said):
    return sorted(re.findall(r'cannot read (\w+): its cursor "id" has fallen', said))


@pytest.fixture
def source(database):
    return SourceDatabase(database)


@pytest.fixture(params=["owner", "plain role"])
def filled(request, source):
    """Has 20 rows, and a backup of them."""
    for statement in [TABLE, add(20), BACK_UP]:
        source.sql(statement)
    if request.param == "plain role":
        source.as_plain_role()
    source.read(**READ)
    return source


@pytest.mark.parametrize("restore", RESTORES)
@pytest.mark.parametrize(
    "since", [add(1), add(15), add(20) + "DELETE FROM t WHERE id BETWEEN 27 AND 30"]
)
def test_restore_stops_a_table_a_view_and_a_query(project, filled, restore, since):
    filled.sql(add(10))
    project.sync()
    for statement in [*RESTORES[restore], RESTORE_DATA, since]:
        filled.sql(statement)
    assert fallen(project.sync(code=1)) == ALL


@pytest.mark.parametrize("restart", ["RESTART IDENTITY", "; SELECT setval('t_id_seq', 1, false)"])
def test_refill_past_the_old_top_stops_even_a_computed_cursor(project, filled, restart):
    filled.read(queries={"q": "SELECT id + 100 AS id, v FROM w"})
    project.sync()
    filled.sql(f"TRUNCATE t {restart};" + add(30))
    assert fallen(project.sync(code=1)) == ALL


@pytest.mark.parametrize("gap", ["SELECT", "DELETE FROM t WHERE id = 2"])
def test_deleted_numbers_that_are_used_again_stop_until_they_are_moved(project, source, gap):
    source.sql(TABLE + add(60) + gap)
    source.as_plain_role()
    source.read(cursor="id")
    project.sync()
    landed = source.ids()
    source.sql("DELETE FROM t WHERE id > 20; SELECT setval('t_id_seq', 20)")
    assert project.sync() == ""
    source.sql(add(1))
    assert "give the rows that were written since higher values" in project.sync(code=1)
    source.sql("SELECT setval('t_id_seq', 60); UPDATE t SET id = DEFAULT WHERE id > 20")
    assert (project.sync(), source.ids()) == ("", [*landed, 61])


def test_deleted_rows_that_are_put_back_stop_nothing(project, filled):
    for change in ["SELECT", "DELETE FROM t WHERE id > 10", "INSERT INTO t TABLE backup OFFSET 10"]:
        filled.sql(change)
        assert project.sync() == ""
    assert filled.ids() == list(range(1, 21))


def test_numbers_below_a_deleted_stray_one_go_on(project, filled):
    for change in ["INSERT INTO t VALUES (9000)", "DELETE FROM t WHERE id = 9000", add(2), add(1)]:
        filled.sql(change)
        assert project.sync() == ""
    assert filled.ids() == [*range(1, 24), 9000]


@pytest.mark.parametrize(
    "changes",
    [
        ["ALTER SEQUENCE t_id_seq AS bigint", "UPDATE t SET v = 0 WHERE id > 17"],
        ["ALTER SEQUENCE t_id_seq AS bigint", "DELETE FROM t WHERE id = 20"],
        ["ALTER SEQUENCE t_id_seq RESTART 1000", "UPDATE t SET v = 0, at = now() WHERE id = 20"],
        ["UPDATE t SET v = 0, at = now()", "DELETE FROM t WHERE id = 20"],
        ["UPDATE t SET v = 0", "DELETE FROM t WHERE id > 15", "VACUUM FULL t"],
    ],
)
def test_upkeep_along_with_updates_and_deletes_stops_nothing(project, filled, changes):
    project.sync()
    for change in changes:
        filled.sql(change)
    assert project.sync() == ""
    filled.sql(add(1))
    [(newest,)] = filled.sql("SELECT max(id) FROM t")
    assert project.sync() == ""
    assert [filled.ids(name)[-1] for name in ALL] == [newest] * 3


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_derived_table_may_be_built_again_without_its_newest_row(project, source, cursor):
    source.sql(TABLE + add(3))
    source.read(tables="m", cursor=cursor)
    for change in [add(1), "DELETE FROM t WHERE id = 4", add(1)]:
        source.sql(change)
        source.sql("CREATE TABLE n AS TABLE t; DROP TABLE IF EXISTS m; ALTER TABLE n RENAME TO m")
        assert project.sync() == ""
    assert source.ids("m") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("has_tie", [False, True])
def test_column_dropped_before_an_upgrade_doubles_no_row(project, source, has_tie):
    shutil.copytree(ROOT / "tests/fixtures/state-2-cursor", project.root, dirs_exist_ok=True)
    source.sql("""CREATE TABLE t (n int, at date);
        INSERT INTO t VALUES (1, '2026-01-01'), (2, '2026-01-02'), (3, '2026-01-03')""")
    source.read(cursor="at")
    if has_tie:
        source.sql("INSERT INTO t VALUES (4, '2026-01-02')")
        assert "no key tells the rows apart" in project.sync(code=1)
        assert source.count() == 2
    else:
        assert "has gone" in project.sync()
        assert (project.sync(), source.count()) == ("", 3)


def test_table_that_would_share_another_in_the_sink_can_be_read_as_a_query(project, source):
    source.sql("""CREATE TABLE a_b AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id;
        CREATE SCHEMA a; CREATE TABLE a.b AS SELECT 3 AS id""")
    sink = {"sink": source.database.address | {"schema": "out"}, "sink_connector": "Postgres"}
    source.read(sink, tables="a_b, b, a.b")
    assert "would share the table out.a_b" in project.sync(code=1)
    source.read(tables="a_b, b", queries={"c": "SELECT * FROM a.b"})
    project.run("reset", "-p", "p", "--yes")
    source.sql("DROP SCHEMA out CASCADE")
    project.sync()
    assert [source.sql(f"TABLE out.{name}") for name in ("a_b", "b", "c")] == [
        [(n,)] for n in (1, 2, 3)
    ]
