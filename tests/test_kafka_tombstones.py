"""In a merge with `deletes`, a message with no value deletes its key's row."""

import json
import random
import struct
from datetime import date

import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from schema_registry import Registry
from servers import free_port
from test_kafka import STEPS


@pytest.fixture
def merge(topic, database):
    def configure(source=None, **pipeline):
        pipeline = {"write_mode": "merge", "primary_key": "id", "deletes": "apply", **pipeline}
        pipeline = {key: value for key, value in pipeline.items() if value is not None}
        topic.configure(
            source, sink=database.address, sink_connector="Postgres", table="p", **pipeline
        )

    configure()
    return configure


@pytest.mark.parametrize(
    ("id_of", "key_of"),
    [
        (int, str),
        (str, str),
        (lambda n: f"é-{n}", str),
        (lambda n: f"00{n}", json.dumps),
        (int, lambda id: json.dumps({"id": id})),
        (int, lambda id: struct.pack(">q", id)),
        (int, lambda id: json.dumps({"schema": {"type": "int32"}, "payload": id})),
    ],
)
def test_tombstone_deletes_in_its_turn(project, topic, database, merge, id_of, key_of):
    def play(*steps):
        for number, size in steps:
            id = id_of(number)
            topic.put(key_of(id), size and json.dumps({"id": id, "size": size}))
        assert project.sync() == ""
        return {row["id"]: row["size"] for row in database.rows()}

    first = play((1, 1), (2, 1), (3, 1), (1, None), (2, None), (2, 5), (9, None))
    assert first == {id_of(2): 5, id_of(3): 1}
    assert play((3, None)) == {id_of(2): 5}
    assert list(database.rows()[0]) == ["id", "size"]


def test_without_deletes_a_tombstone_is_only_counted(project, topic, database, merge):
    merge(deletes=None)
    topic.put("1", '{"id": 1}')
    topic.put("1", None)
    project.sync()
    assert database.rows() == [{"id": 1}]
    merge(deletes="mark")
    topic.put("1", None)
    project.sync()
    assert database.sql("SELECT id, _skippr_deleted_at IS NOT NULL FROM p") == [(1, True)]


def test_tombstones_alone_may_spell_the_key_anew(project, topic, database, merge):
    merge(primary_key="user_id", transform={"flatten_events": True})
    topic.put("z", None)
    project.sync()
    for id in "ab":
        topic.put(id, json.dumps({"User": {"Id": id}}))
    project.sync()
    merge({"include_metadata": True}, primary_key="user_id", transform={"flatten_events": True})
    topic.put("a", None)
    project.sync()
    assert database.sql("SELECT user_id FROM p") == [("b",)]


def test_avro_key_finds_a_row_whose_key_is_renamed_and_hashed(
    project, topic, database, merge, proxy_to
):
    registry = Registry(proxy_to(1), topic)
    fields = [{"name": "shop", "type": "int"}, {"name": "Email", "type": "string"}]
    schema = json.dumps({"type": "record", "name": "row", "fields": fields})
    framed = registry.serializer(AvroSerializer(registry.client, schema))
    project.env["KEY"] = "k" * 32
    transform = {"hash_fields": ["email"], "hash_key": "${KEY}", "rename_fields": {"email": "who"}}
    merge({"schema_registry_url": registry.url}, primary_key=["shop", "who"], transform=transform)
    for shop in (1, 2):
        topic.put(*[framed({"shop": shop, "Email": "ann"})] * 2)
    project.sync()
    topic.put(framed({"shop": 1, "Email": "ann"}), None)
    project.sync()
    assert database.sql("SELECT shop, who = 'ann' FROM p") == [(2, False)]


def test_messages_key_can_be_the_primary_key(project, topic, database, merge):
    merge({"include_metadata": True}, primary_key="_skippr_key")
    for key, value in [("a", '{"n": 1}'), ("b", '{"n": 2}'), ("a", None)]:
        topic.put(key, value)
    project.sync()
    assert database.sql("SELECT _skippr_key, n FROM p") == [("b", 2)]


def test_other_messages_keep_their_order_and_their_dead_letters(project, topic, database, merge):
    steps = [("1", '{"id": 1}'), (None, '[{"id": 2}, {"id": 3}]'), ("2", None), ("1", None)]
    for key, value in [*steps, ("1", "{'id': 1}"), ("4", '{"id": "'), ("5", '{"other": 5}')]:
        topic.put(key, value)
    project.sync()
    assert [row["id"] for row in database.rows()] == [1, 3]
    assert [letter["line"] for letter in project.dead_letters()] == [5, 6]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (None, None, "it has no key"),
        ('{"user": 1}', None, "does not give a value for each of id"),
        ("1", '{"id": 2}', 'differs from its value\'s "id"'),
        ("one", None, "cannot land"),
    ],
)
def test_key_that_is_not_the_primary_key_stops(project, topic, database, merge, key, value, cause):
    topic.put("1", '{"id": 1}')
    project.sync()
    topic.put(key, value)
    topic.put("3", '{"id": 3}')
    assert cause in project.sync(code=1)
    assert database.rows() == [{"id": 1}]
    merge({"skip_messages": ["0@1"]})
    project.sync()
    assert (database.rows(), len(project.dead_letters())) == ([{"id": 1}, {"id": 3}], 1)


def test_order_by_does_not_go_with_tombstones(project, merge):
    merge(order_by="at")
    assert "take out order_by, or deletes" in project.sync(code=1)


