from datetime import date

import jwt
import pyarrow as pa
import pytest
from conftest import ids, lines, parquet, wait_for
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa
from snowflake_account import statement_of

KEY = rsa.generate_private_key(65537, 2048)


@pytest.mark.parametrize(
    ("layout", "passphrase"),
    [("PKCS8", None), ("PKCS8", "open sesame"), ("TraditionalOpenSSL", None)],
)
def test_key_pair_signs_the_login(project, account, layout, passphrase):
    lock = pem.BestAvailableEncryption(passphrase.encode()) if passphrase else pem.NoEncryption()
    key = KEY.private_bytes(pem.Encoding.PEM, getattr(pem.PrivateFormat, layout), lock)
    (project.root / "key.p8").write_bytes(key)
    login = {"private_key_path": "key.p8", "private_key_passphrase": passphrase and "${PHRASE}"}
    account.configure(sink={"password": None, "role": "LOADER_ROLE", "stage": "@MINE", **login})
    project.env["PHRASE"] = passphrase or ""
    project.load("a.jsonl", ids(1))
    login = account.emulator.logins()[-1]
    assert jwt.decode(login["TOKEN"], KEY.public_key(), ["RS256"])["sub"] == "ORG-ACME.LOADER"
    assert login["SESSION_PARAMETERS"]["TIMEZONE"] == "UTC"
    assert account.rows() == [{"id": 1}] and account.sql("LIST @mine") == []
    if passphrase:
        assert "private_key_passphrase" in project.run("df", code=1, env={"PHRASE": "no"}).stderr


def test_wrong_password_is_tried_once_and_not_shown(project, account):
    before = len(account.emulator.logins())
    project.write("a.jsonl", ids(1))
    error = project.run("sync", "--log", "debug", code=1, env={"PASSWORD": "wrong one"}).stderr
    assert "check the user and the password" in error and "wrong one" not in error
    assert len(account.emulator.logins()) == before + 1


@pytest.mark.parametrize("schema", ["public", "new"])
def test_doctor_logs_in_and_leaves_nothing(project, account, schema):
    account.configure(sink={"schema": schema})
    schemas = account.sql("SHOW TERSE SCHEMAS")
    assert "can create tables in Snowflake" in project.run("doctor").stdout
    assert account.sql("SHOW TABLES IN SCHEMA public") == []
    assert account.sql("SHOW TERSE SCHEMAS") == schemas


@pytest.mark.parametrize(
    ("sink", "message"),
    [
        ({"password": None}, "either private_key_path or password"),
        ({"stage": "@a; DROP TABLE p"}, "not a plain name"),
        ({"account": "acme.snowflakecomputing.com"}, "the part before"),
        ({"password": None, "private_key_path": "gone.p8"}, "cannot read the key"),
    ],
)
def test_config_that_cannot_work_says_why(project, account, sink, message):
    account.configure(sink=sink)
    assert message in project.sync(code=1)


def test_missing_driver_names_its_install_command(project, account):
    error = project.sync(code=1, env={"SKIPPR_SNOWFLAKE_LIBRARY": "/none.so"})
    assert "scripts/install-snowflake" in error


def test_schema_is_created_and_columns_have_snowflakes_types(project, account):
    account.configure(sink={"schema": "raw"})
    record = {"n": 1, "at": "2026-01-01T00:00:00Z", "o": {"a": [1]}, "current_date": "x"}
    project.load("a.jsonl", lines(record))
    columns = {name: kind.split("(")[0] for name, kind, *_ in account.sql("DESCRIBE TABLE raw.p")}
    assert columns == {
        "N": "NUMBER",
        "AT": "TIMESTAMP_TZ",
        "O": "VARIANT",
        "CURRENT_DATE_": "VARCHAR",
    }
    assert account.sql("SELECT o:a[0]::int FROM raw.p") == [(1,)]
    assert project.rows() == [record]


def test_value_that_snowflake_cannot_hold_is_a_dead_letter(project, account):
    project.load("a.parquet", parquet({"on": pa.array([0, 3_000_000, 1], pa.date32())}))
    assert account.sql("SELECT * FROM p") == [(date(1970, 1, 1),), (date(1970, 1, 2),)]
    assert [own["failure_code"] for own in project.dead_letters()] == ["refused_by_sink"]


def test_table_that_exists_takes_only_what_it_keeps_unchanged(project, account):
    account.sql("CREATE TABLE p (price NUMBER(5,2), note VARCHAR DEFAULT 'none')")
    project.load("a.jsonl", '{"price":19.5}\n{"price":0.999}\n')
    assert [(str(price), note) for price, note in account.sql("SELECT * FROM p")] == [
        ("19.50", "none")
    ]
    assert len(project.dead_letters()) == 1


