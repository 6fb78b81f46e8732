"""Debezium's envelopes, written here as its converters write them."""

import base64
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from schema_registry import Registry
from test_kafka import STEPS

UNAVAILABLE = "__debezium_unavailable_value"
CONNECT, TIME, DATA = "org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."
AVRO = {"int16": "int", "int32": "int", "int64": "long"}
ID, TEXT = {"type": "int32"}, {"type": "string"}


def struct(name, fields):
    fields = [{**kind, "field": field, "optional": True} for field, kind in fields.items()]
    return {"type": "struct", "name": name, "fields": fields}


def as_avro(kind, defined):
    """A record is defined once, and named from then on."""
    if kind["type"] == "array":
        return {"type": "array", "items": ["null", as_avro(kind["items"], defined)]}
    if kind["type"] != "struct":
        notes = {f"connect.{key}": kind[key] for key in ("name", "parameters") if key in kind}
        if kind.get("name") == f"{CONNECT}Decimal":
            notes |= {"logicalType": "decimal", "precision": 30, "scale": 2}
        if kind.get("name") == f"{CONNECT}Timestamp":
            notes |= {"logicalType": "timestamp-millis"}
        return {"type": AVRO.get(kind["type"], kind["type"]), **notes}
    if kind["name"] in defined:
        return kind["name"]
    defined.add(kind["name"])
    fields = [
        {"name": field["field"], "type": ["null", as_avro(field, defined)], "default": None}
        for field in kind["fields"]
    ]
    return {"type": "record", "name": kind["name"], "fields": fields, "connect.name": kind["name"]}


class Table:
    """What Debezium sends of one table, through the converter `json`, `bare` or `avro`."""

    def __init__(self, topic, database, proxy_to):
        self.topic, self.database, self.registry = topic, database, Registry(proxy_to(1), topic)
        self.converter, self.columns, self.key = "json", {"id": ID, "body": TEXT}, ["id"]
        self.serializers, self.clock = {}, 1_700_000_000_000
        self.configure()

    def configure(self, source=None, **pipeline):
        source = {
            "debezium_format": True,
            "schema_registry_url": self.registry.url,
            **(source or {}),
        }
        sink = {"sink": self.database.address, "sink_connector": "Postgres", "table": "p"}
        self.topic.configure(source, **sink | pipeline)

    def convert(self, schema, payload, part):
        if self.converter == "avro":
            text = json.dumps(as_avro(schema, set()))
            if text not in self.serializers:
                self.serializers[text] = AvroSerializer(self.registry.client, text)
            return self.registry.serializer(self.serializers[text], part)(payload)
        wrapped = {"schema": schema, "payload": payload} if self.converter == "json" else payload
        return json.dumps(wrapped, default=lambda raw: base64.b64encode(raw).decode())

    def send(self, op, after=None, before=None, partition=0):
        """With `op` as `None`, a tombstone."""
        key, self.clock = None, self.clock + 1000
        if self.key and op != "t":
            schema = struct("db.t.Key", {name: self.columns[name] for name in self.key})
            key = self.convert(schema, {name: (after or before)[name] for name in self.key}, "key")
        row, source = (
            struct("db.t.Value", self.columns),
            struct("Source", {"ts_ms": {"type": "int64"}}),
        )
        schema = struct(
            "db.t.Envelope", {"before": row, "after": row, "source": source, "op": TEXT}
        )
        envelope = {"before": before, "after": after, "source": {"ts_ms": self.clock}, "op": op}
        value = op and self.convert(schema, envelope, "value")
        self.topic.producer.produce(self.topic.name, value, key, partition)

    def delete(self, id, partition=0):
        for op in ("d", None):
            self.send(op, before={"id": id, "body": ""}, partition=partition)

    def sync(self, **options):
        self.topic.send()
        return self.topic.project.sync(**options)


@pytest.fixture
def table(topic, database, proxy_to):
    return Table(topic, database, proxy_to)


