"""The Postgres source, and through it what every database source does."""

import shutil
from decimal import Decimal
from urllib.parse import quote

import pytest
from conftest import ROOT
from postgres import PASSWORD

DUCKDB = {"sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}


@pytest.fixture
def read(project, database):
    def configure(source, **rest):
        project.configure(database.address | source, connector="Postgres", **rest)

    return configure


def test_tables_and_queries_keep_their_types(project, database, read):
    database.sql("""CREATE SCHEMA s; CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE s."Mixed" AS SELECT 1::int2 AS "A b", 0.1::real AS f, (-12.30)::numeric(9,2) AS d, '007' AS t,
            '{"a": [1]}'::jsonb AS j, 'ok'::mood AS m, '\\xff'::bytea AS b, '0001-01-01'::date AS day;
        CREATE TABLE empty (id int)""")
    read(
        {
            "tables": ["s.Mixed", "EMPTY"],
            "queries": {"sums": "SELECT sum(n) AS total FROM (VALUES (1.5), (2.25)) AS v (n); "},
        }
    )
    project.run("doctor")
    assert "namespaces=3" in project.run("discover", "-p", "p").stdout
    assert project.sync() == ""
    assert project.rows("--namespace", "Mixed") == [
        {
            "a_b": 1,
            "f": Decimal("0.1"),
            "d": Decimal("-12.30"),
            "t": "007",
            "j": {"a": [1]},
            "m": "ok",
            "b": "/w==",
            "day": "0001-01-01",
        }
    ]
    assert project.rows("--namespace", "sums") == [{"total": Decimal("3.75")}]
    for kind in ["a_b: short", "d: decimal(9,2)", "total: decimal(38,9)"]:
        assert kind in project.run("schema").stdout


def test_decimals_of_every_size_are_exact(project, database, read):
    values = [
        "0",
        "0.00001",
        "-1",
        "10000",
        "9999.9999",
        "100000000.5",
        "9" * 33 + ".99999",
        "0.1234",
    ]
    database.sql(f"CREATE TABLE t AS SELECT unnest(array[{', '.join(values)}])::numeric(38,5) AS v")
    read({"tables": "t"})
    project.sync()
    assert [row["v"] for row in project.rows()] == [Decimal(own) for own in values]


def test_value_that_its_type_cannot_hold_is_not_lost(project, database, read):
    database.sql(
        "CREATE TABLE t AS SELECT n AS id, 1::numeric(5,1) AS d, '2026-01-01'::date AS day FROM generate_series(1, 20000) AS n"
    )
    database.sql("INSERT INTO t VALUES (20001, 'NaN', 'infinity')")
    read({"tables": "t"}, buffer_threshold_bytes=1000)
    project.sync()
    rows = project.rows()
    assert [row["id"] for row in rows] == list(range(1, 20_002))
    assert list(rows[-1].values()) == [20_001, "NaN", "infinity"]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int", [1, 2, 3]),
        ("timestamptz", [f"'2026-01-01 00:00:00.00000{n}'" for n in (1, 2, 3)]),
        ("date", [f"'2026-01-0{n}'" for n in (1, 2, 3)]),
    ],
)
def test_rows_that_tie_with_the_cursor_or_have_none_land_once(
    project, database, read, kind, values
):
    low, top, later = values
    database.sql(
        f"CREATE TABLE t (id int, at {kind}); INSERT INTO t VALUES (1, {low}), (2, {top}), (3, NULL)"
    )
    read({"tables": "t", "cursor": "at"})
    project.sync()
    database.sql(
        f"ALTER TABLE t ADD extra int DEFAULT 7; INSERT INTO t VALUES (2, {top}), (4, {top}), (5, NULL)"
    )
    project.sync()
    database.sql(f"INSERT INTO t VALUES (6, {later})")
    assert project.sync() + project.sync() == ""
    assert sorted(project.ids()) == [1, 2, 2, 3, 4, 5, 6]


