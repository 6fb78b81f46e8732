"""Protobuf, JSON Schema and references, as Confluent's serializers write them."""

import json
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import date_pb2
from schema_registry import Registry

KNOWN = [decimal_pb2, duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2, date_pb2]
IMPORTS = [*(module.DESCRIPTOR.name for module in KNOWN), "shop/place.proto"]
PLACE_TEXT = 'syntax = "proto3"; package shop; message Place { string city = 1; }'
# As a registry prints the files below. There is no protoc here to make those from it.
ORDER_TEXT = f"""syntax = "proto3"; package shop;
    {"".join(f'import "{name}";' for name in [*IMPORTS, "confluent/meta.proto"])}
    message First {{ int32 n = 1; }}
    message Order {{
        uint64 id = 1; sint64 change = 2; string note = 3; State state = 4;
        map<int32, string> tags = 5; repeated Line lines = 6; Place place = 7;
        oneof payment {{ string card = 8; uint32 cash = 9; }}
        google.protobuf.Timestamp at = 10; google.protobuf.Int32Value rating = 11;
        confluent.type.Decimal price = 12 [(confluent.field_meta) = {{ tags: ["money"] }}];
        google.protobuf.Struct extra = 13; google.type.Date day = 14;
        google.protobuf.Duration wait = 15; bytes raw = 16;
        enum State {{ NEW = 0; PAID = 1; }}
        message Line {{ double weight = 1; }}
    }}"""
PLACE = """name: "shop/place.proto" package: "shop" syntax: "proto3"
    message_type { name: "Place" field { name: "city" number: 1 type: TYPE_STRING } }"""
ORDER = f"""name: "shop/order.proto" package: "shop" syntax: "proto3" dependency: {IMPORTS}
    message_type {{ name: "First" field {{ name: "n" number: 1 type: TYPE_INT32 }} }}
    message_type {{
        name: "Order"
        field {{ name: "id" number: 1 type: TYPE_UINT64 }}
        field {{ name: "change" number: 2 type: TYPE_SINT64 }}
        field {{ name: "note" number: 3 type: TYPE_STRING }}
        field {{ name: "state" number: 4 type_name: "State" }}
        field {{ name: "tags" number: 5 type_name: "TagsEntry" label: LABEL_REPEATED }}
        field {{ name: "lines" number: 6 type_name: "Line" label: LABEL_REPEATED }}
        field {{ name: "place" number: 7 type_name: "Place" }}
        field {{ name: "card" number: 8 type: TYPE_STRING oneof_index: 0 }}
        field {{ name: "cash" number: 9 type: TYPE_UINT32 oneof_index: 0 }}
        field {{ name: "at" number: 10 type_name: ".google.protobuf.Timestamp" }}
        field {{ name: "rating" number: 11 type_name: ".google.protobuf.Int32Value" }}
        field {{ name: "price" number: 12 type_name: ".confluent.type.Decimal" }}
        field {{ name: "extra" number: 13 type_name: ".google.protobuf.Struct" }}
        field {{ name: "day" number: 14 type_name: ".google.type.Date" }}
        field {{ name: "wait" number: 15 type_name: ".google.protobuf.Duration" }}
        field {{ name: "raw" number: 16 type: TYPE_BYTES }}
        oneof_decl {{ name: "payment" }}
        enum_type {{
            name: "State" value {{ name: "NEW" number: 0 }} value {{ name: "PAID" number: 1 }}
        }}
        nested_type {{
            name: "TagsEntry" options {{ map_entry: true }}
            field {{ name: "key" number: 1 type: TYPE_INT32 }}
            field {{ name: "value" number: 2 type: TYPE_STRING }}
        }}
        nested_type {{ name: "Line" field {{ name: "weight" number: 1 type: TYPE_DOUBLE }} }}
    }}"""
for text in (PLACE, ORDER):
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


@pytest.fixture
def registry(proxy_to, topic):
    return Registry(proxy_to(1), topic)


def protobuf(registry, name, part="value", **fields):
    kind = message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(name))
    return registry.serializer(ProtobufSerializer(kind, registry.client), part)(kind(**fields))


