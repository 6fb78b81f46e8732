"""Skiff and the Mssql source, against a stand-in that sends exact bytes."""

import time
from datetime import date

import pytest
from pysqlbridge.tds.result import NVarChar, QueryError
from sqlserver import DATETIME2, INT, PASSWORD, TYPES, Raw, datetime2, little, result

COLUMNS = {name: own[0] for name, own in TYPES.items()}
EVERY_TYPE = result(COLUMNS, [own[1] for own in TYPES.values()], [None] * len(TYPES))


@pytest.fixture
def login(project, sqlserver):
    project.env["PASSWORD"] = PASSWORD
    address = {"host": "localhost", "port": sqlserver.port, "database": sqlserver.database}
    return address | {"user": "reader", "ca_cert": str(sqlserver.authority)}


@pytest.fixture
def repository(repository, login):
    repository.source |= login
    repository.configure({"t": "SELECT * FROM t"})
    return repository


def test_microsofts_driver_agrees_with_the_fixtures(sqlserver):
    sqlserver.answers["FROM t"] = EVERY_TYPE
    first, nulls = sqlserver.by_microsofts_driver("SELECT * FROM t")
    assert dict(zip(TYPES, map(str, first), strict=True)) == {
        name: str(own[2]) for name, own in TYPES.items()
    }
    assert set(nulls) == {None}


def test_every_type_is_exact_and_an_empty_result_has_its_columns(repository, sqlserver):
    sqlserver.answers = {"FROM t": EVERY_TYPE, "FROM none": result(COLUMNS)}
    repository.configure({"t": "SELECT * FROM t;\nGO", "none": "SELECT * FROM none"})
    repository.run("check")
    assert "warning" not in repository.run("refresh")
    assert repository.described() == {name: own[3:] for name, own in TYPES.items()}
    assert repository.described("none") == {name: (own[3], None) for name, own in TYPES.items()}
    assert set(repository.sql("FROM t OFFSET 1")[0]) == {None}
    assert sqlserver.statements[-2:] == ["SELECT * FROM t", "SELECT * FROM none"]


def test_times_past_the_range_of_nanoseconds_and_broken_text_are_kept_with_a_warning(
    repository, sqlserver
):
    columns = {"far": DATETIME2, "last": DATETIME2, "text": Raw("e710000904d00034", 2)}
    row = [datetime2(date.min, 0), datetime2(date.max, 864 * 10**9 - 1), b"\x00\xd8"]
    sqlserver.answers["FROM t"] = result(columns, row)
    assert repository.run("refresh").count("warning: table t") == 3
    assert list(repository.described().values()) == [
        ("TIMESTAMP", "0001-01-01 00:00:00"),
        ("VARCHAR", "9999-12-31T23:59:59.999999900"),
        ("VARCHAR", "\ufffd"),
    ]


def test_certificate_and_password_are_checked(repository, sqlserver):
    sqlserver.answers["FROM t"] = result({"id": INT})
    stranger = str(sqlserver.authority.with_name("stranger.crt"))
    for source in [{"ca_cert": None}, {"ca_cert": stranger}, {"host": "127.0.0.1"}]:
        repository.configure({"t": "SELECT * FROM t"}, source=source)
        assert "name its authority in ca_cert" in repository.run("refresh", code=1)
    assert sqlserver.statements == []
    repository.configure({"t": "SELECT * FROM t"}, source={"ca_cert": None, "trust_cert": True})
    repository.run("refresh")
    repository.project.env["PASSWORD"] = "not-the-one"
    assert "check the user and the password" in repository.run("refresh", code=1)


def test_snapshot_is_one_transaction_and_its_refusal_is_explained(repository, sqlserver):
    sqlserver.answers["FROM"] = result({"id": INT})
    repository.configure(
        {"a": "SELECT * FROM a", "b": "SELECT * FROM b"}, source={"snapshot": True}
    )
    repository.run("refresh")
    assert sqlserver.statements == [
        "SET TRANSACTION ISOLATION LEVEL SNAPSHOT",
        "BEGIN TRANSACTION",
        "SELECT * FROM a",
        "SELECT * FROM b",
    ]
    sqlserver.answers["FROM"] = QueryError("Snapshot isolation is not allowed.", number=3952)
    assert "SET ALLOW_SNAPSHOT_ISOLATION ON" in repository.run("refresh", code=1)


def test_limits_and_unnamed_columns_are_errors(repository, sqlserver):
    sqlserver.answers["FROM t"] = result({"id": INT}, *[[bytes(4)]] * 20_000)
    repository.configure({"t": ("SELECT * FROM t", {"max_rows": 10, "timeout_secs": 1})})
    assert "more rows than max_rows" in repository.run("refresh", code=1)
    sqlserver.answers["FROM t"] = lambda _: time.sleep(2) or result({"id": INT})
    assert "cancelled after 1 s" in repository.run("refresh", code=1)
    sqlserver.answers["FROM t"] = result({"id": INT, "": INT, "ID": INT})
    assert 'column 2 has no name, and column 3 is a duplicate of "ID"' in repository.run(
        "refresh", code=1
    )


def test_source_keeps_the_types(project, sqlserver, login):
    sqlserver.answers["[dbo].[My.Table]"] = EVERY_TYPE
    project.env["STRING"] = (
        f"Server=tcp:localhost,{sqlserver.port}; User Id=reader;"
        f'Password="{PASSWORD}";TrustServerCertificate=True'
    )
    project.configure(
        {"connection_string": "${STRING}", "tables": "dbo.[My.Table]"}, connector="Mssql"
    )
    project.run("doctor")
    assert project.sync() + project.sync() == ""
    row, nulls = project.rows("--namespace", "My.Table")
    assert (row["money"], row["cp850"], row["datetime2"], nulls) == (
        TYPES["money"][2],
        "Grüße ø",
        "2026-01-02T00:00:00.123456700",
        {},
    )
    assert project.types()["money"] == "decimal(19,4)"


