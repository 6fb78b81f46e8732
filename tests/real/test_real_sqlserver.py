"""Skiff against the SQL Server that SKIPPR_TEST_SQLSERVER names: `user:password@host:port/db`.

It only reads, and needs no table.
"""

import os
from urllib.parse import unquote, urlsplit

import pytest

VALUES = {
    "CAST(-922337203685477.5807 AS money)": ("DECIMAL(19,4)", "-922337203685477.5807"),
    f"CAST({'9' * 38} AS decimal(38, 0))": ("DECIMAL(38,0)", "9" * 38),
    "CAST('2026-01-02 00:00:00.007' AS datetime)": ("TIMESTAMP", "2026-01-02 00:00:00.007"),
    "CAST('2026-01-02 00:00:00.1234567' AS datetime2)": (
        "TIMESTAMP_NS",
        "2026-01-02 00:00:00.1234567",
    ),
    "CAST('2026-01-02 01:00 +01:00' AS datetimeoffset(0))": (
        "TIMESTAMP WITH TIME ZONE",
        "2026-01-02 00:00:00+00",
    ),
    "CAST('00112233-4455-6677-8899-aabbccddeeff' AS uniqueidentifier)": (
        "UUID",
        "00112233-4455-6677-8899-aabbccddeeff",
    ),
    "CAST(N'Grüße' COLLATE SQL_Latin1_General_CP850_CI_AS AS varchar(9))": ("VARCHAR", "Grüße"),
    "CAST('<a>é</a>' AS xml)": ("VARCHAR", "<a>é</a>"),
    "0x00FF": ("BLOB", "\\x00\\xFF"),
}
MANY = "sys.all_columns AS a, sys.all_columns AS b, sys.all_columns AS c"


@pytest.fixture
def repository(repository):
    url = urlsplit("//" + os.environ["SKIPPR_TEST_SQLSERVER"])
    repository.source |= {"host": url.hostname, "port": url.port, "database": url.path[1:]}
    repository.source |= {"user": url.username, "trust_cert": True}
    repository.project.env["PASSWORD"] = unquote(url.password)
    return repository


def test_types_are_exact(repository):
    repository.configure(
        {"t": "SELECT " + ", ".join(f"{value} AS c{at}" for at, value in enumerate(VALUES))}
    )
    repository.run("check")
    repository.run("refresh")
    assert list(repository.described().values()) == list(VALUES.values())


def test_limits_end_a_query_and_check_does_not_run_it(repository):
    repository.configure({"t": (f"SELECT a.name FROM {MANY}", {"max_rows": 10})})
    repository.run("check")
    assert "max_rows" in repository.run("refresh", code=1)
    slow = f"SELECT MAX(CHECKSUM(a.name, b.name, c.name)) AS n FROM {MANY}"
    repository.configure({"t": (slow, {"timeout_secs": 1})})
    assert "cancelled after 1 s" in repository.run("refresh", code=1)


def test_snapshot_holds_a_transaction(repository):
    repository.configure({"t": "SELECT @@TRANCOUNT AS depth"}, source={"snapshot": True})
    repository.run("refresh")
    assert repository.sql("FROM t") == [(1,)]
