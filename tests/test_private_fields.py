"""A field that is to be dropped or hashed is, or the load stops."""

import hashlib
import hmac
import json
import shutil

import pyarrow as pa
import pytest
import skippr
from conftest import ROOT, TINY_STEPS, beside_empty_columns, ids, lines, parquet

USERS = lines({"id": 1, "password": "SEKRET"}, {"id": 2, "password": "SEKRET"})
MISTYPED = {"transform": {"drop_fields": ["pasword"]}}
CORRECT = {"transform": {"drop_fields": ["password"]}}
OPTIONAL = {"transform": {"drop_fields": ["password"], "optional_fields": ["Password"]}}
HASHED = {"transform": {"hash_fields": ["password"], "hash_key": "${KEY}"}}


def assert_nothing_committed(project):
    (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
    assert (status["total_rows"], status["dead_letters"]) == (0, 0)
    assert json.loads(project.run("metadata", "show").stdout)["namespaces"] == []


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.jsonl", USERS),
        ("a.csv", "id,password\n1,SEKRET\n2,SEKRET\n"),
        ("a.xml", '<r><o id="1" password="SEKRET"/><o id="2" password="SEKRET"/></r>'),
        ("a.parquet", parquet({"id": [1, 2], "password": ["SEKRET"] * 2})),
    ],
    ids=["json", "csv", "xml", "parquet"],
)
def test_mistyped_path_stops_a_first_load_until_it_is_corrected(project, name, body):
    project.configure(sink={}, **MISTYPED)
    project.write(name, body)
    for said in [project.run("discover", "-p", "p", code=1).stderr, project.sync(code=1)]:
        assert '"pasword"' in said and "optional_fields" in said and "SEKRET" not in said
    assert_nothing_committed(project)
    project.configure(sink={}, **CORRECT)
    assert project.sync() == ""
    assert project.duckdb("SELECT * FROM {sink}") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("path", "hint"), [("user.pasword", 'mean "user.password"'), ("password", "PARENT.password")]
)
def test_stop_hints_at_the_field_that_was_meant(project, path, hint):
    project.configure(transform={"drop_fields": path})
    project.write("a.jsonl", lines({"user": {"password": "x"}}))
    assert hint in project.sync(code=1)


@pytest.mark.parametrize("body", [USERS, "id,password\n1,SEKRET\n2,SEKRET\n"], ids=["json", "csv"])
def test_mistyped_path_stops_standard_input(project, body):
    project.configure({}, connector="Stdin", **MISTYPED)
    assert "pasword" in project.sync(input=body, code=1)
    assert_nothing_committed(project)


@pytest.mark.parametrize("shape", [list, pa.Table.from_pylist])
def test_mistyped_path_stops_a_write(project, shape):
    project.configure(**MISTYPED)
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    with pytest.raises(skippr.ConfigError, match="pasword"):
        session.write(shape([{"id": 1, "password": "SEKRET"}]))
    assert_nothing_committed(project)


@pytest.mark.parametrize(("format", "body"), [("json", USERS), ("csv", "id,password\n1,a\n2,b\n")])
@pytest.mark.slow
def test_mistyped_path_deletes_no_message(project, queue, format, body):
    queue.configure({"format": format}, **MISTYPED)
    queue.send(body)
    assert "pasword" in project.sync(code=1)
    assert_nothing_committed(project)
    queue.configure({"format": format}, **CORRECT)
    queue.drain()
    assert project.rows() == [{"id": 1}, {"id": 2}]


def test_mistyped_path_moves_no_offset(project, topic):
    topic.configure(**MISTYPED)
    topic.send(*USERS.splitlines())
    assert "pasword" in project.sync(code=1)
    topic.configure(**CORRECT)
    project.sync()
    assert project.rows() == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("users", [0, 1])
def test_path_may_match_in_the_last_table_alone(project, database, users):
    database.sql("CREATE TABLE orders AS SELECT 1 AS id")
    database.sql(f"CREATE TABLE users AS SELECT 1 AS id, 'SEKRET' AS password LIMIT {users}")
    source = database.address | {"tables": ["orders", "users"]}
    project.configure(source, connector="Postgres", **MISTYPED)
    assert "pasword" in project.sync(code=1)
    assert_nothing_committed(project)
    project.configure(source, connector="Postgres", **CORRECT)
    assert project.sync() == ""
    assert project.rows("--namespace", "orders") == [{"id": 1}]
    assert not users or project.rows("--namespace", "users") == [{"id": 1}]


def test_path_may_match_within_a_json_column_of_the_last_table(project, database):
    database.sql("CREATE TABLE orders AS SELECT 1 AS id")
    database.sql("""CREATE TABLE users AS SELECT '{"id": 1, "pin": 7}'::jsonb AS profile""")
    source = database.address | {"tables": ["orders", "users"]}
    project.configure(source, connector="Postgres", transform={"drop_fields": "profile.pin"})
    assert project.run("discover", "-p", "p").stderr + project.sync() == ""
    assert project.rows("--namespace", "users") == [{"profile": {"id": 1}}]


