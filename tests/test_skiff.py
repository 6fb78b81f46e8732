"""`skiff refresh` and `status`, with a real Postgres as the source."""

import gzip
import random
import resource
import shutil
import subprocess
import threading
import time

import duckdb
import pytest
from conftest import ROOT, wait_for

HALVED = "SELECT 'halved' WHERE (SELECT count(*) FROM t) * 2 <= (SELECT count(*) FROM previous.t)"


def series(count):
    return f"SELECT n AS id, md5(n::text) AS name FROM generate_series(1, {count}) AS n;"


@pytest.fixture
def repository(repository, database):
    login = {
        "kind": "postgres",
        "port": database.server.port,
        "database": database.name,
        "user": "admin",
    }
    repository.source |= login | {"ca_cert": str(database.server.folder / "authority.crt")}
    repository.configure()
    return repository


def running(database):
    return database.sql(
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'COPY%' AND state = 'active' AND datname = current_database()"
    )[0][0]


def test_example_builds_and_says_how(repository, database):
    shutil.copytree(ROOT / "examples/shop", repository.root, dirs_exist_ok=True)
    database.sql((repository.root / "seed.sql").read_text())
    text = (repository.root / "skiff.toml").read_text().replace("5432", str(database.server.port))
    repository.write(
        "skiff.toml",
        text.replace('database = "shop"', f'database = "{database.name}"').replace(
            'user = "postgres"', 'user = "admin"'
        ),
    )
    repository.project.env["SHOP_DB_PASS"] = repository.project.env["PASSWORD"]
    assert "has not been built" in repository.run("status", code=1)
    repository.run("check")
    built = repository.json("refresh")
    status = repository.json("status")
    assert (status["built_at"], status["tables"]) == (built["built_at"], built["tables"])
    assert [(own["name"], own["rows"]) for own in status["tables"]] == [
        ("customers", 2),
        ("orders", 3),
    ]
    assert [own["failures"] for own in status["checks"]] == [0, 0]
    assert [path.name for path in (repository.root / "data").iterdir()] == ["shop.duckdb"]
    repository.write("queries/orders.sql", "SELECT 1 AS id")
    assert "queries/orders.sql is new or has changed" in repository.run("status")


def test_types_and_names_are_kept_with_rows_and_without(repository):
    expected = {
        "1::int2": ("SMALLINT", "1"),
        "(-0.00123)::numeric(38,30)": ("DECIMAL(38,30)", "-0.00123" + "0" * 25),
        "12000000::numeric(9,1)": ("DECIMAL(9,1)", "12000000.0"),
        "'1.50'::numeric": ("DECIMAL(38,2)", "1.50"),
        "'infinity'::date": ("DATE", "infinity"),
        "'2026-01-02 03:04:05.000006+01'::timestamptz": (
            "TIMESTAMP WITH TIME ZONE",
            "2026-01-02 02:04:05.000006+00",
        ),
        "'24:00'::time": ("TIME", "24:00:00"),
        "array[1, null]": ("JSON", "[1,null]"),
        "'10.0.0.1'::inet": ("VARCHAR", "10.0.0.1"),
        "'90 min'::interval": ("VARCHAR", "PT1H30M"),
        "'NaN'::numeric(5,1)": ("VARCHAR", "NaN"),
    }
    sql = "SELECT " + ", ".join(f'{value} AS "C""{at}"' for at, value in enumerate(expected))
    repository.configure({"t": sql, "my table": f"{sql} LIMIT 0"})
    assert '"C"10" is VARCHAR' in repository.run("refresh")
    assert repository.described() == {f'C"{at}': own for at, own in enumerate(expected.values())}
    assert repository.described('"my table"')['C"1'] == ("DECIMAL(38,30)", None)


def test_check_logs_in_and_reports_every_problem(repository):
    tables = {
        "a": "SELECT * FROM missing",
        "b": 'SELECT 1, 2 AS x, 3 AS "X"',
        "t": "SELECT pg_sleep(600)::text AS id",
    }
    repository.configure(tables, {"c": "SELECT idd FROM t"})
    said = repository.run("check", code=1)
    assert all(
        part in said
        for part in [
            '"missing" does not exist',
            "column 1 has no name",
            'column 3 is a duplicate of "X"',
            "idd",
            "3 problems",
        ]
    )
    assert not repository.output.parent.exists()


def test_certificate_is_verified_unless_trusted(repository, database):
    for source in [
        {"ca_cert": str(database.server.folder / "stranger.crt")},
        {"host": "127.0.0.1"},
    ]:
        repository.configure(source=source)
        assert "certificate" in repository.run("refresh", code=1)
    repository.configure(source={"ca_cert": None, "trust_cert": True})
    repository.run("refresh")
    repository.project.env["PASSWORD"] = "not-the-one"
    assert "check the user and the password" in repository.run("refresh", code=1)


def test_row_limit_is_an_error_and_never_a_cut(repository):
    repository.configure({"t": series(500_001)})
    assert "max_rows, which is 500000" in repository.run("refresh", code=1)
    repository.configure(
        {"t": series(3), "u": (series(9), {"max_rows": -1})}, top="[limits]\nmax_rows = 3"
    )
    repository.run("refresh")
    assert repository.sql("SELECT id FROM u") == [(n,) for n in range(1, 10)]


def test_timeout_cancels_the_query_on_the_server(repository, database):
    repository.configure({"t": ("SELECT pg_sleep(600)::text AS a", {"timeout_secs": 1})})
    assert "cancelled after 1 s" in repository.run("refresh", code=1)
    assert running(database) == 0


