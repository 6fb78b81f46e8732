"""Patterns in `tables`, `exclude_tables`, and settings for single tables."""

import json

import pytest
import yaml
from pysqlbridge.tds.result import NVarChar
from source_database import SourceDatabase
from sqlserver import INT, PASSWORD, little, result


@pytest.fixture
def source(database):
    return SourceDatabase(database)


def namespaces(project):
    shown = json.loads(project.run("metadata", "show").stdout)["namespaces"]
    return {namespace["namespace"] for namespace in shown}


def test_pattern_follows_the_base_tables_as_they_come_and_go(project, source):
    source.sql("""CREATE SCHEMA a; CREATE SCHEMA b;
        CREATE TABLE a.orders AS SELECT 1 AS id, 5 AS version;
        CREATE TABLE "Plain.t" AS SELECT 2 AS id;
        CREATE TABLE parted (id int) PARTITION BY RANGE (id);
        CREATE TABLE parted_1 PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (3);
        CREATE VIEW seen AS SELECT 4 AS id; CREATE MATERIALIZED VIEW kept AS SELECT 4 AS id;
        CREATE TABLE _skippr_loads AS SELECT 4 AS id; CREATE TABLE a.tmp_1 AS SELECT 4 AS id""")
    source.read(tables=["*.*", "parted"], exclude_tables=["TMP_*"], cursor="version")
    source.read(cursors={"parted": ""})
    project.run("doctor")
    with source.transaction() as other:
        other.execute("CREATE TEMPORARY TABLE fleeting AS SELECT 4 AS id")
        assert project.sync() == ""
    assert namespaces(project) == {"orders", "Plain.t", "parted"}

    source.sql("CREATE TABLE b.orders AS SELECT 6 AS id; INSERT INTO a.orders VALUES (7, 6)")
    assert project.sync() == ""
    source.sql("DROP TABLE a.orders; INSERT INTO b.orders VALUES (8)")
    assert "the table a.orders has gone" in project.sync()
    source.sql("CREATE TABLE orders AS SELECT 9 AS id")
    source.read(exclude_tables=["tmp_*", "a.orders"])
    assert project.sync() == ""
    assert {name: source.ids(name) for name in namespaces(project)} == {
        "orders": [1, 7],
        "b.orders": [6, 8],
        "public.orders": [9],
        "Plain.t": [2],
        "parted": [3],
    }


def test_named_table_keeps_its_place_under_a_pattern_and_a_dropped_one_its_rows(project, source):
    source.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u AS SELECT 2 AS id")
    source.read(tables="T")
    project.sync()
    source.read(tables="public.*")
    assert (project.sync(), source.count(), namespaces(project)) == ("", 2, {"T", "u"})
    source.sql("DROP TABLE t, u")
    source.read({"write_mode": "replace"})
    assert "public.u has gone" in project.sync()
    assert source.ids("u") == [2]


def test_mistakes_are_named_and_spare_the_other_tables(project, source):
    source.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE secrets AS SELECT 2 AS id")
    source.read(tables=["public.*", "pubilc.*"], exclude_tables="secerts")
    for said in [project.sync(code=1), project.run("doctor", code=1).stdout]:
        assert '"pubilc.*" in `tables` matches no table' in said
        assert 'did you mean "public.*"' in said
        assert "may be meant for public.secrets" in said
    assert namespaces(project) == {"t"}
    source.read(tables="public.*", exclude_tables="secrets", lookback={"tt": 5})
    assert '`lookback` names "tt"' in project.sync()
    for keys, words in [
        ({"tables": "t"}, "`tables` has none"),
        ({"tables": "db.public.*"}, "another database"),
        ({"tables": "t", "exclude_tables": []}, '`lookback` names "tt"'),
    ]:
        source.read(**keys)
        assert words in project.sync(code=1)


def test_lookback_is_for_single_tables(project, source):
    source.sql("""CREATE TABLE t AS SELECT n AS id, 0 AS v FROM generate_series(1, 9) AS n;
        CREATE TABLE u AS TABLE t; CREATE TABLE dated AS SELECT 1 AS id, current_date AS day""")
    source.read(tables="*", cursor="id", cursors={"dated": "day"}, lookback=1)
    flags = ["--lookback", "public.t=5", "--lookback", "dated=3d", "--lookback", "1"]
    project.run("connect", "data-source", "postgres", "-p", "p", "--name", "s", *flags)
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    assert set(config["data_sources"]["s"]["Postgres"]["lookback"]) == {"public.t", "dated", "*"}
    project.sync()
    source.sql("UPDATE t SET v = 1; UPDATE u SET v = 1")
    assert project.sync() == ""
    assert (source.ids("t").count(4), len(source.ids("t")), len(source.ids("u"))) == (2, 15, 11)


def test_new_type_does_not_hide_a_new_column(project, source):
    source.sql("CREATE TABLE t (id serial, v int); INSERT INTO t (v) VALUES (1)")
    source.read(cursor="id")
    project.sync()
    source.sql("ALTER TABLE t ALTER v TYPE numeric(20, 2), ADD w int DEFAULT 1")
    assert '"w" is a new column' in project.sync()


def test_sql_server_lists_its_tables_and_steps_through_their_keys(project, sqlserver):
    def rows(sql):
        ranges = {"< 3": [1, 2], ">= 3": [3]}
        ids = next((ids for end, ids in ranges.items() if sql.endswith(end)), [])
        return result({"id": INT}, *([little(id, 4)] for id in ids))

    text = NVarChar(400)
    sqlserver.answers = {
        "sys.tables": result(dict.fromkeys("abc", text), ["dbo", "t", "yes"], ["x", "u", "no"]),
        "is_primary_key": result({"name": text}, ["id"]),
        "[id] > 3 ORDER BY [id] OFFSET 2 ROWS": result({"id": INT}),
        "ORDER BY [id] OFFSET 2 ROWS": result({"id": INT}, [little(3, 4)]),
        "FROM [dbo].[t]": rows,
    }
    project.env |= {"PASSWORD": PASSWORD, "SKIPPR_TEST_RANGE_ROWS": "2"}
    login = {"host": "localhost", "port": sqlserver.port, "user": "reader", "trust_cert": True}
    project.configure(login | {"password": "${PASSWORD}", "tables": "*"}, connector="Mssql")
    assert (project.sync(), project.ids()) == ("", [1, 2, 3])
