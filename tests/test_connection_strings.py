"""Each setting of a connection string takes effect, or is refused."""

import socket
from urllib.parse import quote

import pytest
import sqlserver as stand_in
from conftest import ids
from postgres import PASSWORD
from servers import free_port

SESSION = """SELECT current_setting('application_name') AS name,
    current_setting('work_mem') AS memory, current_setting('statement_timeout') AS timeout, ssl
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""


@pytest.fixture
def sync(project, database):
    def run(settings, code=0, hosts="127.0.0.1:{}"):
        login = f"admin:{quote(PASSWORD, safe='')}@{hosts.format(database.server.port)}"
        project.env["URL"] = f"postgres://{login}/{database.name}?{settings}"
        said = project.sync(code=code)
        assert "p%40ss" not in said
        return said

    source = {"connection_string": "${URL}", "queries": {"q": SESSION}}
    project.configure(source, connector="Postgres")
    return run


def test_settings_reach_the_server(project, sync):
    options = quote("-c work_mem=7MB -c statement_timeout=5min")
    sync(f"application_name=mine&options={options}&channel_binding=require&keepalives_count=3")
    assert project.rows() == [{"name": "mine", "memory": "7MB", "timeout": "5min", "ssl": True}]


def test_requirement_that_the_server_does_not_meet_fails_the_login(project, sync):
    assert "channel binding" in sync("channel_binding=require&sslmode=disable", code=1)
    assert "not read only" in sync("target_session_attrs=read-only", code=1)
    assert "certificate" in sync("sslrootcert=system", code=1)
    assert project.rows() == []


def test_hosts_that_are_down_or_mute_are_passed_over(project, sync):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        others = f"127.0.0.1:{free_port()},127.0.0.1:{mute.getsockname()[1]}"
        sync("connect_timeout=3&target_session_attrs=read-write", hosts=others + ",127.0.0.1:{}")
    assert len(project.rows()) == 1


def test_setting_that_cannot_be_honoured_is_named(sync):
    for setting in [
        "sslcert=a.crt",
        "gssencmode=require",
        "sslmode=allow",
        "target_session_attrs=standby",
        "connect_timeout=0",
        "require_auth=scram-sha-256",
    ]:
        assert f"cannot honour {setting.split('=')[0]}" in sync(setting, code=1)
    assert "secret" not in sync("secret=1", code=1)


def test_sink_takes_a_connection_string_and_stays_the_same_destination(project, database):
    project.load("a.jsonl", ids(1))
    sink = {"connection_string": "${LIST}", "password": "${PASSWORD}"}
    project.configure(sink=sink, sink_connector="Postgres")
    project.env["LIST"] = (
        f"hostaddr=127.0.0.1 port = {database.server.port} user='admin' dbname={database.name}"
    )
    project.load("b.jsonl", ids(2))
    assert database.rows() == [{"id": 1}, {"id": 2}]


def test_sql_server_takes_azures_string_and_refuses_what_it_cannot_honour(project, sqlserver):
    sqlserver.answers["FROM [t]"] = stand_in.result({"id": stand_in.INT}, [bytes(4)])
    usual = (
        f"Server=tcp:localhost,{sqlserver.port};Persist Security Info=False;User ID=reader;"
        f'Password="{stand_in.PASSWORD}";MultipleActiveResultSets=False;Encrypt=True;'
        "TrustServerCertificate=True;Connection Timeout=30;ApplicationIntent=ReadOnly;"
    )
    project.configure({"connection_string": "${STRING}", "tables": "t"}, connector="Mssql")
    for setting in ["Integrated Security=SSPI", "Failover Partner=localhost", "Encrypt=Strict"]:
        assert "cannot honour" in project.sync(code=1, env={"STRING": usual + setting})
    assert sqlserver.statements == []
    project.env["STRING"] = usual
    project.sync()
    assert project.ids() == [0]
