import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import ids, lines, parquet, wait_for
from postgres import PASSWORD
from test_typed import EVERY_TYPE, ID


def test_columns_have_the_servers_own_types(project, database):
    assert "U+FFFD stands for it in 1 of" in project.load("a.parquet", parquet(EVERY_TYPE))
    types = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
    types += " WHERE attrelid = 'p'::regclass"
    expected = {
        "byte": "smallint",
        "float": "real",
        "decimal": "numeric(9,3)",
        "binary": "bytea",
        "map": "jsonb",
    }
    assert expected.items() <= set(database.sql(types))
    assert database.sql(
        "SELECT uuid, time_ns, timestamp_ns, json, date::text FROM p WHERE boolean"
    ) == [
        (
            ID,
            "00:00:00.000000001",
            "2262-04-11T23:47:16.854775807Z",
            {"a": [1, None]},
            "0001-12-31 BC",
        )
    ]
    assert database.sql("SELECT string FROM p WHERE boolean IS NULL") == [('=a,"b"\n\ufffdé',)]


def test_value_that_the_server_cannot_hold_is_a_dead_letter(project, database):
    days = pa.array([0, -3_000_000, 1, -(2**31)], pa.date32())
    project.write("a.parquet", parquet({"id": [1, 2, 3, 4], "on": days}))
    project.write("b.jsonl", '{"id":5,"j":["\\u0000",1e999999]}\n{"id":6,"j":["\\u0000",1]}\n')
    said = project.run(
        "sync", "--once", "--fail-on", "dead-letters", "--output", "json", code=1
    ).stdout
    summary = json.loads(said.splitlines()[-1])
    assert (summary["total_rows"], summary["dead_letters_by_code"]) == (3, {"refused_by_sink": 3})
    assert database.sql("SELECT id, j FROM p ORDER BY id") == [
        (1, None),
        (3, None),
        (6, ["\ufffd", 1]),
    ]
    assert [json.loads(own["record"])["id"] for own in project.dead_letters()] == [2, 4, 5]


def test_table_that_exists_keeps_its_types_and_changes_no_value(project, database):
    columns = "id integer UNIQUE, price numeric(5,2), code varchar(2), made serial"
    database.sql(f"CREATE TABLE p ({columns})")
    good = {"id": 1, "price": 19.99, "code": "ab", "new": True}
    misfits = [{"id": 2**40}, {"id": 3, "price": 0.999}, {"id": 4, "code": "ab "}, {"id": 1}]
    project.load("a.jsonl", lines(good, *misfits, {"id": 5}))
    assert database.sql("SELECT id, price, code, new FROM p ORDER BY id") == [
        (1, Decimal("19.99"), "ab", True),
        (5, None, None, None),
    ]
    errors = [letter["error"] for letter in project.dead_letters()]
    assert [
        word in error
        for word, error in zip(['"id"', '"price"', '"code"', "unique"], errors, strict=True)
    ] == [True] * 4


@pytest.mark.parametrize(
    ("columns", "named"), [("id date", '"id" is date'), ("id bigint, must text NOT NULL", '"must"')]
)
def test_table_that_cannot_work_names_the_column_and_the_rows_wait(
    project, database, columns, named
):
    database.sql(f"CREATE TABLE p ({columns})")
    project.write("a.jsonl", ids(1))
    assert named in project.sync(code=1)
    database.sql("DROP TABLE p")
    project.sync()
    assert (database.rows(), project.dead_letters()) == ([{"id": 1}], [])


def test_table_that_refuses_every_row_stops_the_run(project, database):
    database.sql("CREATE TABLE p (id bigint CHECK (id < 0))")
    project.write("a.jsonl", ids(*range(1100)))
    assert "refuses each of the first" in project.sync(code=1)
    assert project.dead_letters() == []


