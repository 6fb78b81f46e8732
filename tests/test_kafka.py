"""The Kafka source. The slow suite runs these against a real broker as well."""

import io
import json
import shutil
import struct
import subprocess
import time
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import fastavro
import pytest
from conftest import ROOT, wait_for
from servers import free_port

STEPS = {
    "buffer_threshold_bytes": 2000,
    "buffer_threshold_seconds": 0,
    "limits": {"first_load_bytes": 2000},
}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
FIELDS = [{"name": "id", "type": "int"}, {"name": "price", "type": PRICE}]
SCHEMAS = {
    1: {"type": "record", "name": "sale", "fields": FIELDS},
    2: {
        "type": "record",
        "name": "sale",
        "fields": [*FIELDS, {"name": "note", "type": ["null", "string"]}],
    },
}


def framed(schema, record):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, SCHEMAS[schema], record)
    return struct.pack(">bI", 0, schema) + out.getvalue()


@pytest.fixture
def registry(proxy_to, topic):
    known = {id: {"schema": json.dumps(schema)} for id, schema in SCHEMAS.items()}
    known |= {
        3: {"schema": "{}", "schemaType": "JSON"},
        4: {"schema": "", "schemaType": "THRIFT"},
    }

    def answer(request):
        """As Confluent's: the context that has the subject, or else the default one."""
        url = urlsplit(request.path)
        subject = parse_qs(url.query).get("subject", [None])[0]
        found = server.contexts.get(subject, known).get(int(url.path.split("/")[-1]))
        return (200, found) if found else (404, {"error_code": 40403})

    server = proxy_to(1)
    server.fault, server.known, server.contexts = answer, known, {}
    topic.configure({"schema_registry_url": server.url})
    return server


def test_batch_lands_what_is_new_and_tells_the_group(project, topic):
    assert project.sync() == ""
    topic.spread(range(10))
    assert "4 partitions and up to 10 messages" in project.run("doctor").stdout
    assert project.sync() == ""
    topic.spread(range(10, 12))
    project.sync()
    assert sorted(
        project.rows("--namespace", f"kafka.{topic.name}"), key=lambda row: row["id"]
    ) == [{"id": id} for id in range(12)]
    assert topic.group_offsets() == [3, 3, 3, 3]


def test_discover_moves_no_offset(project, topic):
    topic.spread(range(10))
    project.run("discover", "-p", "p")
    assert (project.types(), topic.group_offsets()) == ({"id": "long"}, [0] * 4)
    project.sync()
    assert sorted(project.ids()) == list(range(10))


def test_stream_keeps_reading_and_stops_cleanly(project, topic):
    topic.configure({"mode": "stream"})
    sync = project.start("sync")
    for count in (5, 10):
        topic.spread(range(count - 5, count))
        project.wait_for_rows(count)
    wait_for(lambda: sum(topic.group_offsets()) == 10)
    sync.terminate()
    assert (sync.wait(), sorted(project.ids())) == (0, list(range(10)))


def test_latest_is_settled_by_the_first_run(project, topic):
    topic.configure({"auto_offset_reset": "latest"})
    topic.spread(range(4))
    project.sync()
    topic.spread(range(4, 8))
    project.sync()
    assert sorted(project.ids()) == [4, 5, 6, 7]


def test_kills_give_each_record_once(project, topic):
    topic.configure(sink={}, **STEPS)
    for turn, _ in enumerate(project.kill_syncs(8, 1)):
        topic.spread(range(turn * 1000, turn * 1000 + 1000))
    project.sync()
    assert sorted(project.ids()) == list(range(8000))


@pytest.mark.parametrize("mode", ["batch", "stream"])
@pytest.mark.parametrize(
    ("places", "rereads"), [((3, 3), 0), ((150, 150), 0), ((900, 1500), 1), ((1999, 1999), 1)]
)
def test_types_that_widen_late_hold_for_every_row(project, topic, mode, places, rereads):
    topic.configure({"mode": mode}, buffer_threshold_bytes=4000)
    rows = [{"id": id, "size": id, "cost": id} for id in range(2000)]
    rows[places[0]]["size"], rows[places[1]]["cost"] = 0.5, 1.5
    topic.send(None, '{"id": "', *map(json.dumps, rows))
    sync = project.start("sync", "--log", "info", stderr=subprocess.PIPE, text=True)
    project.wait_for_rows(len(rows))
    sync.terminate()
    assert sync.communicate()[1].count("reading again") == rereads
    assert project.types() == {"id": "long", "size": "double", "cost": "double"}
    assert project.rows() == rows
    assert [own["line"] for own in project.dead_letters()] == [1]


def test_broken_message_spoils_no_other_and_tombstones_are_counted(project, topic):
    topic.send(
        '{"id": 1}',
        None,
        '{"id": {"a": 2}',
        '{"id": "x}',
        "{'id': 3,}",
        '{\n"id": 4\n}',
        '[{"id": 5}, {"id": 6}]',
        b"\xff",
        "",
        '{"id": 7}',
    )
    summary = json.loads(project.run("sync", "--once", "--output", "json").stdout.splitlines()[-1])
    assert (project.ids(), summary["tombstones"]) == ([1, 3, 4, 5, 6, 7], 1)
    assert [(own["source_uri"], own["line"]) for own in project.dead_letters()] == [
        (f"kafka://{topic.name}/0", offset) for offset in (2, 3, 7, 8)
    ]