@pytest.mark.parametrize("converter", ["json", "bare", "avro"])
def test_table_follows_its_source_with_no_other_setting(table, database, converter):
    table.converter = converter
    for id in range(1, 5):
        table.send("r", {"id": id, "body": f"long {id}"})
    assert ("no Connect schema" in table.sync()) == (converter == "bare")
    table.columns["size"] = ID
    table.send("u", {"id": 1, "body": UNAVAILABLE, "size": 1})
    table.send("u", {"id": 2, "body": None, "size": 2})
    table.delete(3)
    table.send("c", {"id": 30, "body": "long 3", "size": None})
    # Compaction has removed the delete before it.
    table.send(None, before={"id": 4})
    table.topic.send('{"ts_ms": 1}', '{"status": "END", "id": "7", "event_count": 2}')
    table.topic.send('{"source": {}, "ddl": "ALTER TABLE t"}', '{"op": "m", "message": {}}')
    assert table.sync() == ""
    assert database.sql("TABLE p ORDER BY 1") == [
        (1, "long 1", 1),
        (2, None, 2),
        (30, "long 3", None),
    ]


def logical(kind, name, **parameters):
    return {"type": kind, "name": name, "parameters": parameters}


def unscaled(number):
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)


MOMENT = datetime(2018, 6, 20, 15, 13, 16, 945104)
PRICE = logical("bytes", f"{CONNECT}Decimal", scale="2", **{"connect.decimal.precision": "30"})
VARIABLE = struct(f"{DATA}VariableScaleDecimal", {"scale": ID, "value": {"type": "bytes"}})
# Each column's type, what Debezium sends, and what Postgres must then hold.
TYPES = {
    "price": (PRICE, unscaled(-(10**25) - 1), Decimal("-100000000000000000000000.01")),
    "ratio": (VARIABLE, {"scale": 3, "value": unscaled(1005)}, Decimal("1.005")),
    "tiny": (VARIABLE, {"scale": 15, "value": unscaled(1)}, Decimal("1e-15")),
    "day": (logical("int32", f"{TIME}Date"), -1, date(1969, 12, 31)),
    "connect_day": (logical("int32", f"{CONNECT}Date"), 1, date(1970, 1, 2)),
    "time_ms": (logical("int32", f"{TIME}Time"), 1001, time(0, 0, 1, 1000)),
    "time_us": (logical("int64", f"{TIME}MicroTime"), 1001, time(0, 0, 0, 1001)),
    "at_ms": (
        logical("int64", f"{TIME}Timestamp"),
        1529507596945,
        MOMENT.replace(microsecond=945000),
    ),
    "connect_at": (logical("int64", f"{CONNECT}Timestamp"), 1000, datetime(1970, 1, 1, 0, 0, 1)),
    "at_us": (logical("int64", f"{TIME}MicroTimestamp"), 1529507596945104, MOMENT),
    "at_iso": (logical("string", f"{TIME}IsoTimestamp"), f"{MOMENT.isoformat()}Z", MOMENT),
    "day_iso": (logical("string", f"{TIME}IsoDate"), "2018-06-20Z", MOMENT.date()),
    "zoned": (
        logical("string", f"{TIME}ZonedTimestamp"),
        "2018-06-20T17:13:16.945104+02:00",
        MOMENT.replace(tzinfo=UTC),
    ),
    "zoned_time": (logical("string", f"{TIME}ZonedTime"), "13:13:16Z", "13:13:16Z"),
    "span": (logical("int64", f"{TIME}MicroDuration"), 1_500_000, "PT1.500S"),
    "uuid": (logical("string", f"{DATA}Uuid"), str(UUID(int=7)), UUID(int=7)),
    "doc": (logical("string", f"{DATA}Json"), '{"a": [1]}', {"a": [1]}),
    "days": ({"type": "array", "items": logical("int32", f"{TIME}Date")}, [0], ["1970-01-01"]),
    "raw": ({"type": "bytes"}, b"\0\xff", b"\0\xff"),
    "big": ({"type": "int64"}, 2**63 - 1, 2**63 - 1),
    "code": (TEXT, "2024-01-01", "2024-01-01"),
}


@pytest.mark.parametrize("converter", ["json", "avro"])
def test_decimals_and_times_are_exact(table, database, converter):
    table.converter = converter
    table.columns = {"id": ID} | {name: kind for name, (kind, _, _) in TYPES.items()}
    table.send("c", {"id": 1} | {name: sent for name, (_, sent, _) in TYPES.items()})
    table.send("c", {"id": 2} | dict.fromkeys(TYPES))
    assert table.sync() == ""
    expected = {"id": 1} | {name: held for name, (_, _, held) in TYPES.items()}
    assert database.rows() == [expected, {"id": 2} | dict.fromkeys(TYPES)]