def test_source_merges_by_the_primary_key_and_reads_from_its_rowversion(
    project, sqlserver, login, duck_file
):
    def table(*rows):
        columns = {"Id": INT, "V": Raw("ad0800", 2)}
        sqlserver.answers["FROM [t]"] = result(
            columns, *([little(id, 4), v.to_bytes(8, "big")] for id, v in rows)
        )

    sqlserver.answers["is_primary_key"] = result({"name": NVarChar(128)}, ["Id"])
    source = login | {"password": "${PASSWORD}", "tables": "t", "cursor": "v"}
    duck_file.configure(source, connector="Mssql", write_mode="merge")
    for rows in [[(1, 254), (2, 255)], [(2, 255), (1, 256)]]:
        table(*rows)
        project.sync()
    assert (
        "SELECT * FROM [t] WHERE [V] >= 0x00000000000000FF OR [V] IS NULL" in sqlserver.statements
    )
    assert duck_file.sql("SELECT id, hex(v)[-3:] FROM t ORDER BY 1") == [(1, "100"), (2, "0FF")]


def test_times_that_become_text_have_one_spelling(repository, sqlserver):
    rows = [datetime2(date(2026, 1, 2), 0)], [datetime2(date.max, 864 * 10**9 - 1)]
    sqlserver.answers["FROM t"] = result({"at": DATETIME2}, *rows)
    repository.run("refresh")
    assert repository.sql("FROM t") == [
        ("2026-01-02T00:00:00",),
        ("9999-12-31T23:59:59.999999900",),
    ]


def test_source_sends_no_query_that_writes(project, sqlserver, login):
    queries = {"q": "SELECT id FROM t; DELETE FROM t"}
    project.configure(login | {"password": "${PASSWORD}", "queries": queries}, connector="Mssql")
    assert "DELETE is not part of a read-only SELECT" in project.sync(code=1)
    assert sqlserver.statements == []


@pytest.fixture
def source(project, sqlserver, login, monkeypatch):
    """Configures the source with one row in any table named t."""
    sqlserver.watch_logins(monkeypatch)
    sqlserver.answers["SELECT * FROM ["] = result({"id": INT}, [little(1, 4)])

    def configure(settings=None, **pipeline):
        usual = login | {"password": "${PASSWORD}", "tables": "t"}
        project.configure(usual | (settings or {}), connector="Mssql", **pipeline)

    return configure


def test_named_instance_needs_its_port_and_must_be_the_one_there(project, sqlserver, source):
    sqlserver.answers["InstanceName"] = result({"instance_name": NVarChar(128)}, ["SALES"])
    source({"host": "localhost\\sales", "port": None})
    assert "give its port too" in project.sync(code=1)
    source({"host": "localhost\\other"})
    assert "the instance on that port is SALES" in project.sync(code=1)
    source({"host": "localhost\\sales"})
    assert (project.sync(), project.ids()) == ("", [1])


def test_skiff_does_not_take_the_default_port_for_a_named_instance(repository):
    del repository.source["port"]
    repository.source["host"] = "localhost\\sales"
    repository.configure({"t": "SELECT * FROM t"})
    assert "give its port too" in repository.run("check", code=1)


def test_read_only_intent_reaches_the_server_and_other_logins_are_refused(
    project, sqlserver, source
):
    source({"connection_string": "${STRING}"})
    for intent, flag in [("ReadWrite", 0), ("ReadOnly", 0x20)]:
        project.sync(env={"STRING": f"ApplicationIntent={intent};Authentication=Sql Password"})
        assert sqlserver.logins[-1].type_flags & 0x20 == flag
    error = project.sync(code=1, env={"STRING": "Authentication=Active Directory Default"})
    assert "cannot honour authentication" in error


def test_endless_run_outlasts_transient_faults(project, sqlserver, source):
    source(sync_frequency_seconds=1)
    sqlserver.login_errors, faults = [4060], [10928]
    rows = sqlserver.answers["SELECT * FROM ["]

    def fail_once(_):
        if faults:
            raise QueryError("The limit has been reached.", number=faults.pop())
        return rows

    sqlserver.answers["SELECT * FROM ["] = fail_once
    sync = project.start("sync")
    project.wait_for_rows(1)
    assert (sync.poll(), sqlserver.login_errors, faults) == (None, [], [])


def test_table_of_another_database_has_its_key_and_rowversions_there(
    project, sqlserver, login, duck_file
):
    def key(sql):
        is_there = sql.startswith("EXEC [o'x].sys.sp_executesql") and "N''[dbo].[t]''" in sql
        return result({"name": NVarChar(128)}, ["Id" if is_there else "V"])

    row = [little(1, 4), bytes(8)]
    sqlserver.answers["is_primary_key"] = key
    sqlserver.answers["FROM [o'x].[dbo].[t]"] = result({"Id": INT, "V": Raw("ad0800", 2)}, row)
    source = login | {"password": "${PASSWORD}", "tables": "[o'x].dbo.t", "cursor": "v"}
    duck_file.configure(source, connector="Mssql", write_mode="merge")
    for version in (1, 2):
        row[1] = version.to_bytes(8, "big")
        project.sync()
    assert duck_file.sql("SELECT id, hex(v)[-1:] FROM t") == [(1, "2")]
    facts = [sql for sql in sqlserver.statements if "ROWVERSION" in sql or "DB_ID" in sql]
    assert facts and all(sql.startswith("EXEC [o'x].") for sql in facts)
