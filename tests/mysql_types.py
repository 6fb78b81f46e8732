"""A table with a column of each of MySQL's types, and the values at their edges."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

WIDE = "9" * 35 + "." + "9" * 30
MOMENT = datetime(2026, 2, 28, 23, 59, 59, 120_000)
POINT = bytes.fromhex("000000000101000000000000000000f03f0000000000000040")
LABELS = ", ".join(f"'v{number}'" for number in range(300))
MEMBERS = ", ".join(f"'m{number}'" for number in range(64))


def integers(bits):
    return {str(number): number for number in (-(2 ** (bits - 1)), -1, 2 ** (bits - 1) - 1)}


def unsigned(bits):
    return {str(number): number for number in (0, 2**bits - 1)}


def decimals(*texts):
    return {text: Decimal(text) for text in texts}


def texts(*values):
    return {f"'{value}'": value for value in values}


# Each type with its values, as SQL and as they must land.
# The order matters, since the log lists signs and character sets only for some kinds of column.
COMMON = {
    "bit(1)": {"1": True, "0": False},
    "bit(10)": {"b'1000000001'": 513},
    "bit(64)": unsigned(64),
    "year": {"0": 0, "1901": 1901, "2155": 2155},
    "tinyint": integers(8),
    "tinyint unsigned": unsigned(8),
    "boolean": {"true": 1, "2": 2},
    "smallint": integers(16),
    "smallint unsigned": unsigned(16),
    "mediumint": integers(24),
    "mediumint unsigned": unsigned(24),
    "float": {"16777215": 16777215.0, "-0.15625": -0.15625},
    "double": {"0.1": 0.1, "-1.7976931348623157e308": -1.7976931348623157e308},
    "decimal(10,2)": decimals("-12345678.90", "0.00", "0.05"),
    "decimal(9,9) unsigned": decimals("0.999999999"),
    "decimal(6,0) zerofill": decimals("42"),
    "decimal(38,10)": decimals("-" + "9" * 28 + "." + "9" * 10, "1000000000.0000000001"),
    "decimal(65,30)": texts(WIDE, "-1.5" + "0" * 29, "0." + "0" * 30),
    "int": integers(32),
    "int unsigned": unsigned(32),
    "bigint": integers(64),
    "bigint unsigned": unsigned(64),
    "date": {"'1000-01-01'": date(1000, 1, 1), "'9999-12-31'": date(9999, 12, 31)},
    "datetime": {"'1969-12-31 23:59:59'": datetime(1969, 12, 31, 23, 59, 59)},
    "datetime(2)": {f"'{MOMENT}'": MOMENT},
    "datetime(3)": {f"'{MOMENT}'": MOMENT},
    "datetime(6)": {f"'{datetime.max}'": datetime.max},
    "timestamp(3) null": {f"'{MOMENT}'": MOMENT.replace(tzinfo=UTC)},
    "time": {"'23:59:59'": time(23, 59, 59), "0": time(0)},
    "time(1)": {"'00:00:01.5'": time(0, 0, 1, 500_000)},
    "time(4)": {"'01:00:00.0001'": time(1, 0, 0, 100)},
    "time(6)": {f"'{time.max}'": time.max},
    "geometry": {"POINT(1, 2)": POINT},
    "char(5)": {"'a  '": "a", "''": "", "' é'": " é"},
    "char(255)": texts("😀" * 255),
    "varchar(300)": texts("a ", "007", "x" * 300),
    "binary(4)": {"'a'": b"a\0\0\0", "''": bytes(4), "'a   '": b"a   "},
    "binary(16)": {"x'01'": b"\1" + bytes(15)},
    "varbinary(4)": {"x'ff00'": b"\xff\0", "''": b""},
    "tinytext": texts("é"),
    "mediumblob": {"REPEAT('b', 70000)": b"b" * 70_000},
    "longtext": texts("long"),
    "enum('a', 'é''s') charset latin1": {"'é''s'": "é's", "'other'": ""},
    f"enum({LABELS})": texts("v0", "v299"),
    "set('a', 'é', 'c') charset utf16": {"'c,é'": "é,c", "''": ""},
    f"set({MEMBERS})": texts("m0,m63"),
    "varchar(9) charset latin1": texts("€é") | {"x'81'": "\x81"},
    "char(9) charset utf16": texts("😀é") | {"'a '": "a"},
    "text charset utf16le": texts("😀é"),
    "char(9) charset utf32": texts("😀é"),
    "varchar(9) charset ucs2": texts("é日"),
    "varchar(9) charset utf8mb3": texts("é日"),
    "char(9) charset sjis": texts("表ｱa〜"),
    "varchar(9) charset ujis": texts("丂ｱ日a"),
    "varchar(9) charset gbk": texts("汉a丂"),
    "varchar(9) charset big5": texts("功a"),
    "varchar(9) charset euckr": texts("한a"),
    "varchar(9) charset koi8r": texts("жук"),
    "varchar(9) charset swe7": texts("Åa"),
    "int invisible": {"7": 7},
}
# What no date or time of ours holds lands as the server's text.
MISFITS = {
    "date": texts("0000-00-00", "2026-00-10", "2026-02-31"),
    "datetime": texts("0000-00-00 00:00:00", "2026-01-00 10:00:00"),
    "timestamp(3) null": texts("0000-00-00 00:00:00"),
    "time": texts("24:00:00", "-838:59:59"),
    "time(1)": texts("-00:00:00.100000"),
    "time(4)": texts("-10:00:01.000100"),
    "time(6)": texts("-100:00:00.000001"),
}
MARIADB = {
    "uuid": texts(
        "123e4567-e89b-12d3-a456-426614174000",
        "f47ac10b-58cc-4372-a567-0e02b2c3d479",
        "018f0000-0000-7000-8000-000000000000",
        "00000000-0000-0000-0000-000000000000",
    ),
    "inet6": texts("2001:db8::1:0:0:1", "::", "::ffff:1.2.3.4", "::1.2.3.4", "1::3:4:5:6:7:8"),
    "inet4": texts("10.0.0.0", "0.0.0.0"),
    "json": texts('{"b":1,  "a":2}'),
    "text compressed": texts("", "short", "é" * 500),
    "varchar(255) compressed charset latin1": texts("é" * 255),
    "varchar(9) collate utf8mb4_uca1400_ai_ci": texts("é"),
    "blob unique": {},
}
MYSQL = {
    "varchar(9) charset gb18030": texts("汉😀a"),
    "json": {"""'{"b":1,  "a":[2.50]}'""": '{"a":[2.5],"b":1}', "'null'": "null"},
}