@pytest.mark.parametrize(
    ("verb", "side"), [("COPY", "before"), ("COMMIT", "before"), ("COMMIT", "after")]
)
def test_session_that_is_lost_in_mid_load_gives_each_row_once(
    project, account, proxy_to, verb, side
):
    proxy, lost = proxy_to(account.emulator.port), []
    account.configure(sink={"endpoint_url": proxy.url})
    project.load("a.jsonl", ids(1))

    def fault(request):
        session = request.headers.get("Authorization")
        if session in lost:
            return 200, b'{"success":false,"code":"390111","message":"Session no longer exists."}'
        if not lost and f'"sqlText":"{verb}'.encode() in request.body:
            lost.append(session)
            return side

    proxy.fault = fault
    project.load("b.jsonl", ids(2))
    assert lost and account.rows() == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("code", "message"), [("090073", "resource monitor"), ("123456", "123456 (22000)")]
)
def test_error_of_the_same_class_as_a_bad_value_costs_no_row(
    project, account, proxy_to, code, message
):
    proxy = proxy_to(account.emulator.port)
    account.configure(sink={"endpoint_url": proxy.url})
    refusal = {"success": False, "code": code, "message": "no", "data": {"sqlState": "22000"}}
    proxy.fault = lambda request: (200, refusal) if "COPY" in statement_of(request) else None
    project.write("a.jsonl", ids(1, 2))
    assert message in project.sync(code=1)
    proxy.fault = lambda _: None
    project.sync()
    assert (account.rows(), project.dead_letters()) == ([{"id": 1}, {"id": 2}], [])


def test_null_that_the_table_refuses_is_a_dead_letter(project, account):
    account.sql("CREATE TABLE p (id NUMBER(38,0), name VARCHAR NOT NULL)")
    project.load("a.jsonl", lines({"id": 1, "name": "a"}, {"id": 2}))
    assert (account.rows(), len(project.dead_letters())) == ([{"id": 1, "name": "a"}], 1)


def test_load_that_another_session_has_committed_unseen_is_not_doubled(project, account, proxy_to):
    """In the emulator, an open transaction never sees a later commit."""
    proxy, rival = proxy_to(account.emulator.port), []
    account.configure(sink={"endpoint_url": proxy.url})
    account.sql(
        "CREATE TABLE _skippr_loads (pipeline text, state_id text, namespace text, table_name text,"
        " last_load bigint, format_version integer, loaded_at timestamptz, load_token text,"
        " origin text)"
    )

    def commit_first(request):
        if not rival and "INSERT INTO" in (sql := statement_of(request)) and "_LOADS" in sql:
            rival.extend(account.sql(own) for own in ("INSERT INTO p VALUES (1)", sql))

    proxy.fault = commit_first
    project.load("a.jsonl", ids(1))
    assert rival and account.rows() == [{"id": 1}]


def test_json_that_repeats_a_key_lands(project, account):
    account.configure(columns={"doc": "json"})
    project.load("a.parquet", parquet({"doc": pa.array(['{"a": 1, "a": 2}'], pa.json_())}))
    assert (account.rows(), project.dead_letters()) == ([{"doc": {"a": 2}}], [])


def test_driver_asks_no_metadata_service_by_default(project, account):
    del project.env["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"]
    project.write("a.jsonl", ids(1))
    # First with no driver, so that a failure of this test asks none either.
    error = project.sync("--log", code=1, env={"SKIPPR_SNOWFLAKE_LIBRARY": "absent"})
    assert "cannot load Snowflake" in error and "metadata services" not in error
    project.sync()
    assert account.emulator.logins()[-1]["CLIENT_ENVIRONMENT"]["PLATFORM"] == ["disabled"]


def test_load_whose_table_was_dropped_before_its_receipt_lands_again(project, account, proxy_to):
    proxy, loaded = proxy_to(account.emulator.port), []
    account.configure(sink={"endpoint_url": proxy.url})

    def die_after_the_commit(request):
        loaded.extend([True] * ("COPY" in statement_of(request)))
        if loaded and statement_of(request) == "COMMIT":
            sync.kill()
            return "after"

    proxy.fault = die_after_the_commit
    project.write("a.jsonl", ids(1))
    sync = project.start("sync", "--once")
    sync.wait(60)
    wait_for(account.rows)
    account.sql("DROP TABLE p")
    proxy.fault = lambda _: None
    project.sync()
    assert account.rows() == [{"id": 1}]
