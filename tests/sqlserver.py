"""A stand-in for SQL Server: pysqlbridge for login, TLS and packets, and exact bytes for values."""

import ctypes
import os
import struct
import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

from pysqlbridge.certificate import Certificate
from pysqlbridge.logins import Login, LoginStore
from pysqlbridge.server import BridgeServer
from pysqlbridge.tds.connection import Connection, ConnectionState
from pysqlbridge.tds.result import Column, ColumnType, QueryError, QueryResult
from pysqlbridge.tds.token import error, error_response

PASSWORD = "s3cret;pa'ss"
LATIN_1252, LATIN_850, CYRILLIC = "0904d00034", "0904d0002a", "1904d00000"
ID = UUID("00112233-4455-6677-8899-aabbccddeeff")


@dataclass(frozen=True)
class Raw(ColumnType):
    """Values are their bytes, after a length of this many."""

    info: str
    length: int = 1

    def type_info(self):
        return bytes.fromhex(self.info)

    def encode(self, value):
        if value is None:
            return (b"\xff" if self.length in (2, 8) else b"\0") * self.length
        chunks = struct.pack("<I", len(value)) + value + bytes(4) if self.length == 8 else value
        return len(value).to_bytes(self.length, "little") + chunks


def little(number, size):
    return number.to_bytes(size, "little", signed=number < 0)


def datetime2(day, ticks):
    """With tenths of a microsecond since midnight."""
    return little(ticks, 5) + little(day.toordinal() - 1, 3)


DATETIME2, INT, MOST = Raw("2a07"), Raw("2604"), 2**63 - 1
# By name: the wire's type and bytes, what Microsoft's driver reads, and DuckDB's type and text.
TYPES = {
    "tinyint": (Raw("2601"), b"\xff", 255, "SMALLINT", "255"),
    "bigint": (Raw("2608"), little(-MOST, 8), -MOST, "BIGINT", str(-MOST)),
    "bit": (Raw("6801"), b"\1", True, "BOOLEAN", "true"),
    "real": (Raw("6d04"), struct.pack("<f", 0.5), 0.5, "FLOAT", "0.5"),
    "decimal": (
        Raw("6a11260a"),
        b"\0" + little(10**38 - 1, 16),
        Decimal(f"-{'9' * 28}.{'9' * 10}"),
        "DECIMAL(38,10)",
        f"-{'9' * 28}.{'9' * 10}",
    ),
    "money": (
        Raw("6e08"),
        struct.pack("<iI", -(2**31), 1),
        Decimal("-922337203685477.5807"),
        "DECIMAL(19,4)",
        "-922337203685477.5807",
    ),
    "smallmoney": (Raw("6e04"), little(12345, 4), Decimal("1.2345"), "DECIMAL(10,4)", "1.2345"),
    "date": (Raw("28"), bytes(3), date(1, 1, 1), "DATE", "0001-01-01"),
    "time3": (Raw("2903"), little(1500, 4), "00:00:01.500000", "TIME", "00:00:01.5"),
    "datetime": (
        Raw("6f08"),
        struct.pack("<iI", -1, 2),
        datetime(1899, 12, 31, 0, 0, 0, 7000),
        "TIMESTAMP",
        "1899-12-31 00:00:00.007",
    ),
    "smalldatetime": (
        Raw("6f04"),
        struct.pack("<HH", 1, 61),
        datetime(1900, 1, 2, 1, 1),
        "TIMESTAMP",
        "1900-01-02 01:01:00",
    ),
    "datetime2": (
        DATETIME2,
        datetime2(date(2026, 1, 2), 1234567),
        datetime(2026, 1, 2, 0, 0, 0, 123456),
        "TIMESTAMP_NS",
        "2026-01-02 00:00:00.1234567",
    ),
    "datetimeoffset": (
        Raw("2b07"),
        datetime2(date(2026, 1, 2), 11) + little(-90, 2),
        "2026-01-01 22:30:00.000001-01:30",
        "TIMESTAMPTZ_NS",
        "2026-01-02 00:00:00.0000011+00",
    ),
    "uniqueidentifier": (Raw("2410"), ID.bytes_le, ID, "UUID", str(ID)),
    "nvarchar_max": (
        Raw("e7ffff" + LATIN_1252, 8),
        ("😀é" * 3000).encode("utf-16-le"),
        "😀é" * 3000,
        "VARCHAR",
        "😀é" * 3000,
    ),
    "cp1252": (Raw("a71000" + LATIN_1252, 2), "€é".encode("cp1252"), "€é", "VARCHAR", "€é"),
    "cp850": (
        Raw("a71000" + LATIN_850, 2),
        "Grüße ø".encode("cp850"),
        "Grüße ø",
        "VARCHAR",
        "Grüße ø",
    ),
    "cp1251": (Raw("a71000" + CYRILLIC, 2), "Юля".encode("cp1251"), "Юля", "VARCHAR", "Юля"),
    "varbinary": (Raw("a51000", 2), b"\0\xff", b"\0\xff", "BLOB", "\\x00\\xFF"),
    "sql_variant": (Raw("62491f0000", 4), b"\x38\0" + little(7, 4), 7, "VARCHAR", "7"),
}


def result(columns, *rows):
    return QueryResult([Column(name, kind) for name, kind in columns.items()], [*rows])


class SqlServer:
    """`answers` has a result, an error or a function for each word that a SELECT may hold."""

    def __init__(self, certificates):
        self.statements, self.answers = [], {}
        self.authority = certificates / "authority.crt"
        own = Certificate(
            *((certificates / f"data/server.{end}").read_bytes() for end in ("crt", "key"))
        )
        logins = LoginStore([Login("reader", PASSWORD, hashed=False)])
        self.server = BridgeServer("127.0.0.1", 0, own, self.answer, logins=logins)
        self.port, self.database = self.server.address[1], self.server.database
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, query):
        self.statements.append(query.sql)
        if "SELECT" not in query.sql:
            return QueryResult([], [])
        missing = QueryError("Invalid object name.", number=208)
        answer = next((own for word, own in self.answers.items() if word in query.sql), missing)
        if isinstance(answer, Exception):
            raise answer
        return answer(query.sql) if callable(answer) else answer

    def watch_logins(self, monkeypatch):
        """Keeps each in `logins`. While `login_errors` has numbers, a login fails with the next."""
        self.logins, self.login_errors, admit = [], [], Connection._answer_sql_login

        def answer(connection, responses):
            self.logins.append(connection._login)
            if not self.login_errors:
                return admit(connection, responses)
            reason = error(self.login_errors.pop(0), "Cannot open database. The login failed.")
            connection._send(responses, reason + error_response(18456, "Login failed for user."))
            connection._state = ConnectionState.FAILED
            return True

        monkeypatch.setattr(Connection, "_answer_sql_login", answer)

    def by_microsofts_driver(self, sql):
        ctypes.CDLL(os.environ["LIBLTDL"], ctypes.RTLD_GLOBAL)
        import mssql_python

        login = (
            f"Server=127.0.0.1,{self.port};UID=reader;PWD={{{PASSWORD}}};TrustServerCertificate=yes"
        )
        with mssql_python.connect(login, autocommit=True) as connection:
            return [tuple(row) for row in connection.execute(sql).fetchall()]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
