"""A database that changes under a pipeline gives the right rows, or stops that table alone."""

import contextlib
import re
import shutil

import pytest
from conftest import ROOT, wait_for
from postgres import Database, Server
from pysqlbridge.tds.result import NVarChar
from source_database import SourceDatabase
from sqlserver import INT, PASSWORD, little, result

TABLE = "CREATE TABLE t (id serial, v float8 DEFAULT random(), at timestamptz DEFAULT now());"
MERGE = {"write_mode": "merge", "sink": {"path": "lake/main.duckdb"}, "sink_connector": "Duckdb"}


def add(count):
    return f"INSERT INTO t SELECT FROM generate_series(1, {count});"


def code_in(said):
    return re.search(r"accept_changes: \[(.*?)\]", said)[1]


@pytest.fixture
def source(database):
    return SourceDatabase(database)


@pytest.fixture
def servers():
    """Removes the servers that are handed to it."""
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.callback(server.remove) and server


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE t RESTART IDENTITY;" + add(2),
        "TRUNCATE t RESTART IDENTITY;" + add(40),
        "DELETE FROM t; SELECT setval('t_id_seq', 1, false);" + add(2),
        "ALTER SEQUENCE t_id_seq RESTART;" + add(1),
    ],
)
def test_cursor_that_has_fallen_stops_its_table(project, source, change, is_plain):
    source.sql(TABLE + add(20) + "CREATE TABLE u (id int)")
    if is_plain:
        source.as_plain_role()
    source.read(tables="t, u", cursor="id")
    project.sync()
    source.sql(change + "INSERT INTO u VALUES (1)")
    assert 'cannot read t: its cursor "id" has fallen' in project.sync(code=1)
    assert "has fallen" in project.run("doctor", code=1).stdout
    assert (len(source.ids()), source.ids("u")) == (20, [1])


def test_fallen_sequence_goes_on_once_it_is_moved_past_what_has_landed(project, source):
    source.sql(TABLE + add(3))
    source.read(cursor="id")
    project.sync()
    source.sql("TRUNCATE t RESTART IDENTITY;" + add(1))
    assert "move its sequence past that" in project.sync(code=1)
    source.sql("SELECT setval('t_id_seq', 3); UPDATE t SET id = DEFAULT;" + add(1))
    assert (project.sync(), source.ids()) == ("", [1, 2, 3, 4, 5])


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_deleted_newest_rows_and_upkeep_stop_nothing(project, source, cursor):
    source.sql(TABLE + add(10))
    source.sql(add(10))
    source.as_plain_role()
    source.read(cursor=cursor)
    for changes in [[], ["DELETE FROM t WHERE id > 10", "VACUUM FULL t"], ["TRUNCATE t"], [add(1)]]:
        for change in changes:
            source.sql(change)
        assert project.sync() == ""
    assert source.ids() == list(range(1, 22))


def test_another_database_stops_until_the_move_is_accepted(project, database, source):
    source.sql(TABLE + add(2))
    source.read(cursor="at")
    project.sync()
    with database.server.connect("postgres") as admin:
        admin.execute(f"CREATE DATABASE {database.name}_copy TEMPLATE {database.name}")
        admin.execute(f"ALTER DATABASE {database.name} RENAME TO {database.name}_renamed")
    source.read(database=f"{database.name}_renamed")
    assert project.sync() == ""
    database.name += "_copy"
    source.sql(add(1))
    source.read(database=database.name)
    said = project.sync(code=1)
    assert "now names another database" in said and source.ids() == [1, 2]
    source.read(accept_changes=[code_in(said)])
    assert (project.sync(), source.ids()) == ("", [1, 2, 3])


def test_replica_and_failover_go_on_but_an_older_backup_stops(project, servers):
    database = Database(primary := servers(Server()), project)
    source = SourceDatabase(database)
    source.sql(TABLE + add(1))
    backup, replica = servers(primary.copy()), servers(primary.copy("-R"))

    def wait_for_replica(count):
        with replica.connect(database.name) as reader:
            wait_for(lambda: reader.execute("SELECT count(*) FROM t").fetchone() == (count,))

    source.read(cursor="id", port=replica.port)
    with source.transaction() as slow:
        slow.execute(add(1))
        source.sql(add(1))
        wait_for_replica(2)
        assert (project.sync(), source.ids()) == ("", [1, 3])
    wait_for_replica(3)
    assert (project.sync(), source.ids()) == ("", [1, 2, 3])

    database.server = replica
    source.sql("SELECT pg_promote()")
    source.sql(add(1))
    assert (project.sync(), len(source.ids())) == ("", 4)

    source.read(port=backup.port)
    assert "has fallen" in project.sync(code=1)


def test_same_name_on_another_server_is_another_database(project, source, servers):
    source.sql(TABLE + add(1))
    source.read()
    project.sync()
    with (other := servers(Server())).connect("postgres") as admin:
        admin.execute(f"CREATE DATABASE {source.database.name}")
    source.database.server = other
    source.sql(TABLE + add(2))
    source.read(port=other.port)
    assert "now names another database" in project.sync(code=1)