@pytest.mark.parametrize("converter", ["json", "avro"])
def test_large_value_of_any_type_that_was_not_sent_is_kept(table, database, converter):
    letters = UNAVAILABLE.encode()
    arrays = {
        "texts": (TEXT, "a", [UNAVAILABLE]),
        "floats": ({"type": "double"}, 0.5, [float(letter) for letter in letters]),
        "days": (TYPES["day"][0], 1, list(letters)),
        "prices": (PRICE, unscaled(1), [unscaled(letter * 100) for letter in letters]),
    }
    kinds = {
        name: ({"type": "array", "items": kind}, [item], unsent)
        for name, (kind, item, unsent) in arrays.items()
    }
    kinds |= {
        "raw": ({"type": "bytes"}, b"a", letters),
        "doc": (TYPES["doc"][0], "[]", UNAVAILABLE),
    }
    table.converter, table.columns = converter, {"id": ID} | {n: k[0] for n, k in kinds.items()}
    table.send("c", {"id": 1} | {name: kind[1] for name, kind in kinds.items()})
    table.sync()
    (before,) = database.rows()
    table.send("u", {"id": 1} | {name: kind[2] for name, kind in kinds.items()})
    table.sync()
    assert database.rows() == [before] and None not in before.values()


def test_without_a_merge_each_change_is_a_row(project, table):
    table.topic.configure({"debezium_format": True, "include_metadata": True})
    table.columns |= {"at": logical("int64", f"{TIME}NanoTimestamp")}
    table.columns |= {"until": logical("int64", f"{TIME}MicroTimestamp")}
    table.send("c", {"id": 1, "at": 1, "until": 9223372036825200000})
    table.delete(1)
    table.send("t")
    table.sync()
    rows = project.rows()
    assert [row["_skippr_operation"] for row in rows] == ["insert", "delete", "truncate"]
    assert (rows[0]["at"], rows[0]["_skippr_key"]) == ("1970-01-01T00:00:00.000000001", {"id": 1})
    assert "infinity" in rows[0].values()
    assert rows[0]["_skippr_changed_at"] == "2023-11-14T22:13:21Z"


def test_table_with_no_key_needs_primary_key_and_may_change_it(table, database):
    table.key = []
    table.send("c", {"id": 1, "body": "a"})
    table.send("u", {"id": 2, "body": "b"}, before={"id": 1, "body": "a"})
    assert "set primary_key" in table.sync(code=1)
    table.configure(primary_key="id")
    table.sync()
    assert database.rows() == [{"id": 2, "body": "b"}]


def test_changes_that_wait_are_merged_when_the_topic_has_nothing_new(table, database):
    table.send("c", {"id": 1, "body": "a"})
    table.sync()
    database.sql("ALTER TABLE p ADD CONSTRAINT no_b CHECK (body <> 'b')")
    table.send("u", {"id": 1, "body": "b"})
    table.sync(code=1)
    database.sql("ALTER TABLE p DROP CONSTRAINT no_b")
    table.sync()
    assert database.rows() == [{"id": 1, "body": "b"}]


@pytest.mark.parametrize(
    ("send", "cause"),
    [
        (lambda table: table.topic.send('{"id": 2}'), "no envelope"),
        (lambda table: table.topic.send(b"\0\0\0\0\x63?"), "has no schema 99"),
        (lambda table: table.send("t"), "with several partitions"),
        (lambda table: table.send("c", {"id": 2, "body": UNAVAILABLE}), "REPLICA IDENTITY FULL"),
        (
            lambda table: table.key.append("body") or table.send("c", {"id": 1, "body": "b"}),
            "primary key has changed",
        ),
    ],
)
def test_change_that_cannot_be_known_stops(table, database, send, cause):
    table.send("c", {"id": 1, "body": "a"})
    table.sync()
    send(table)
    error = table.sync(code=1)
    assert cause in error and "skip_messages: [0@1]" in error
    assert database.rows() == [{"id": 1, "body": "a"}]