def test_query_cannot_write_through_a_function(repository, database):
    database.sql("CREATE SEQUENCE s")
    repository.configure({"t": "SELECT nextval('s') AS n"})
    assert "read-only" in repository.run("refresh", code=1)


def test_failed_check_shows_rows_and_leaves_the_last_output(repository):
    checks = {"halved": HALVED, "odd": ("FROM t SELECT id WHERE id % 2 = 1", {"severity": "warn"})}
    repository.configure({"t": series(100)}, checks)
    said, before = repository.run("refresh"), repository.output.read_bytes()
    assert "odd has failed, with 50 rows" in said and '{"id":9}' in said and '{"id":11}' not in said
    repository.configure({"t": series(50), "new": series(1)}, checks | {"n": "FROM previous.new"})
    with duckdb.connect(repository.output):
        assert "check halved has failed, with 1 row" in repository.run("refresh", code=1)
        assert repository.json("status")["checks"][1]["failures"] == 50
    assert repository.output.read_bytes() == before


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('skiff.toml')",
        "FROM glob('*')",
        "FROM 'http://127.0.0.1:1/a.csv'",
        "FROM query('DROP TABLE t')",
    ],
)
def test_check_can_read_nothing_else(repository, sql):
    repository.configure(checks={"c": (sql, {"severity": "warn"})})
    assert "cannot run" in repository.run("refresh", code=1)
    assert not repository.output.exists()


def test_failed_query_full_disk_and_kills_leave_the_last_output(repository):
    repository.run("refresh")
    before = repository.output.read_bytes()
    repository.configure({"t": "SELECT 1 / (20000 - n) AS a FROM generate_series(1, 20000) AS n"})
    assert "division by zero" in repository.run("refresh", code=1)
    repository.configure({"t": series(100_000)})
    for most in (100_000, 2_000_000):
        assert "too large" in repository.run(
            "refresh",
            code=1,
            preexec_fn=lambda most=most: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
        )
    assert repository.output.read_bytes() == before
    rng = random.Random(1)
    for _ in range(8):
        refresh = repository.start("refresh")
        time.sleep(rng.uniform(0.05, 1.5))
        refresh.kill()
        refresh.wait()
        assert (
            repository.output.read_bytes() == before
            or repository.json("status")["tables"][0]["rows"] == 100_000
        )
    repository.run("refresh")
    assert list(repository.output.parent.iterdir()) == [repository.output]


def test_sources_load_side_by_side_and_a_second_refresh_is_refused(repository, database):
    other = "[[sources]]\n" + "".join(
        f"{key} = {value!r}\n" for key, value in (repository.source | {"name": "other"}).items()
    )
    blocked = "SELECT pg_advisory_lock_shared(1)::text AS a"
    repository.configure({"a": blocked, "b": (blocked, {"source": "other"})}, top=other)
    with database.server.connect(database.name) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        first = repository.start("refresh")
        wait_for(lambda: running(database) == 2)
        assert "another refresh" in repository.run("refresh", code=1)
    assert first.wait(60) == 0


@pytest.mark.parametrize(("snapshot", "code"), [(True, 0), (False, 1)])
def test_snapshot_keeps_tables_in_agreement_under_writes(repository, database, snapshot, code):
    database.sql("CREATE TABLE a (n int); CREATE TABLE b (n int)")
    tables = {
        "a": "SELECT n FROM a",
        "pause": "SELECT pg_sleep(0.5)::text AS p",
        "b": "SELECT n FROM b",
    }
    repository.configure(tables, {"agree": "FROM b EXCEPT FROM a"}, {"snapshot": snapshot})
    done = threading.Event()

    def write():
        for n in range(10**6):
            database.sql(f"INSERT INTO a VALUES ({n}); INSERT INTO b VALUES ({n})")
            if done.is_set():
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        repository.run("refresh", code=code)
    finally:
        done.set()
        writer.join()


def test_changes_that_someone_has_not_saved_stop_a_refresh(repository):
    repository.run("refresh")
    with duckdb.connect(repository.output) as someone:
        someone.execute("INSERT INTO t VALUES (2)")
        assert "someone's changes" in repository.run("refresh", code=1)


def test_output_of_format_1_opens_and_a_newer_one_is_refused(repository):
    repository.write(
        "data/out.duckdb", gzip.decompress((ROOT / "tests/fixtures/skiff-1.duckdb.gz").read_bytes())
    )
    assert [(own["name"], own["rows"]) for own in repository.json("status")["tables"]] == [("t", 1)]
    with duckdb.connect(repository.output) as connection:
        connection.execute("UPDATE _skiff.build SET format_version = 2")
    assert "newer Skiff" in repository.run("status", code=1, stdin=subprocess.DEVNULL)


def test_function_cannot_write(repository, database):
    database.sql(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING id'"
    )
    repository.configure(
        {
            "a": "SELECT set_config('default_transaction_read_only', 'off', false) AS x",
            "b": "SELECT f() AS x",
        }
    )
    assert "read-only" in repository.run("refresh", code=1)
    assert database.sql("SELECT * FROM t") == [(1,)]


def test_new_column_is_null_in_previous_and_the_file_suits_older_readers(repository):
    repository.run("refresh")
    repository.configure(
        {"t": "SELECT 1 AS id, 2 AS new"}, {"c": "FROM previous.t WHERE new IS NOT NULL OR id <> 1"}
    )
    repository.run("refresh")
    assert repository.sql(
        "SELECT tags['storage_version'] FROM duckdb_databases() WHERE NOT internal"
    ) == [("v1.2.0+",)]