@pytest.mark.parametrize(
    ("format", "message"),
    [("csv", "id,name\n{},Ann\n"), ("xml", '<r><o id="{}"><name>Ann</name></o></r>')],
)
def test_each_message_is_read_as_a_file(project, topic, format, message):
    topic.configure({"format": format})
    topic.send(message.format(1), message.format(2))
    project.sync()
    assert project.rows() == [{"id": id, "name": "Ann"} for id in (1, 2)]


def test_avro_keeps_its_types_and_evolves(project, topic, registry):
    sales = [{"id": id, "price": Decimal("1.50")} for id in range(3)]
    sales[2]["note"] = "new"
    whole = [framed(1, sales[0]), framed(1, sales[1]), framed(2, sales[2])]
    topic.send(
        whole[0], whole[0][:-1], whole[1], b"\0\0\0\0\x09?", whole[2], b'\0\0\0\0\3{"id": 3}'
    )
    project.sync()
    assert (project.rows(), project.types()["price"]) == ([*sales, {"id": 3}], "decimal(9,2)")
    assert [own["line"] for own in project.dead_letters()] == [1, 3]
    assert sum("?subject=" in request for request in registry.requests) == 4


@pytest.mark.parametrize("status", [401, 404, 500])
def test_failing_registry_costs_no_message(project, topic, registry, status):
    topic.send(framed(1, {"id": 1, "price": Decimal(1)}))
    answer, registry.fault = registry.fault, lambda _: status
    assert "cannot get schema 1" in project.sync(code=1)
    registry.fault = answer
    assert (project.sync(), project.ids(), project.dead_letters()) == ("", [1], [])


def test_unknown_kind_of_schema_is_refused_by_name(project, topic, registry):
    topic.send(b"\0\0\0\0\4\0")
    assert "it is THRIFT" in project.sync(code=1)


def test_wrong_settings_name_their_fix(project, topic):
    for source, words in [
        ({"brokers": f"127.0.0.1:{free_port()}"}, "check that the brokers are running"),
        ({"topic": "a, b"}, "one topic"),
        ({"sasl_username": "ann"}, "SASL is half set up"),
        ({"client_cert": "a.pem", "client_key": "a.key"}, "set security_protocol: ssl"),
        ({"security_protocol": "sasl_ssl", "oauth_client_id": "a"}, "oauth_token_url"),
        ({"region": "eu-west-1"}, "sasl_mechanism: AWS_MSK_IAM"),
        ({"skip_messages": ["17"]}, "like 0@17"),
        ({"schema_registry_url": "http://ann:pw@127.0.0.1"}, "schema_registry_username"),
    ]:
        topic.configure(source)
        assert words in project.sync(code=1)


def test_state_with_offsets_opens_and_goes_on(project, topic):
    shutil.copytree(ROOT / "tests/fixtures/state-2-topic", project.root, dirs_exist_ok=True)
    topic.name = "fixture"
    topic.cluster.create(topic.name)
    topic.configure()
    topic.spread(range(8))
    assert (project.sync(), sorted(project.ids())) == ("", list(range(8)))


def test_batch_that_is_stopped_early_is_no_success(project, topic, registry):
    topic.send(*(framed(1, {"id": id, "price": Decimal(1)}) for id in range(5000)))
    answer, registry.fault = registry.fault, lambda request: time.sleep(2) or answer(request)
    assert "stopped before the end" in project.sync("--max-runtime", "1s", code=1)
    project.sync()
    assert project.ids() == list(range(5000))


def test_framed_message_names_the_missing_registry(project, topic):
    topic.send(framed(1, {"id": 1, "price": Decimal(1)}))
    assert "schema_registry_url is not set" in project.sync()


def with_id(id, value):
    return b"\0" + id.to_bytes(4, "big") + value


def one_long(name):
    fields = [{"name": name, "type": "long"}]
    return {"schema": json.dumps({"type": "record", "name": "r", "fields": fields})}


def test_schema_is_looked_up_in_the_context_of_the_subject(project, topic, registry):
    registry.contexts[f"{topic.name}-value"] = {1: one_long("usual")}
    registry.contexts[":.eu:a&b"] = {1: one_long("named")}
    # The second is of a producer that names subjects after its records.
    topic.send(with_id(1, b"\2"), with_id(3, b'{"id": 2}'))
    project.sync()
    topic.configure({"schema_registry_url": registry.url, "schema_registry_subject": ":.eu:a&b"})
    topic.send(with_id(1, b"\6"), with_id(3, b'{"id": 4}'))
    project.sync()
    assert project.rows() == [{"usual": 1}, {"id": 2}, {"named": 3}]
    assert len(project.dead_letters()) == 1


def test_stream_finds_a_schema_that_was_missing_before(project, topic, registry):
    topic.configure({"schema_registry_url": registry.url, "mode": "stream"})
    project.start("sync")
    topic.send('{"id": 0}', with_id(77, b"\2"))
    project.wait_for_rows(1)
    wait_for(project.dead_letters)
    registry.known[77] = one_long("id")
    # That a schema is missing is believed for a second.
    time.sleep(1)
    topic.send(with_id(77, b"\4"))
    project.wait_for_rows(2)
    assert project.ids() == [0, 2]