def test_path_may_match_beyond_the_first_commit_of_files(project):
    project.configure(limits={"first_load_bytes": 10}, **TINY_STEPS, **CORRECT)
    project.write("a.jsonl", ids(*range(3, 30)))
    assert project.load("z.jsonl", USERS) == ""
    assert project.rows() == [{"id": id} for id in [*range(3, 30), 1, 2]]


def test_path_may_match_in_another_workers_share(project, bucket):
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    project.write("users.jsonl", USERS)
    for number in range(3, 13):
        project.write(f"{number}.jsonl", ids(number))
    project.configure(**CORRECT)
    for order in ["01", "10"]:
        assert [project.sync("--worker", f"{index}/2") for index in order] == ["", ""]
        assert sorted(project.ids()) == list(range(1, 13))
        project.run("reset", "-p", "p", "--yes", env={"WAL_STORAGE": "s3"})


def test_path_that_has_matched_may_be_absent_later(project):
    project.configure(**CORRECT)
    project.load("a.jsonl", USERS)
    project.write("b.xml", '<r><o id="3"/><o id="4"/></r>')
    project.write("c.parquet", parquet({"id": [5]}))
    assert project.load("d.jsonl", ids(6)) == ""
    assert project.ids() == [1, 2, 3, 4, 5, 6]


def test_path_that_is_added_later_must_match_a_record_or_a_landed_column(project):
    project.load("a.jsonl", USERS)
    project.write("b.jsonl", ids(3))
    project.configure(**MISTYPED)
    assert "pasword" in project.sync(code=1)
    project.configure(**CORRECT)
    assert "2 rows that have landed still hold it" in project.sync()
    assert project.ids() == [1, 2, 3]


def test_path_must_match_again_when_another_setting_changes_its_meaning(project):
    project.configure(transform={"record_field_path": "items", "drop_fields": "password"})
    envelope = lines({"items": [{"id": 1, "password": "SEKRET"}]})
    project.load("a.jsonl", envelope)
    project.configure(**CORRECT)
    project.write("b.jsonl", envelope)
    assert "which no record has" in project.sync(code=1)


def test_optional_path_may_match_nothing_and_is_dropped_where_it_does(project):
    project.configure(**OPTIONAL)
    assert project.load("a.csv", "id\n3\n") + project.load("b.jsonl", USERS) == ""
    assert project.rows() == [{"id": 3}, {"id": 1}, {"id": 2}]


def test_optional_path_must_also_be_dropped_or_hashed(project):
    project.configure(transform={"drop_fields": "pin", "optional_fields": "password"})
    assert "neither dropped nor hashed" in project.sync(code=1)


def test_path_within_a_dropped_object_has_nothing_to_match(project):
    project.configure(transform={"drop_fields": "user, user.password"})
    assert project.load("a.jsonl", lines({"id": 1, "user": {"password": "x"}})) == ""


@pytest.mark.parametrize(
    "body", ["ann,SEKRET\nbob,SEKRET\n", "3,SEKRET\n4,SEKRET\n", "ann,SEKRET\n"]
)
def test_file_with_no_header_stops_alone_in_a_later_load(project, body):
    project.configure(**CORRECT)
    project.load("a.csv", "id,password\n1,x\n")
    project.write("b.csv", body)
    project.write("c.csv", "id,password\n2,x\n")
    said = project.sync(code=1)
    assert "b.csv" in said and "SEKRET" not in said
    assert project.rows() == [{"id": 1}, {"id": 2}]
    assert project.load("b.csv", "id,password\n3,x\n") == ""


def test_table_without_the_field_loads_once_the_path_is_optional(project):
    project.configure({"namespace_by": "file"}, **CORRECT)
    project.write("orders.csv", "id,total\n7,5\n")
    project.write("users.csv", "id,password\n1,SEKRET\n")
    assert "orders.csv" in project.sync(code=1)
    assert project.rows() == [{"id": 1}]
    project.configure({"namespace_by": "file"}, **OPTIONAL)
    assert project.sync() == ""
    assert project.rows("--namespace", "orders") == [{"id": 7, "total": 5}]


def test_optional_path_does_not_excuse_a_file_that_seems_to_have_no_header(project):
    project.configure(**OPTIONAL)
    project.write("a.csv", "1,SEKRET\n2,SEKRET\n")
    assert "header: false" in project.sync(code=1)
    project.configure({"header": False}, transform={"drop_fields": "column_2"})
    project.sync()
    assert project.rows() == [{"column_1": 1}, {"column_1": 2}]


def test_file_that_landed_before_the_path_was_added_stops_only_when_it_grows(project):
    project.write("a.csv", "id\n3\n")
    project.load("b.jsonl", USERS)
    project.configure(**CORRECT)
    (project.root / "in/a.csv").touch()
    assert "a.csv" not in project.sync()
    project.append("a.csv", "4\n")
    assert "its header lacks" in project.sync(code=1)


