"""Behind a pooler, the next client gets our session of the server, and must find it as it was."""

import contextlib

import pytest
from conftest import lines
from pgbouncer import PgBouncer

SESSION = """SELECT 'setting', name || ' = ' || setting FROM pg_settings
    UNION ALL SELECT 'statement', statement FROM pg_prepared_statements
    UNION ALL SELECT 'table', relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
    UNION ALL SELECT 'cursor', name FROM pg_cursors
    UNION ALL SELECT 'lock', objid::text FROM pg_locks
        WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'process', pg_backend_pid()::text"""


@pytest.fixture
def pooler(database):
    database.sql("""CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b mood);
        CREATE TABLE t (id serial PRIMARY KEY, m mood DEFAULT 'ok', p pair DEFAULT (1, 'ok'));
        INSERT INTO t DEFAULT VALUES""")
    with contextlib.closing(PgBouncer(database)) as pooler:
        yield pooler


@pytest.mark.parametrize("snapshot", [False, True])
def test_source_leaves_the_session_as_it_was(project, database, pooler, snapshot):
    source = {"port": pooler.port, "tables": "t", "cursor": "id", "snapshot": snapshot}
    sneaky = "SELECT 1 AS id, set_config('work_mem', '77MB', false) AS setting"
    project.configure(database.address | source | {"queries": {"q": sneaky}}, connector="Postgres")
    before = set(pooler.sql(SESSION))
    for _ in range(2):
        project.run("doctor")
        assert project.sync() == ""
        assert set(pooler.sql(SESSION)) == before
        pooler.sql("INSERT INTO t DEFAULT VALUES")
    assert [row["id"] for row in project.rows("--namespace", "t")] == [1, 2]


def test_sink_leaves_the_session_as_it_was(project, database, pooler):
    database.sql("CREATE TABLE p (id int PRIMARY KEY, v text CHECK (v <> 'bad'))")
    database.configure(sink={"port": pooler.port}, write_mode="merge", primary_key="id")
    before = set(pooler.sql(SESSION))
    for value in ("old", "new"):
        project.load(f"{value}.jsonl", lines({"id": 1, "v": value}, {"id": 2, "v": "bad"}))
        project.run("doctor")
        assert project.rows() == database.rows() == [{"id": 1, "v": value}]
        assert set(pooler.sql(SESSION)) == before


def test_skiff_leaves_the_session_as_it_was_even_after_a_failure(repository, database, pooler):
    source = {"kind": "postgres", "port": pooler.port, "host": "127.0.0.1", "trust_cert": True}
    repository.source |= source | {"user": "admin", "database": database.name}
    before = set(pooler.sql(SESSION))
    for query, code in [("SELECT * FROM t", 0), ("SELECT m, 1 / (id - 1) AS v FROM t", 1)]:
        repository.configure({"t": query})
        repository.run("refresh", code=code)
        assert set(pooler.sql(SESSION)) == before


def test_slow_query_goes_on_though_the_pooler_has_no_second_session(project, database, pooler):
    source = {"port": pooler.port, "queries": {"q": "SELECT 1 AS id FROM pg_sleep(5)"}}
    project.configure(database.address | source, connector="Postgres")
    project.sync(env={"SKIPPR_DATABASE_TIMEOUT_SECONDS": "3"})
    assert project.ids() == [1]