def test_lookback_catches_a_late_commit(project, database, read):
    database.sql(
        "CREATE TABLE t (id int, at timestamp); INSERT INTO t VALUES (0, '2026-01-01 10:00'), (1, '2026-01-01 11:58')"
    )
    source = {
        "queries": {"q": "WITH x AS (SELECT * FROM t) SELECT * FROM x -- all"},
        "cursor": "at",
    }
    read(source | {"lookback": "5m"})
    with database.server.connect(database.name) as slow, slow.transaction():
        slow.execute("INSERT INTO t VALUES (2, '2026-01-01 11:59')")
        database.sql("INSERT INTO t VALUES (3, '2026-01-01 12:00')")
        project.sync()
    read(source | {"lookback": "1d"})
    assert (project.sync(), project.ids()) == ("", [0, 1, 3, 2])


@pytest.mark.parametrize(
    ("mode", "expected"), [("merge", [(1, 1, "new"), (1, 2, "gone")]), ("replace", [(1, 1, "new")])]
)
def test_merge_goes_by_the_primary_key_and_replace_reads_all(
    project, database, duck_file, read, mode, expected
):
    database.sql(
        """CREATE TABLE t ("A" int, b int, v text, at serial, PRIMARY KEY ("A", b)); INSERT INTO t VALUES (1, 1, 'old'), (1, 2, 'gone')"""
    )
    read({"tables": "t", "cursor": "at"}, write_mode=mode, **DUCKDB)
    project.sync()
    database.sql("UPDATE t SET v = 'new', at = 9; DELETE FROM t WHERE b = 2")
    project.sync()
    project.sync()
    assert duck_file.sql("SELECT a, b, v FROM t ORDER BY b") == expected


def test_kills_give_each_row_once(project, database, read):
    database.sql("CREATE TABLE t (id serial, pad text)")
    read({"tables": "t", "cursor": "id"}, sink={}, buffer_threshold_bytes=100_000)
    for _ in project.kill_syncs(8, 0.5):
        database.sql("INSERT INTO t (pad) SELECT md5(n::text) FROM generate_series(1, 10000) AS n")
    project.sync()
    assert sorted(project.ids()) == list(range(1, 80_001))


def test_query_that_fails_halfway_lands_nothing_and_spares_the_others(project, read):
    read(
        {
            "queries": {
                "a": "SELECT 1 / (90000 - n) AS v FROM generate_series(1, 90000) AS n",
                "b": "SELECT 1 AS id",
            }
        },
        buffer_threshold_bytes=1000,
    )
    assert "cannot read a: a statement failed" in project.sync(code=1)
    assert project.rows() == [{"id": 1}]


def test_snapshot_reads_all_queries_at_one_moment(project, read):
    read(
        {
            "queries": dict.fromkeys(
                "ab", "SELECT now() AS at, current_setting('transaction_isolation') AS level"
            ),
            "snapshot": True,
        }
    )
    project.sync()
    assert project.rows("--namespace", "a") == project.rows("--namespace", "b")
    assert project.rows("--namespace", "a")[0]["level"] == "repeatable read"


def test_connection_string_is_a_secret_with_tls_settings(project, database):
    server = database.server
    url = f"postgres://admin:{quote(PASSWORD, safe='')}@localhost:{server.port}/{database.name}?sslmode=verify-full"
    project.configure(
        {"connection_string": "${URL}", "queries": {"q": "SELECT 1 AS id"}}, connector="Postgres"
    )
    for wrong in (f"&sslrootcert={server.folder}/stranger.crt", "&nonsense=1"):
        assert "p%40ss" not in project.sync(code=1, env={"URL": url + wrong})
    assert project.sync(env={"URL": f"{url}&sslrootcert={server.folder}/authority.crt"}) == ""


