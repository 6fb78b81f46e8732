"""No committed row is missed, every visible row lands at once, and none lands twice."""

import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT
from pysqlbridge.tds.result import NVarChar
from source_database import SourceDatabase
from sqlserver import INT, PASSWORD, Raw, little, result

# More rows than the margin holds, so that only the watch on open transactions can help.
BULK = 60_000


@pytest.fixture
def source(database):
    return SourceDatabase(database)


@pytest.mark.parametrize("snapshot", [False, True])
def test_number_drawn_by_a_transaction_that_has_not_written_is_waited_for(
    project, source, snapshot
):
    source.sql("CREATE TABLE t (id bigserial)")
    source.as_plain_role()
    source.read(cursor="id", snapshot=snapshot)
    with source.transaction() as slow:
        slow.execute("SELECT nextval('t_id_seq')")
        source.sql(f"INSERT INTO t SELECT FROM generate_series(1, {BULK})")
        assert (project.sync(), project.sync(), source.count()) == ("", "", BULK)
        slow.execute("INSERT INTO t VALUES (currval('t_id_seq'))")
    assert (project.sync(), project.sync(), source.count()) == ("", "", BULK + 1)


def test_lowest_number_committed_while_a_sync_waits_is_no_sign_of_a_fall(project, source):
    source.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    source.read(cursor="id")
    watchers = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND pid <> pg_backend_pid() AND position('pg_locks' IN query) > 0"""
    with ThreadPoolExecutor() as pool:
        with source.transaction() as slow:
            slow.execute("INSERT INTO t DEFAULT VALUES")
            source.sql("INSERT INTO t SELECT FROM generate_series(2, 3)")
            first = pool.submit(project.sync)
            while not first.done() and source.sql(watchers) == [(0,)]:
                time.sleep(0.02)
        assert first.result() == ""
    assert (project.sync(), source.ids()) == ("", [1, 2, 3])


def test_prepared_transaction_holds_the_cursor_of_a_view_over_partitions(project, source):
    source.sql("""CREATE TABLE base (id int) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF base DEFAULT; CREATE VIEW t AS SELECT * FROM base;
        INSERT INTO base VALUES (1)""")
    source.read(cursor="id")
    project.sync()
    source.sql("BEGIN; INSERT INTO part VALUES (2); PREPARE TRANSACTION 'late'")
    source.sql(f"INSERT INTO base SELECT generate_series(3, {BULK})")
    project.sync()
    source.sql("COMMIT PREPARED 'late'")
    assert (project.sync(), source.count()) == ("", BULK)


@pytest.mark.parametrize(
    ("kind", "is_plain"), [("timestamptz", False), ("timestamptz", True), ("timestamp", False)]
)
def test_time_fixed_by_a_transaction_that_has_not_written_is_waited_for(
    project, database, source, kind, is_plain
):
    source.sql(f"""CREATE TABLE t (id int, at {kind} DEFAULT now());
        ALTER DATABASE {database.name} SET TimeZone = 'America/Los_Angeles'""")
    if is_plain:
        source.as_plain_role()
    source.read(cursor="at")
    with source.transaction() as slow:
        slow.execute("SELECT now(), pg_sleep(2)")
        source.sql(f"INSERT INTO t SELECT n, clock_timestamp() FROM generate_series(1, {BULK}) n")
        source.sql("SELECT pg_sleep(2)")
        assert (project.sync(), project.sync(), source.count()) == ("", "", BULK)
        slow.execute("INSERT INTO t VALUES (0)")
    assert (project.sync(), source.count()) == ("", BULK + 1)


@pytest.mark.parametrize(
    ("kind", "first", "later"),
    [
        ("timestamptz", "now()", "now() - interval '20 minutes'"),
        ("timestamptz", "now() + interval '3 days'", "now()"),
        ("timestamp", "now() + interval '9 hours'", "now()"),
        ("timestamp", "now()", "now() AT TIME ZONE 'Pacific/Honolulu'"),
        ("timestamp", "'2024-11-03 01:59:59'", "'2024-11-03 01:00:01'"),
        ("date", "current_date", "current_date - 1"),
        ("int", "20", "7"),
    ],
)
def test_margin_covers_values_that_an_application_sets(project, source, kind, first, later):
    source.sql(f"CREATE TABLE t (id int, at {kind}); INSERT INTO t VALUES (1, {first})")
    source.read(cursor="at")
    project.sync()
    source.sql(f"INSERT INTO t VALUES (2, {later})")
    assert (project.sync(), project.sync(), source.ids()) == ("", "", [1, 2])


def test_open_writer_of_an_old_date_is_not_passed(project, source):
    source.sql("CREATE TABLE t (id int, at date)")
    source.read(cursor="at")
    with source.transaction() as slow:
        slow.execute("INSERT INTO t VALUES (1, '2020-01-01')")
        source.sql("INSERT INTO t VALUES (2, '2020-02-01')")
        project.sync()
    assert (project.sync(), source.ids()) == ("", [1, 2])


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_margin_costs_bounded_state_and_makes_no_update_land_again(project, source, cursor):
    source.sql("""CREATE TABLE t (id int PRIMARY KEY, at timestamptz, paid bool);
        INSERT INTO t SELECT 2 * n, now() - interval '1 minute' + n * interval '7 microseconds'
            FROM generate_series(1, 150000) n""")
    source.read(cursor=cursor)
    project.sync()
    assert source.checkpoint_bytes() < 600_000
    source.sql("UPDATE t SET paid = true WHERE id BETWEEN 290000 AND 290100")
    assert (project.sync(), source.count()) == ("", 150_000)


def test_rows_of_the_margin_are_known_after_the_table_was_briefly_empty(project, source):
    fill = "INSERT INTO t SELECT n, to_timestamp(n) FROM generate_series(1, {}) n"
    source.sql("CREATE TABLE t (id int, at timestamp);" + fill.format(3))
    source.read(cursor="at")
    for change in ["SELECT 1", "TRUNCATE t", fill.format(4)]:
        source.sql(change)
        project.sync()
    assert source.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_concurrent_writers_lose_and_double_no_row(project, source, cursor):
    source.sql("CREATE TABLE t (id serial PRIMARY KEY, at timestamptz DEFAULT now())")
    source.as_plain_role()
    source.read(cursor=cursor)
    done = threading.Event()

    def write(seed):
        rng = random.Random(seed)
        while not done.is_set():
            with source.transaction() as writer:
                time.sleep(rng.choice([0, 0.1]))
                writer.execute("INSERT INTO t SELECT FROM generate_series(1, 20)")
                time.sleep(rng.choice([0, 0.05, 1.5]))
                if rng.random() < 0.2:
                    writer.execute("ROLLBACK AND CHAIN")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in range(4)]
        try:
            for _ in range(6):
                ((visible,),) = source.sql("SELECT count(*) FROM t")
                assert project.sync() == "" and source.count() >= visible
        finally:
            done.set()
        for writer in writers:
            writer.result()
    project.sync()
    assert source.ids() == [id for (id,) in source.sql("SELECT id FROM t ORDER BY 1")]


def test_older_state_adopts_the_margin_and_keeps_its_namespace(project, source):
    """It has read the ids 1 and 3 of `sales.orders`, with the cursor `id`."""
    shutil.copytree(ROOT / "tests/fixtures/state-2-table", project.root, dirs_exist_ok=True)
    source.sql("""CREATE SCHEMA sales;
        CREATE TABLE sales.orders AS SELECT unnest(array[1, 3, 4]) id;
        CREATE SCHEMA old; CREATE TABLE old.orders AS SELECT 9 AS id""")
    source.read(tables=["old.orders", "sales.orders"], cursor="id")
    with source.transaction() as slow:
        slow.execute("INSERT INTO sales.orders VALUES (2)")
        assert project.sync() == ""
    assert project.sync() == ""
    assert (source.ids("orders"), source.ids("old.orders")) == ([1, 2, 3, 4], [9])
    source.read(database="postgres", tables=[], queries={"orders": "SELECT 5 AS id"})
    assert "another database" in project.sync(code=1)


def test_rowversion_stops_at_the_lowest_one_that_is_still_open(project, sqlserver):
    def table(lowest_open, *versions):
        answer = result({"lowest_active": NVarChar(400)}, [str(lowest_open)])
        rows = ([little(version, 4), version.to_bytes(8, "big")] for version in versions)
        sqlserver.answers = {
            "MIN_ACTIVE_ROWVERSION()": answer,
            "FROM [t]": result({"id": INT, "v": Raw("ad0800", 2)}, *rows),
        }

    project.env["PASSWORD"] = PASSWORD
    login = {"host": "localhost", "port": sqlserver.port, "user": "reader", "trust_cert": True}
    source = login | {"password": "${PASSWORD}", "tables": "t", "cursor": "v"}
    project.configure(source, connector="Mssql")
    for state in [(2, 1, 3), (4, 2, 3), (4, 3)]:
        table(*state)
        assert project.sync() == ""
    assert project.ids() == [1, 3, 2]
    floors = [sql.split(">= ")[1][:18] for sql in sqlserver.statements if "[v] >= " in sql]
    assert [int(floor, 16) for floor in floors] == [2, 3]