def test_table_restored_without_its_newest_rows_stops_until_that_is_accepted(project, source):
    source.sql(TABLE + add(1) + "CREATE TABLE backup (LIKE t); INSERT INTO backup TABLE t")
    source.sql(add(1))
    source.read(cursor="at")
    project.sync()
    source.sql("DROP TABLE t; ALTER TABLE backup RENAME TO t")
    source.read(accept_changes=[code_in(project.sync(code=1))])
    source.sql("INSERT INTO t VALUES (3, 0, now())")
    assert (project.sync(), source.ids()) == ("", [1, 2, 3])


@pytest.mark.parametrize(("first", "snapshot"), [(199_999, True), (200_001, False)])
def test_table_too_large_to_compare_stops_until_it_has_a_cursor(project, source, first, snapshot):
    source.sql(f"CREATE TABLE t AS SELECT generate_series(1, {first}) id; CREATE TABLE u (id int)")
    source.read(tables="t, u", snapshot=snapshot)
    assert project.sync() == ""
    source.sql(
        f"INSERT INTO t SELECT generate_series({first + 1}, 200010); INSERT INTO u VALUES (1)"
    )
    assert "name a cursor for it" in project.sync(code=1)
    assert "name a cursor for it" in project.run("doctor", code=1).stdout
    assert source.count() == first + 1
    source.read(cursors={"t": "id"})
    assert (project.sync(), project.sync(), source.count()) == ("", "", 200_011)


def test_cursor_that_cannot_set_a_first_load_apart_is_refused(project, source):
    source.sql("CREATE TABLE t AS SELECT generate_series(1, 200001) id, current_date AS day")
    source.read()
    project.sync()
    source.sql("INSERT INTO t VALUES (200002, current_date)")
    source.read(cursor="day")
    assert "does not set them apart" in project.sync(code=1)
    source.read(cursor="id")
    assert (project.sync(), source.count()) == ("", 200_002)


@pytest.mark.parametrize("keys", [{"cursor": "at"}, {}])
def test_dropped_column_doubles_no_row(project, source, keys):
    source.sql(TABLE + "ALTER TABLE t ADD PRIMARY KEY (id);" + add(2))
    source.read(**keys)
    project.sync()
    source.sql("ALTER TABLE t DROP v;" + add(1))
    assert "has gone" in project.sync()
    assert (project.sync(), source.ids()) == ("", [1, 2, 3])


def test_dropped_column_stops_a_table_whose_rows_have_no_key(project, source):
    source.sql(TABLE + add(2))
    source.read()
    project.sync()
    source.sql("ALTER TABLE t DROP v")
    assert "no key tells the rows apart" in project.sync(code=1)
    project.run("reset", "-p", "p", "--yes")
    assert (project.sync(), source.ids()) == ("", [1, 2])


def test_adding_or_removing_a_table_renames_no_other(project, source):
    source.sql("""CREATE TABLE t AS SELECT 1 AS id;
        CREATE SCHEMA old; CREATE TABLE old.t AS SELECT 2 AS id""")
    for tables in ["t", "old.t, public.t", "old.t", "public.t, old.t"]:
        source.read(tables=tables, cursor="id")
        assert project.sync() == ""
    assert (source.ids("t"), source.ids("old.t"), source.count()) == ([1], [2], 2)


def test_namespace_is_not_handed_to_another_table(project, source):
    source.sql("""CREATE TABLE t AS SELECT 1 AS id;
        CREATE SCHEMA old; CREATE TABLE old.t AS SELECT 2 AS id""")
    source.read(tables="old.t")
    project.sync()
    source.read(tables="public.t")
    assert "now names another table" in project.sync(code=1)
    source.read(tables="old.t, t")
    assert "write the new table with its schema" in project.sync(code=1)
    source.read(tables="old.t, public.t")
    assert (project.sync(), source.ids("t"), source.ids("public.t")) == ("", [2], [1])


@pytest.mark.parametrize("snapshot", [False, True])
def test_bad_tables_stop_alone_and_doctor_names_each(project, source, duck_file, snapshot):
    source.sql("CREATE TABLE keyless (id int); CREATE TABLE t (id serial PRIMARY KEY);" + add(1))
    source.read(MERGE, tables="gone, keyless, t, renamed", snapshot=snapshot)
    for said in [project.sync(code=1), project.run("doctor", code=1).stdout]:
        assert re.findall(r"cannot read (\w+)", said) == ["gone", "keyless", "renamed"]
    assert duck_file.sql("SELECT id FROM t") == [(1,)]