@pytest.mark.parametrize("is_printed", [True, False])
def test_protobuf_keeps_its_types(project, topic, registry, is_printed):
    full = {"id": 2**64 - 1, "change": -(2**63), "note": "2024-01-01", "state": 1, "cash": 0}
    full |= {"tags": {2: "b", 1: "a"}, "lines": [{"weight": 0.5}], "place": {"city": "Oslo"}}
    sent = {
        "at": {"seconds": 1, "nanos": 5000},
        "rating": {"value": 0},
        "price": {"value": b"\xff\x6a", "scale": 2},
        "extra": {"a": [True, None, "x"]},
        "day": {"year": 2024, "month": 2, "day": 29},
        "wait": {"seconds": 90},
        "raw": b"\0\xff",
    }
    whole = protobuf(registry, "shop.Order", **full, **sent)
    topic.send(whole, whole[:-1], protobuf(registry, "shop.Order"), whole + b"\xf8\x01\x01")
    if is_printed:
        registry.schemas[0]["schema"], registry.schemas[1]["schema"] = PLACE_TEXT, ORDER_TEXT
    project.sync()
    landed = {"state": "PAID", "tags": {"1": "a", "2": "b"}, "at": "1970-01-01T00:00:01.000005Z"}
    landed |= {"rating": 0, "price": Decimal("-1.5"), "extra": {"a": [True, None, "x"]}}
    landed |= {"day": "2024-02-29", "wait": "PT90S", "raw": "AP8="}
    defaults = {
        "id": 0,
        "change": 0,
        "note": "",
        "state": "NEW",
        "tags": {},
        "lines": [],
        "raw": "",
    }
    assert project.rows() == [full | landed, defaults]
    assert [letter["line"] for letter in project.dead_letters()] == [1, 3]
    types = {"id": "decimal(20,0)", "note": "string", "card": "string", "at": "timestamp"}
    assert project.types().items() >= (types | {"day": "date", "extra": "json"}).items()


def test_message_names_its_type_among_those_of_its_file(project, topic, registry):
    topic.configure({"schema_registry_url": registry.url, "include_metadata": True})
    key, line = (
        protobuf(registry, "shop.First", "key", n=7),
        protobuf(registry, "shop.Order.Line", weight=1.5),
    )
    # Unlike Python's serializer, Java's may not count the type that stands for the map.
    for value in (protobuf(registry, "shop.First", n=1), line, line[:7] + b"\0" + line[8:]):
        topic.put(key, value)
    project.sync()
    assert [(row.get("n"), row.get("weight"), row["_skippr_key"]) for row in project.rows()] == [
        (1, None, {"n": 7}),
        (None, 1.5, {"n": 7}),
        (None, 1.5, {"n": 7}),
    ]


def record(name, /, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def test_avro_and_json_schemas_may_refer_to_others(project, topic, registry):
    def refer(name, schema):
        registry.client.register_schema(f"of/{name}", schema)
        return [SchemaReference(name, f"of/{name}", 1)]

    city = refer("geo.City", Schema(record("geo.City", name="string"), "AVRO"))
    place = refer("geo.Place", Schema(record("geo.Place", city="City"), "AVRO", city))
    avro = Schema(record("Order", id="long", to="geo.Place"), "AVRO", place)
    to = refer("to.json", Schema('{"type": "object"}', "JSON"))
    order = json.dumps({"title": "Order", "properties": {"to": {"$ref": "to.json"}}})
    rows = [{"id": id, "to": {"city": {"name": "Oslo"}}} for id in (1, 2)]
    topic.send(
        registry.serializer(AvroSerializer(registry.client, avro))(rows[0]),
        registry.serializer(JSONSerializer(Schema(order, "JSON", to), registry.client))(rows[1]),
    )
    versions = registry.subjects.pop("of/geo.City")
    assert "version 1 of of/geo.City, which is missing" in project.sync(code=1)
    registry.subjects["of/geo.City"] = versions
    assert (project.sync(), project.rows()) == ("", rows)


def test_references_are_bounded(project, topic, registry):
    for level in range(40):
        next = {"name": f"r{level + 1}", "subject": f"r{level + 1}", "version": 1}
        registry.register(f"r{level}", {"schema": record(f"r{level}"), "references": [next]})
    topic.send(b"\0\0\0\0\1")
    assert "over 32 deep" in project.sync(code=1)