def test_wrong_settings_give_cause_and_fix(project, database, read):
    database.sql("CREATE TABLE t (id int, name text); INSERT INTO t VALUES (1, 'a')")
    for source, rest, said in [
        ({}, {}, "add `tables` or `queries`"),
        ({"tables": "missing"}, {}, "does not exist"),
        ({"tables": "t", "cursor": "idd"}, {}, 'did you mean "id"'),
        ({"tables": "t", "cursor": "name"}, {}, "cannot be a cursor"),
        ({"tables": "t", "cursor": "id", "lookback": "5m"}, {}, "write a whole number"),
        ({"queries": {"q": "DELETE FROM t RETURNING id"}}, {}, "correct the query"),
        ({"tables": "t"}, {"write_mode": "merge", **DUCKDB}, "no primary key"),
    ]:
        read(source, **rest)
        assert said in project.sync(code=1)
        assert said in project.run("doctor", code=1).stdout
    assert database.sql("SELECT count(*) FROM t") == [(1,)]


def test_state_with_a_cursor_opens_and_knows_its_ties(project, database, read):
    shutil.copytree(ROOT / "tests/fixtures/state-2-cursor", project.root, dirs_exist_ok=True)
    database.sql(
        "CREATE TABLE t (id int, at date); INSERT INTO t VALUES (1, '2026-01-01'), (2, '2026-01-02'), (3, '2026-01-02')"
    )
    read({"tables": "t", "cursor": "at"})
    assert (project.sync(), project.ids()) == ("", [1, 2, 3])


@pytest.mark.parametrize("cursor", [{}, {"cursor": "id"}])
def test_merge_reads_again_when_a_column_is_added(project, database, read, cursor):
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    read({"tables": "t", **cursor}, write_mode="merge", **DUCKDB)
    project.sync()
    database.sql("ALTER TABLE t ADD w int; UPDATE t SET w = id * 10")
    project.sync()
    assert sorted(row["w"] for row in project.rows()) == [10, 20]


def test_append_warns_of_each_change_that_it_cannot_follow(project, database, read):
    database.sql("CREATE TABLE t (id int, p numeric(5,2)); INSERT INTO t VALUES (1, 1), (2, 2)")
    read({"queries": {"q": "SELECT * FROM t WHERE id > 1; -- why"}, "cursor": "id"})
    project.sync()
    database.sql("ALTER TABLE t ADD w int")
    assert "a new column" in project.sync()
    database.sql("ALTER TABLE t ALTER p TYPE numeric(9,3)")
    assert project.sync() == ""
    database.sql("INSERT INTO t VALUES (3, 1234.567)")
    project.sync()
    assert sorted(row["p"] for row in project.rows()) == [2, Decimal("1234.567")]
    read({"queries": {"q": "SELECT * FROM t"}, "cursor": "id"})
    assert "query has changed" in project.sync()
    assert project.sync() == ""


def test_key_that_shares_its_name_is_not_guessed(project, database, read):
    database.sql('CREATE TABLE t ("Item %" int, "Item #" int PRIMARY KEY)')
    read({"tables": "t"}, write_mode="merge", **DUCKDB)
    assert "too like another column's" in project.sync(code=1)


def test_row_from_the_future_holds_back_no_other(project, database, read):
    database.sql(
        "CREATE TABLE t (id int, at timestamp); INSERT INTO t VALUES (1, '2999-01-01'), (2, '2020-01-01')"
    )
    read({"tables": "t", "cursor": "at"})
    project.sync()
    database.sql("INSERT INTO t VALUES (3, '2020-01-02')")
    assert (project.sync(), project.sync(), project.ids()) == ("", "", [1, 2, 3])


def test_numeric_with_no_scale_stays_one_column(project, database, read):
    database.sql("CREATE TABLE t (n numeric)")
    read({"tables": "t"})
    for value in (values := ["10", "19.99", "0.125"]):
        database.sql(f"INSERT INTO t VALUES ({value})")
        assert project.sync() == ""
    assert project.rows() == [{"n": Decimal(value)} for value in values]