def test_server_that_stops_in_mid_load_is_waited_for(project, database):
    project.load("a.jsonl", ids(0))
    project.write("b.jsonl", ids(*range(1, 1000)))
    with database.server.connect(database.name) as other:
        other.execute("BEGIN; LOCK p IN EXCLUSIVE MODE")
        sync = project.start("sync", "--once")
        wait_for(lambda: database.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == [(1,)])
        database.server.stop()
        other.close()
    database.server.start()
    assert sync.wait() == 0
    assert database.sql("SELECT count(*), count(DISTINCT id) FROM p") == [(1000, 1000)]


def test_wrong_password_ends_even_an_endless_run_and_is_shown_nowhere(project, database):
    project.write("a.jsonl", ids(1))
    done = project.run("sync", "--log", "debug", env={"PASSWORD": "wrong-secret"}, code=1)
    assert "password authentication failed" in done.stderr and "skippr.yml:" in done.stderr
    project.sync()
    kept = "".join(
        path.read_text(errors="replace") for path in project.root.rglob("*") if path.is_file()
    )
    assert "wrong-secret" not in kept + done.stderr + done.stdout and PASSWORD not in kept


@pytest.mark.parametrize(
    ("mode", "host", "authority", "outcome"),
    [
        ("disable", "127.0.0.1", None, False),
        ("prefer", "127.0.0.1", None, True),
        ("require", "127.0.0.1", None, True),
        ("require", "127.0.0.1", "stranger", "certificate"),
        ("verify-ca", "127.0.0.1", "authority", True),
        ("verify-full", "127.0.0.1", "authority", "not valid for name"),
        ("verify-full", "localhost", "authority", True),
        ("verify-full", "localhost", None, "sslrootcert"),
    ],
)
def test_tls_modes(project, database, mode, host, authority, outcome):
    uses_tls = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    database.sql(f"CREATE FUNCTION tls() RETURNS boolean RETURN ({uses_tls})")
    database.sql("CREATE TABLE p (id bigint, tls boolean DEFAULT tls())")
    trusted = authority and {"sslrootcert": str(database.server.folder / f"{authority}.crt")}
    database.configure(sink={"sslmode": mode, "host": host, **(trusted or {})})
    project.write("a.jsonl", ids(1))
    if isinstance(outcome, str):
        assert outcome in project.sync(code=1)
    else:
        project.sync()
        assert database.rows() == [{"id": 1, "tls": outcome}]


def test_doctor_names_the_privilege_that_is_missing_and_changes_nothing(project, database):
    user = f"loader_{database.name}"
    database.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'own'")
    project.env["PASSWORD"] = "own"
    database.configure(sink={"user": user, "schema": 'Raw "data"'})
    assert "CREATE on the database" in project.run("doctor", code=1).stdout
    database.sql(f'CREATE SCHEMA "Raw ""data""" AUTHORIZATION {user}')
    project.run("doctor")
    assert database.sql("SELECT count(*) FROM pg_tables WHERE schemaname LIKE 'Raw%'") == [(0,)]
    project.load("a.jsonl", ids(1))
    assert database.sql('SELECT id FROM "Raw ""data""".p') == [(1,)]


def test_another_schema_is_another_destination_and_an_emptied_table_is_free(project, database):
    project.load("a.jsonl", ids(1))
    database.configure(sink={"schema": "other"})
    assert "--accept-new-sink" in project.sync(code=1)
    database.configure()
    shutil.rmtree(project.root / ".skippr")
    database.sql("TRUNCATE p")
    project.sync()
    assert database.rows() == [{"id": 1}]


def test_namespaces_that_would_share_a_table_are_refused(project, database):
    database.configure({"namespace_by": "file"})
    project.write("Sales 1.jsonl", ids(1))
    project.write("sales-1.jsonl", ids(2))
    assert "would share the table public.sales_1" in project.sync(code=1)


def test_ledger_of_format_1_is_honoured_and_a_newer_one_is_refused(project, database):
    project.load("a.jsonl", ids(1))
    ledger = "SELECT pipeline, namespace, table_name, last_load, format_version FROM _skippr_loads"
    assert database.sql(ledger) == [("p", "p", "p", 1, 1)]
    database.sql("UPDATE _skippr_loads SET format_version = 2")
    project.write("b.jsonl", ids(2))
    assert "newer skipprd" in project.sync(code=1)