def test_kills_leave_the_table_equal_to_the_topic(project, topic, database, merge):
    merge(**STEPS)
    rng, rows = random.Random(1), {}
    for turn, _ in enumerate(project.kill_syncs(5, 1)):
        for step in range(400):
            id = rng.randrange(100)
            rows[id] = None if rng.random() < 0.3 else {"id": id, "step": turn * 400 + step}
            topic.producer.produce(topic.name, rows[id] and json.dumps(rows[id]), str(id))
        topic.send()
    project.sync()
    assert database.rows() == [rows[id] for id in sorted(rows) if rows[id]]


def ids(database):
    return [row["id"] for row in database.rows()]


@pytest.mark.parametrize(("width", "text"), [(">i", b"1234"), (">q", b"12345678")])
def test_integer_key_that_reads_as_text_is_an_integer(project, topic, database, merge, width, text):
    (large,), small = struct.unpack(width, text), int(text)
    for id in (large, small):
        topic.put(struct.pack(width, id), json.dumps({"id": id}))
    project.sync()
    topic.put(text, None)
    project.sync()
    assert ids(database) == [small]


@pytest.mark.parametrize(("integer_keys", "left"), [(True, 1234), (False, 825373492)])
def test_key_of_either_kind_stops_only_once_the_topic_has_both(
    project, topic, database, merge, integer_keys, left
):
    for key, value in [("4321", None), ("1234", '{"id": 1234}'), ("1235", '{"id": 1235}')]:
        topic.put(key, value)
    project.sync()
    topic.put("1235", None)
    topic.put("1234", '{"id": 825373492}')
    project.sync()
    topic.put("1234", None)
    assert "integer_keys" in project.sync(code=1)
    merge({"integer_keys": integer_keys})
    project.sync()
    assert ids(database) == [left]


def test_long_keys_are_not_each_taken_for_a_schemas_id(project, topic, database, merge, proxy_to):
    registry = Registry(proxy_to(1), topic)
    framed = registry.serializer(AvroSerializer(registry.client, '"long"'), "key")
    # As a frame, it names that schema and holds another number.
    (lookalike,) = struct.unpack(">q", framed(100_000))
    merge({"schema_registry_url": registry.url})
    for id in (lookalike, 100_000):
        topic.put(struct.pack(">q", id), json.dumps({"id": id}))
    project.sync()
    merge({"schema_registry_url": f"http://127.0.0.1:{free_port()}"})
    topic.put(struct.pack(">q", lookalike), None)
    topic.put(struct.pack(">q", 1_790_000_000_000), None)
    project.sync()
    assert ids(database) == [100_000]


def test_binary_keys_merge_by_their_bytes(project, topic, database, merge):
    merge({"include_metadata": True}, primary_key="_skippr_key")
    for key, value in [(b"\0\0\0\1", '{"n": 1}'), ("abcd", '{"n": 2}'), (b"\0\0\0\1", None)]:
        topic.put(key, value)
    error = project.sync(code=1)
    assert "offset 0 of partition 0" in error and "primary_key: _skippr_key_bytes" in error
    merge({"include_metadata": True}, primary_key="_skippr_key_bytes")
    project.sync()
    assert database.sql("SELECT _skippr_key_bytes, n FROM p") == [(b"abcd", 2)]


def test_record_with_no_key_stops_once_a_tombstone_may_be_elsewhere(
    project, topic, database, merge
):
    topic.put(None, '{"id": 1}')
    project.sync()
    topic.put(None, '{"id": 2}', 1)
    assert "the order of its row's changes is not known" in project.sync(code=1)
    assert ids(database) == [1]


def test_key_of_another_type_names_its_message_and_a_pin(project, topic, database, merge):
    topic.put("1", '{"id": 1}', 2)
    project.sync()
    topic.put("2", '{"id": 2}', 2)
    topic.put("one", None, 2)
    error = project.sync(code=1)
    assert "skip_messages: [2@2]" in error and "columns: {id: string}" in error
    merge(columns={"id": "string"})
    project.sync()
    assert ids(database) == ["1", "2"]


@pytest.mark.parametrize("first", [None, '{"id": "2026-01-01"}'])
def test_text_key_that_looks_like_a_date_stays_text(project, topic, database, merge, first):
    topic.put("2026-01-01", first)
    project.sync()
    topic.put("abc", '{"id": "abc"}')
    topic.put("2026-01-01", None)
    project.sync()
    assert ids(database) == ["abc"]


@pytest.mark.parametrize("earlier", [{"deletes": None}, {"columns": {"id": "date"}}])
def test_key_column_of_dates_stays_one(project, topic, database, merge, earlier):
    merge(**earlier)
    topic.put("2026-01-01", '{"id": "2026-01-01"}')
    project.sync()
    merge(**earlier | {"deletes": "apply"})
    topic.put("2026-01-01", None)
    topic.put("2026-01-02", '{"id": "2026-01-02"}')
    project.sync()
    assert database.rows() == [{"id": date(2026, 1, 2)}]


def test_retry_does_not_bring_back_a_deleted_row(project, topic, database, merge):
    merge({"skip_messages": ["0@1", "0@3"]})
    for key, value in [("0", '{"id": 0}'), ("1", '{"id": 1}'), ("1", None)]:
        topic.put(key, value)
    project.sync()
    topic.put("2", '{"id": 2}')
    project.sync()
    project.run("deadletters", "retry")
    assert ids(database) == [0, 2]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["possibly_superseded"]
    project.run("deadletters", "retry", "--allow-stale")
    assert ids(database) == [0, 1, 2]