def test_endless_sync_merges_a_table_once_it_is_there(project, source):
    source.sql("CREATE TABLE t (id serial PRIMARY KEY);" + add(1))
    sink = {"sink": source.database.address | {"schema": "out"}, "sink_connector": "Postgres"}
    source.read(MERGE | sink | {"sync_frequency_seconds": 1}, tables="late, t")
    project.start("sync")
    project.wait_for_rows(1)
    source.sql("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (7)")
    wait_for(lambda: source.sql("SELECT to_regclass('out.late')") != [(None,)])
    assert source.sql("TABLE out.late") == [(7,)]


def test_row_security_is_an_error_unless_it_is_meant_or_bypassed(project, repository, source):
    source.sql(TABLE + add(2) + "ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    source.sql("CREATE POLICY first ON t USING (id = 1)")
    user = source.as_plain_role()
    assert "allow_row_security" in project.sync(code=1)
    assert "BYPASSRLS" in project.run("doctor", code=1).stdout
    repository.source |= {"kind": "postgres", "user": user, "trust_cert": True}
    repository.source |= {key: source.database.address[key] for key in ("host", "port", "database")}
    repository.configure({"t": "SELECT id FROM t"})
    assert "allow_row_security" in repository.run("refresh", code=1)
    repository.configure({"t": "SELECT id FROM t"}, source={"allow_row_security": True})
    repository.run("refresh")
    source.read(allow_row_security=True)
    assert (project.sync(), source.ids(), repository.sql("FROM t")) == ("", [1], [(1,)])
    source.sql(f"ALTER ROLE {user} BYPASSRLS")
    source.read(allow_row_security=False)
    assert (project.sync(), source.ids()) == ("", [1, 2])


def test_sql_server_stops_at_a_reseed_another_database_and_a_security_policy(project, sqlserver):
    def row(**texts):
        return result(dict.fromkeys(texts, NVarChar(400)), list(texts.values()))

    usual = {
        "security_policies": result({"policy_name": NVarChar(400)}),
        "database_recovery_status": row(family="A", fork="1"),
        "IDENT_CURRENT": row(table_name="dbo.t", table_id="5", last_identity="2"),
        "AS lowest,": row(lowest="1", highest="2"),
        "FROM [t]": result({"id": INT}, [little(1, 4)], [little(2, 4)]),
    }
    project.env["PASSWORD"] = PASSWORD
    login = {"host": "localhost", "port": sqlserver.port, "user": "reader", "trust_cert": True}
    source = login | {"password": "${PASSWORD}", "tables": "t", "cursor": "id"}
    project.configure(source, connector="Mssql")
    sqlserver.answers = usual
    assert project.sync() == ""
    for change, words in [
        ({"IDENT_CURRENT": row(table_name="dbo.t", table_id="5", last_identity="1")}, "has fallen"),
        ({"database_recovery_status": row(family="B", fork="1")}, "another database"),
        ({"security_policies": row(policy_name="tenants")}, "the policy tenants filters it"),
    ]:
        sqlserver.answers = usual | change
        assert words in project.sync(code=1)
    sqlserver.answers = usual | {"database_recovery_status": row(family="A", fork="2")}
    assert (project.sync(), project.ids()) == ("", [1, 2])


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_another_write_mode_takes_over_rows_that_cannot_be_known(project, source, duck_file, mode):
    source.sql(TABLE + add(2))
    source.read(MERGE | {"write_mode": "append"})
    project.sync()
    source.sql("ALTER TABLE t DROP v;" + add(1))
    assert "use write_mode replace, or merge" in project.sync(code=1)
    source.read(MERGE | {"write_mode": mode} | ({"primary_key": "id"} if mode == "merge" else {}))
    project.sync()
    assert duck_file.sql("SELECT id FROM t ORDER BY 1") == [(1,), (2,), (3,)]


def test_older_state_that_names_no_schema_learns_it_before_a_namesake_is_added(project, source):
    shutil.copytree(ROOT / "tests/fixtures/state-2-cursor", project.root, dirs_exist_ok=True)
    source.sql("""CREATE TABLE t AS SELECT 2 AS id, date '2026-01-02' AS at;
        CREATE SCHEMA old; CREATE TABLE old.t AS TABLE t""")
    source.read(tables="public.t, old.t", cursor="at")
    assert "sync once with only the earlier table" in project.sync(code=1)
    for tables in ["public.t", "public.t, old.t"]:
        source.read(tables=tables)
        assert project.sync() == ""
    assert (source.ids(), source.ids("old.t"), source.count()) == ([1, 2], [2], 3)


def test_waiting_rows_are_not_merged_while_their_key_is_unknown(project, source, duck_file):
    source.sql("CREATE TABLE t (id serial PRIMARY KEY);" + add(2))
    source.read(MERGE)
    with duck_file.connect():
        project.sync(code=1, env={"SKIPPR_DATABASE_TIMEOUT_SECONDS": "1"})
    source.sql("ALTER TABLE t RENAME TO away")
    assert "its primary key is not known" in project.sync(code=1)
    source.sql("ALTER TABLE away RENAME TO t")
    project.sync()
    assert duck_file.sql("SELECT id FROM t ORDER BY 1") == [(1,), (2,)]
