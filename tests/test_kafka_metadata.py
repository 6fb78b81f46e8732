"""A message's key, headers, time and place, as columns."""

import base64
import json

import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from schema_registry import Registry

TIME = 4_000_000_000_123
ROW = json.dumps({"type": "record", "name": "row", "fields": [{"name": "id", "type": "long"}]})


def encoded(raw):
    return base64.b64encode(raw).decode()


def test_text_stays_text_and_bytes_stay_bytes(project, topic):
    topic.configure({"include_metadata": True})
    headers = [("a", "2024-01-01"), ("a", b"\xff\0"), ("none", None)]
    topic.put("007", '{"id": 1}', headers=headers, timestamp=TIME)
    topic.put(b"\0\0\0\7", '{"id": 2, "_skippr_offset": 99}')
    topic.put(None, '{\n"id": 3}', partition=2)
    assert project.sync() == ""
    first, second, third = sorted(project.rows(), key=lambda row: row["id"])
    assert first == {
        "id": 1,
        "_skippr_key": "007",
        "_skippr_headers": [
            {"key": "a", "value": "2024-01-01"},
            {"key": "a", "bytes": encoded(b"\xff\0")},
            {"key": "none"},
        ],
        "_skippr_timestamp": "2096-10-02T07:06:40.123Z",
        "_skippr_partition": 0,
        "_skippr_offset": 0,
    }
    assert (second["_skippr_key_bytes"], second["_skippr_offset"]) == (encoded(b"\0\0\0\7"), 1)
    assert (third["_skippr_partition"], "_skippr_key" in third) == (2, False)
    assert project.types()["_skippr_key_bytes"] == "binary"


@pytest.mark.parametrize(
    ("format", "message", "transform"),
    [
        ("json", '[{{"id": {}}}, {{"id": {}}}]', {}),
        ("json", "{{'id': {},}}\n{{\"id\": {}}}", {}),
        ("json", '{{"items": [{{"id": {}}}, {{"id": {}}}]}}', {"record_field_path": "items"}),
        ("csv", "id,name\n{},Ann\n{},Bob\n", {}),
        ("xml", '<r><o id="{}"/><o id="{}"/></r>', {}),
    ],
)
def test_each_record_of_a_message_gets_its_metadata(project, topic, format, message, transform):
    topic.configure({"include_metadata": True, "format": format}, transform=transform)
    for offset in (0, 1):
        topic.put(f"k{offset}", message.format(2 * offset, 2 * offset + 1), headers={"h": "v"})
    project.sync()
    names = ["id", "_skippr_key", "_skippr_offset", "_skippr_headers"]
    assert [[row[name] for name in names] for row in project.rows()] == [
        [id, f"k{id // 2}", id // 2, [{"key": "h", "value": "v"}]] for id in range(4)
    ]


@pytest.mark.parametrize(("schema", "key"), [(ROW, {"id": 7}), ('"long"', 7)])
def test_framed_key_is_decoded(project, topic, proxy_to, schema, key):
    registry = Registry(proxy_to(1), topic)
    topic.configure({"include_metadata": True, "schema_registry_url": registry.url})
    keys = registry.serializer(AvroSerializer(registry.client, schema), "key")
    values = registry.serializer(AvroSerializer(registry.client, ROW))
    topic.put(keys(key), values({"id": 1}))
    topic.put(keys(key), values({"id": 2})[:-1])
    project.sync()
    assert [(row["id"], row["_skippr_key"]) for row in project.rows()] == [(1, key)]
    assert [letter["line"] for letter in project.dead_letters()] == [1]


@pytest.mark.parametrize("command", [["sync", "--once"], ["discover", "-p", "p"]])
def test_messages_that_nest_without_end_spoil_no_other(project, topic, proxy_to, command):
    registry = Registry(proxy_to(1), topic)
    chain = {"type": "record", "name": "link", "fields": [{"name": "to", "type": ["null", "link"]}]}
    registry.register("chain", {"schema": json.dumps(chain)})
    topic.configure({"include_metadata": True, "schema_registry_url": registry.url})
    topic.send(
        "[" * 5000, '{"a":' * 900 + "1" + "}" * 900, b"\0\0\0\0\1" + b"\2" * 5000, '{"id": 1}'
    )
    # With several partitions, the work goes to the decoders' own threads.
    topic.spread(range(2, 6))
    project.run(*command)
    project.sync()
    assert (sorted(project.ids()), len(project.dead_letters())) == ([1, 2, 3, 4, 5], 3)


def test_key_and_headers_are_no_way_round_a_hidden_field(project, topic):
    secret, source = "ann@example.com", {"include_metadata": True}
    topic.put(secret, json.dumps({"email": secret}), headers={"to": secret})
    topic.put(b"\1" + secret.encode(), json.dumps([{"email": secret}]))
    project.env["KEY"] = "k" * 32
    hiding = {"hash_fields": ["email"], "hash_key": "${KEY}"}
    topic.configure(source, transform=hiding)
    assert "would land _skippr_key and _skippr_headers unchanged" in project.sync(code=1)
    hiding |= {"hash_fields": ["email", "_skippr_key"], "drop_fields": ["_skippr_headers"]}
    topic.configure(source, transform=hiding)
    project.sync()
    first, second = project.rows()
    assert first["_skippr_key"] == first["email"] != secret
    assert len(second["_skippr_key"]) == len(first["email"])
    assert not {"_skippr_headers", "_skippr_key_bytes"} & set(project.types())


def test_only_the_listed_fields_land(project, topic):
    source = {"include_metadata": True, "metadata_fields": ["offset"]}
    topic.configure(source, transform={"drop_fields": ["email"]})
    topic.put("ann", '{"id": 1, "email": "ann"}')
    project.sync()
    assert project.rows() == [{"id": 1, "_skippr_offset": 0}]
    topic.configure({**source, "metadata_fields": ["ofset"]})
    assert "choose from key" in project.sync(code=1)