def test_later_message_whose_header_lacks_the_path_is_withheld(project, topic):
    topic.configure({"format": "csv"}, deadletter_sink="deadletter_sinks.d", **CORRECT)
    topic.send("id,password\n1,x\n", "ann,SEKRET\nbob,SEKRET\n")
    assert "SEKRET" not in project.sync()
    assert (project.rows(), len(project.dead_letters())) == ([{"id": 1}], 1)
    assert not (project.root / "dead").exists()


@pytest.mark.parametrize("way_on", ["restore", "accept", "reset"])
def test_changed_hash_key_stops_the_run(project, way_on):
    project.configure(**HASHED)
    project.env["KEY"] = "first key"
    project.load("a.jsonl", lines({"password": "a"}))
    project.write("b.jsonl", lines({"password": "b"}))
    project.env["KEY"] = "second key"
    assert "hash_key" in project.sync(code=1) and "hash_key" in project.run("doctor", code=1).stdout
    assert len(project.rows()) == 1

    keys = {"restore": ["first", "first"], "accept": ["first", "second"], "reset": ["second"] * 2}
    project.env["KEY"] = f"{keys[way_on][1]} key"
    if way_on == "reset":
        project.run("reset", "-p", "p", "--yes")
    project.sync(*["--accept-new-hash-key"] * (way_on == "accept"))
    project.sync()
    assert [row["password"] for row in project.rows()] == [
        hmac.new(f"{key} key".encode(), value, "sha256").hexdigest()
        for key, value in zip(keys[way_on], [b"a", b"b"], strict=True)
    ]


def test_hash_key_may_change_until_something_is_hashed(project):
    project.configure(**HASHED)
    project.sync(env={"KEY": "first"})
    project.write("a.jsonl", USERS)
    project.run("discover", "-p", "p", env={"KEY": "second"})
    project.sync(env={"KEY": "third"})


def test_state_keeps_only_a_short_stretched_fingerprint_of_the_key(project):
    project.configure(**HASHED)
    project.write("a.jsonl", USERS)
    project.sync(env={"KEY": "pepper"})
    state = json.loads((project.root / ".skippr/default/p/skippr-state.json").read_text())
    digest = hashlib.pbkdf2_hmac("sha256", b"pepper", state["id"].encode(), 10_000, 4)
    assert state["privacy"]["hash_key"] == {"salt": state["id"], "digest": int.from_bytes(digest)}


def released(project, rules):
    """Takes the released state, with these rules added. Returns a function that syncs it."""
    shutil.copytree(ROOT / "tests/fixtures/state-2", project.root, dirs_exist_ok=True)
    config = project.root / "skippr.yml"
    config.write_text(config.read_text().replace("hash_fields:", f"{rules}\n      hash_fields:"))
    return lambda key="fixture", **options: project.sync(env={"KEY": key}, **options)


def test_released_state_adopts_its_key_and_gives_one_sync_to_settle_a_path(project):
    sync = released(project, "drop_fields: rare")
    project.write("f.jsonl", ids(5))
    said = beside_empty_columns(sync())
    assert said.count("warning") == 1 and "the next sync that has new records stops" in said
    assert "hash_key" in sync("another", code=1)
    assert sync() == ""
    project.write("g.jsonl", ids(6))
    assert "optional_fields" in sync(code=1)
    assert len(list(project.root.glob("out/p/id=*"))) == 5


def test_released_state_warns_of_a_path_even_if_its_first_sync_has_nothing_to_read(project):
    assert '"rare", which no record has' in released(project, "drop_fields: rare")()


def test_released_state_lands_no_more_of_a_field_whose_path_is_misspelled(project):
    sync = released(project, "drop_fields: pasword")
    project.write("f.jsonl", lines({"id": 5, "password": "hunter2"}))
    assert 'did you mean "password"' in sync(code=1)
    assert not (project.root / "out/p/id=5").exists()


def test_released_state_finds_its_paths_in_the_files_that_it_has_loaded(project):
    # A renamed column says nothing of the field that it came from, so only `c.xml` can.
    sync = released(project, "drop_fields: tag\n      rename_fields: {float: tag}")
    assert sync() == ""
    project.write("f.jsonl", ids(5))
    assert "drop_fields" not in sync()


def test_second_transform_from_python_cannot_forget_a_private_field(project):
    project.configure(**CORRECT)
    config = skippr.Config.load(project.root / "skippr.yml")

    def with_transform(**keys):
        source, transform = config.get_data_source("s"), skippr.Transform(**keys)
        return config.pipeline("p", skippr.Pipeline(data_source=source, transform=transform))

    with pytest.raises(skippr.ConfigError, match="leaves out drop_fields"):
        with_transform(flatten_events=True)
    with_transform(flatten_events=True, drop_fields=[])
    skippr.Session(with_transform(flatten_events=True)).write({"password": "meant"})
    assert project.rows() == [{"password": "meant"}]
