"""Every wait on a server ends, and none cuts short a statement that is merely slow."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

import pytest
from conftest import ids, wait_for
from sqlserver import INT, PASSWORD, result
from test_running import Monitor

TIMEOUT = "SKIPPR_DATABASE_TIMEOUT_SECONDS"
WAITING = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock'"""


@pytest.fixture(params=["source", "sink"])
def side(request, project, database):
    """A pipeline with a row left to move out of, or into, the table `p`."""
    if request.param == "source":
        database.sql("CREATE TABLE p AS SELECT generate_series(1, 2) AS id")
        source = database.address | {"tables": "p"}
        project.configure(source, connector="Postgres", sync_frequency_seconds=1)
    else:
        database.configure(sync_frequency_seconds=1)
        project.load("a.jsonl", ids(1))
        project.write("b.jsonl", ids(2))
    return request.param


@contextlib.contextmanager
def locked(database):
    with database.server.connect(database.name) as other, other.transaction():
        other.execute("LOCK p")
        yield


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def postmaster(database):
    return int((database.server.folder / "data/postmaster.pid").read_text().split()[0])


def test_locked_table_turns_the_pipeline_unready_until_it_is_free(project, database, side):
    project.env[TIMEOUT] = "1"
    with locked(database):
        monitor = Monitor(project)
        wait_for(lambda: database.sql(WAITING))
        wait_for(lambda: monitor.get("/readyz")[0] == 503)
    wait_for(lambda: monitor.get("/readyz")[0] == 200 and sorted(project.ids()) == [1, 2])


def test_locked_table_ends_a_single_sync_and_a_reader(project, database, side):
    with locked(database):
        assert "holds a lock" in project.sync(code=1, env={TIMEOUT: "1"})
        said = project.run("doctor" if side == "source" else "df", code=1, env={TIMEOUT: "1"})
        assert "holds a lock" in said.stdout + said.stderr


def test_locked_table_obeys_sigterm(project, database, side):
    project.env[TIMEOUT] = "3600"
    with locked(database):
        sync = project.start("sync", "--once")
        wait_for(lambda: database.sql(WAITING))
        sync.terminate()
        assert sync.wait(60) == 1
    project.sync()
    assert sorted(project.ids()) == [1, 2]


def test_frozen_server_obeys_max_runtime_and_ends_doctor(project, database, side):
    with frozen(postmaster(database)):
        said = project.sync("--max-runtime", "1s", code=1, env={TIMEOUT: "3600"})
        assert "gave up waiting for Postgres" in said or "stopped before the end" in said
        assert "has not answered" in project.run("doctor", code=1, env={TIMEOUT: "1"}).stdout


def test_server_that_freezes_in_mid_statement_is_given_up(project, database, side):
    project.env[TIMEOUT] = "3"
    with locked(database):
        sync = project.start("sync", "--once", stderr=subprocess.PIPE, text=True)
        waiting = []
        wait_for(lambda: waiting.extend(database.sql(WAITING)) or waiting)
        with frozen(postmaster(database)), frozen(waiting[0][0]):
            assert "has not answered" in sync.communicate(timeout=60)[1]
    project.sync()
    assert sorted(project.ids()) == [1, 2]


def test_slow_statements_outlast_our_timeout_and_the_roles(project, database):
    database.sql(f"""CREATE TABLE q (id int);
        CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(4); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE INSERT ON q FOR EACH ROW EXECUTE FUNCTION slowly();
        ALTER DATABASE {database.name} SET statement_timeout = '1s'""")
    source = database.address | {"queries": {"q": "SELECT 1 AS id FROM pg_sleep(4)"}}
    project.configure(source, database.address, "Postgres", "Postgres")
    assert project.sync(env={TIMEOUT: "3"}) == ""
    assert database.sql("SELECT id FROM q") == [(1,)]


def test_duckdb_file_that_stays_open_is_given_up(project, duck_file):
    project.load("a.jsonl", ids(1))
    with duck_file.connect():
        assert "close the program" in project.run("df", code=1, env={TIMEOUT: "1"}).stderr


def test_sql_server_that_never_answers_a_login_is_given_up(project):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        source = {"host": "127.0.0.1", "port": mute.getsockname()[1], "user": "u", "tables": "t"}
        project.configure(source, connector="Mssql")
        assert "SQL Server at" in project.sync(code=1, env={TIMEOUT: "1"})
        said = project.sync("--max-runtime", "1s", code=1, env={TIMEOUT: "3600"})
        assert "the run is to stop" in said


def test_sql_server_that_stops_answering_in_mid_query_is_given_up(project, sqlserver):
    thaw = threading.Event()

    def freeze(_):
        sqlserver.server.shutdown()
        thaw.wait(120)
        return result({"id": INT})

    sqlserver.answers["FROM [t]"] = freeze
    source = {"host": "localhost", "port": sqlserver.port, "user": "reader", "trust_cert": True}
    project.configure(source | {"password": "${P}", "tables": "t"}, connector="Mssql")
    said = project.sync(code=1, env={"P": PASSWORD, TIMEOUT: "3"})
    thaw.set()
    assert "has not answered" in said and "SET LOCK_TIMEOUT 3000" in sqlserver.statements


def test_snowflake_that_never_answers_obeys_max_runtime(project, account):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        account.configure(sink={"endpoint_url": f"http://127.0.0.1:{mute.getsockname()[1]}"})
        project.write("a.jsonl", ids(1))
        said = project.sync("--max-runtime", "1s", code=1, env={TIMEOUT: "3600"})
        assert "stopped before the end" in said


def test_silent_bucket_gets_no_second_try_once_the_run_is_to_stop(project, bucket):
    project.write("a.jsonl", ids(1))
    bucket.proxy.requests.clear()
    bucket.proxy.fault = lambda _: "hang"
    project.sync("--max-runtime", "1s", code=1, env={"SKIPPR_AWS_TIMEOUT_SECONDS": "3"})
    assert len(bucket.proxy.requests) <= 1