def test_kills_give_each_version_once(project, table, database):
    table.configure(write_mode="history", **STEPS)
    rng, rows, versions = random.Random(1), {}, []
    for turn, _ in enumerate(project.kill_syncs(5, 1)):
        for step in range(60):
            id, body = rng.randrange(20), f"{turn}.{step}"
            if id in rows and rng.random() < 0.3:
                table.delete(id, id % 4)
                del rows[id]
            else:
                table.send("u" if id in rows else "c", {"id": id, "body": body}, partition=id % 4)
                rows[id] = body
                versions.append((id, body))
        table.topic.send()
    table.sync()
    assert dict(database.sql("SELECT id, body FROM p WHERE _skippr_valid_to IS NULL")) == rows
    assert sorted(database.sql("SELECT id, body FROM p")) == sorted(versions)


def test_retry_lands_no_envelope_and_no_private_field(project, table):
    table.converter = "bare"
    source = {"debezium_format": True, "skip_messages": ["0@1"]}
    table.topic.configure(source, transform={"drop_fields": ["body"]})
    for id in (1, 2):
        table.send("c", {"id": id, "body": "private"})
    said = table.sync()
    said += project.run("query", "--sql", "SELECT * FROM p._deadletters").stdout
    assert "skip_messages names it" in said and "private" not in said
    letter = json.loads(project.run("deadletters", "export").stdout)

    def retry(record):
        line = json.dumps(letter | {"record": record})
        return project.run("deadletters", "retry", "--from", "-", input=line).stderr

    assert "Debezium's messages" in project.run("deadletters", "retry").stderr
    assert "Debezium's messages" in retry(letter["record"])
    assert "Debezium's messages" in retry(letter["record"].replace('"id": 2', '"id": 3'))
    retry({"id": 2, "body": "private"})
    assert sorted(row["id"] for row in project.rows()) == [1, 2]
    assert "private" not in str(project.rows())


def test_changes_with_no_key_in_several_partitions_stop_a_merge(project, table):
    table.key = []
    table.configure(primary_key="id")
    table.send("c", {"id": 1, "body": "old"}, partition=3)
    table.send("u", {"id": 1, "body": "new"}, before={"id": 1, "body": "old"})
    assert "message.key.columns" in table.sync(code=1)
    table.configure(write_mode="append")
    table.sync()
    assert sorted(row["body"] for row in project.rows()) == ["new", "old"]


@pytest.mark.parametrize("sink", ["Postgres", "Iceberg"])
@pytest.mark.parametrize("was_deleted", [False, True])
def test_value_that_nothing_has_stops_until_null_is_accepted(project, table, sink, was_deleted):
    into = {"sink": {"warehouse": "lake"}, "sink_connector": sink} if sink == "Iceberg" else {}
    table.configure(**into)
    table.send("c", {"id": 1, "body": "kept"})
    table.sync()
    if was_deleted:
        table.delete(2)
    for id in (1, 2):
        table.send("u", {"id": id, "body": UNAVAILABLE})
    error = table.sync(code=1)
    assert f'offset {4 if was_deleted else 2} for the key {{"id":2}} leaves out body' in error
    assert "accept_missing_values" in error
    table.configure({"accept_missing_values": True}, **into)
    table.sync()
    assert {row["id"]: row.get("body") for row in project.rows()} == {1: "kept", 2: None}


def test_changed_primary_key_has_a_way_on(table, database):
    table.send("c", {"id": 1, "body": "a"})
    table.sync()
    table.key.append("body")
    table.send("c", {"id": 1, "body": "b"})
    table.configure(primary_key=["id", "body"])
    error = table.sync(code=1)
    assert "--append-anyway" in error and "reload" not in error
    table.topic.project.sync("--append-anyway")
    assert database.sql("TABLE p ORDER BY 2") == [(1, "a"), (1, "b")]


def test_without_a_schema_a_key_that_looks_like_a_date_stays_text(table, database):
    table.converter = "bare"
    for id in ("2026-01-01", "abc"):
        table.send("c", {"id": id, "body": "a"})
        table.sync()
    assert [row["id"] for row in database.rows()] == ["2026-01-01", "abc"]
