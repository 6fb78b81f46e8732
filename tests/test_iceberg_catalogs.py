"""Iceberg's catalogs: what each stores, and how it stands racing writers and lost replies."""

import gzip
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from aws import refusal
from conftest import ids, lines
from iceberg import FolderPlace

HINT = "metadata/version-hint.text"
IDS = pa.schema([("id", pa.int64())])
FEW_VERSIONS = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "1",
}


def place_of(*names):
    @pytest.fixture(params=names)
    def place(request):
        return request.getfixturevalue(f"iceberg_{request.param}")

    return place


folder, remote = place_of("folder", "bucket"), place_of("bucket", "rest", "glue")
with_files = place_of("bucket", "glue")


def ids_in(place, name="p"):
    return [row["id"] for row in place.rows(name)]


def append(place, *numbers):
    """As another engine, which tries again if it loses."""
    from pyiceberg.exceptions import CommitFailedException

    for _ in range(50):
        table = place.table()
        try:
            return table.append(
                pa.Table.from_pylist([{"id": id} for id in numbers], table.schema().as_arrow())
            )
        except CommitFailedException:
            continue
    raise AssertionError("pyiceberg never got its turn")


def set_properties(place, properties):
    place.table().transaction().set_properties(properties).commit_transaction()


def is_commit(request):
    return bool(
        request.action == "UpdateTable"
        or (request.action == "POST" and request.path.endswith("/tables/p"))
        or (request.action == "PUT" and re.search(r"/v\d+\.metadata\.json", request.path))
    )


def at_first(is_wanted, act):
    """A fault that calls `act` for one request, and a list that then holds that request."""
    seen = []

    def fault(request):
        if is_wanted(request) and not seen:
            seen.append(request)
            return act()

    return fault, seen


def test_each_catalog_takes_turns_with_another_engine(project, iceberg):
    project.write("a.jsonl", ids(1, 2))
    project.run("doctor")
    assert iceberg.files() == []
    assert project.sync() == ""
    append(iceberg, 3)
    project.load("b.jsonl", lines({"id": 4, "more": "x"}))
    expected = [{"id": id, "more": "x" if id == 4 else None} for id in (1, 2, 3, 4)]
    assert iceberg.rows() == iceberg.rows_by_chdb() == expected
    assert iceberg.table().properties["write.metadata.delete-after-commit.enabled"] == "true"


@pytest.mark.parametrize("fault", ["after", "before"])
def test_commit_that_gets_no_reply_lands_once(project, remote, fault):
    project.load("a.jsonl", ids(1))
    remote.proxy.fault, seen = at_first(is_commit, lambda: fault)
    project.load("b.jsonl", ids(2))
    assert seen and ids_in(remote) == [1, 2]


def test_creation_that_gets_no_reply_makes_one_table(project, remote):
    def is_creation(request):
        by_rest = request.action == "POST" and request.path.endswith("/tables")
        return by_rest or request.action == "CreateTable" or is_commit(request)

    remote.catalog.create_namespace_if_not_exists(remote.namespace)
    remote.proxy.fault, seen = at_first(is_creation, lambda: "after")
    project.load("a.jsonl", ids(1))
    assert seen and ids_in(remote) == [1]


def test_commit_that_another_engine_overtakes_goes_on_top(project, remote):
    """In a bucket, the number that the slow writer wants has by then been used and removed."""
    project.load("a.jsonl", ids(1))
    set_properties(remote, FEW_VERSIONS)
    remote.proxy.fault, seen = at_first(
        is_commit, lambda: [append(remote, id) for id in (2, 3, 4)][0]
    )
    project.load("b.jsonl", ids(5))
    assert seen and ids_in(remote) == [1, 2, 3, 4, 5]
    if isinstance(remote, FolderPlace):
        assert len(remote.versions()) == 2


@pytest.mark.slow
def test_racing_writers_lose_no_row(project, iceberg):
    project.load("0.jsonl", ids(0))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(lambda: [append(iceberg, id) for id in range(1, 40, 2)])
        for id in range(2, 40, 2):
            project.load(f"{id}.jsonl", ids(id))
        other.result()
    assert ids_in(iceberg) == list(range(40))


def test_hint_is_repaired_and_old_versions_go(project, folder):
    from pyiceberg.table import StaticTable

    project.load("0.jsonl", ids(0))
    old = {path: folder.read(path) for path in folder.versions().values()}
    set_properties(folder, FEW_VERSIONS | {"write.metadata.previous-versions-max": "2"})
    for id, hint in enumerate([None, b"", b"1", b"999"], 1):
        folder.delete(HINT) if hint is None else folder.write(HINT, hint)
        project.load(f"{id}.jsonl", ids(id))
    latest = max(folder.versions())
    assert list(folder.versions()) == [latest - 2, latest - 1, latest]
    # Versions that another engine has failed to remove do not pass for the latest.
    for path, body in old.items():
        folder.write(path, body)
    folder.write(HINT, str(len(old)).encode())
    assert project.ids() == [0, 1, 2, 3, 4]
    assert folder.read(HINT) == str(latest).encode()
    static = StaticTable.from_metadata(folder.table().location(), folder.properties)
    assert static.scan().to_arrow().num_rows == folder.count_by_chdb() == 5


def test_gzipped_metadata_is_read_and_written(project, with_files):
    project.load("a.jsonl", ids(1))
    set_properties(with_files, FEW_VERSIONS | {"write.metadata.compression-codec": "gzip"})
    project.load("b.jsonl", ids(2))
    project.load("c.jsonl", ids(3))
    path = "metadata/" + with_files.table().metadata_location.rsplit("/", 1)[1]
    assert path.endswith(".gz.metadata.json") and gzip.decompress(with_files.read(path))
    assert ids_in(with_files) == [1, 2, 3]
    assert len([path for path in with_files.files() if path.endswith(".metadata.json")]) == 2


def test_copied_project_leaves_the_first_one_alone(project, iceberg_folder, tmp_path_factory):
    project.load("a.jsonl", ids(1))
    files, copy = iceberg_folder.files(), tmp_path_factory.mktemp("copy") / "project"
    shutil.copytree(project.root, copy)
    (copy / "in/b.jsonl").write_text(ids(2))
    said = project.sync(cwd=copy, code=1)
    assert "moved or copied" in said and f"{project.root}/lake/default/p" in said
    assert iceberg_folder.files() == files
    # The way on that the error names, for a project that was moved.
    shutil.rmtree(project.root / "lake")
    (project.root / "lake").symlink_to(copy / "lake")
    project.sync(cwd=copy)
    assert ids_in(iceberg_folder) == [1, 2]


def test_store_that_ignores_conditions_is_refused(project, iceberg_bucket):
    def ignore(request):
        if request.command == "PUT" and "If-None-Match" in request.headers:
            iceberg_bucket.write(request.path.split("/p/")[1], request.body)
            return 200, b"", ("ETag", '"1"')

    iceberg_bucket.proxy.fault = ignore
    project.write("a.jsonl", ids(1))
    assert "ignores If-None-Match" in project.sync(code=1)
    assert iceberg_bucket.versions() == {}


def test_other_format_version_keeps_the_rows_waiting(project, with_files):
    for name in ["p", "not_ours"]:
        with_files.create_table(IDS, name, properties={"format-version": "1"})
    project.write("a.jsonl", ids(1))
    said = project.sync(code=1)
    assert "format version 1" in said and "'format-version' = '2'" in said
    with_files.table().transaction().upgrade_table_version(2).commit_transaction()
    project.sync()
    assert ids_in(with_files) == [1]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"format-version": 3, "schemas": [{"type": "geometry"}]}, "format version 3"),
        ({"format-version": 2}, "v1.metadata.json is no valid table metadata"),
    ],
)
def test_metadata_that_cannot_be_parsed_gives_the_cause(project, iceberg_folder, body, cause):
    iceberg_folder.write("metadata/v1.metadata.json", json.dumps(body).encode())
    project.write("a.jsonl", ids(1))
    assert cause in project.sync(code=1)


def test_glue_lists_the_columns_and_keeps_what_others_wrote(project, iceberg_glue):
    glue, database = iceberg_glue.glue, iceberg_glue.namespace
    project.load("a.jsonl", lines({"id": 1, "at": "2027-01-02T03:04:05Z", "o": {"t": ["x"]}}))
    before = iceberg_glue.entry()
    edited = {key: before[key] for key in ("Name", "TableType", "Parameters", "StorageDescriptor")}
    edited["Parameters"] = before["Parameters"] | {"team": "data"}
    edited["StorageDescriptor"]["Columns"][0]["Comment"] = "the key"
    glue.update_table(DatabaseName=database, TableInput=edited | {"Description": "orders"})
    updates = []
    iceberg_glue.proxy.fault = lambda request: (
        updates.append(json.loads(request.body)) if is_commit(request) else None
    )
    project.load("b.jsonl", lines({"id": 2, "ok": True}))
    entry = iceberg_glue.entry()
    columns = entry["StorageDescriptor"]["Columns"]
    types = {"id": "bigint", "at": "timestamp", "o": "struct<t:array<string>>", "ok": "boolean"}
    assert {column["Name"]: column["Type"] for column in columns} == types
    assert columns[0]["Comment"] == "the key" and entry["Description"] == "orders"
    assert entry["Parameters"] == {
        "table_type": "ICEBERG",
        "team": "data",
        "metadata_location": iceberg_glue.table().metadata_location,
        "previous_metadata_location": iceberg_glue.table().metadata.metadata_log[-1].metadata_file,
    }
    assert updates and all(update["SkipArchive"] and update["VersionId"] for update in updates)


def test_glue_that_refuses_or_has_another_kind_of_table_says_so(project, iceberg_glue):
    glue, database = iceberg_glue.glue, iceberg_glue.namespace
    glue.create_database(DatabaseInput={"Name": database})
    glue.create_table(DatabaseName=database, TableInput={"Name": "p"})
    project.write("a.jsonl", ids(1))
    assert "it is no Iceberg table" in project.sync(code=1)
    glue.delete_table(DatabaseName=database, Name="p")
    denial = refusal("AccessDeniedException")
    iceberg_glue.proxy.fault = lambda request: denial if is_commit(request) else None
    assert "allow glue:UpdateTable" in project.sync(code=1)
    iceberg_glue.proxy.fault = lambda _: None
    project.sync()
    assert ids_in(iceberg_glue) == [1]


REST = {"type": "rest", "uri": "http://127.0.0.1:1"}
CLIENT = {"client_id": "me", "client_secret": "${SECRET}"}
MISTAKES = [
    ({}, "there is no warehouse"),
    ({"warehouse": "gs://lake"}, "starts with gs://"),
    ({"warehouse": "arn:aws:s3tables:us-east-1:1:bucket/b"}, "type: rest"),
    ({"warehouse": "lake", "table_namespace": ""}, "table_namespace is empty"),
    ({"warehouse": "lake", "sse": "AES256"}, "sse does not apply to a local folder"),
    ({"warehouse": "lake", "catalog": {"uri": REST["uri"]}}, "set `type: rest`"),
    ({"warehouse": "lake", "catalog": {"type": "glue"}}, "is no bucket"),
    ({"catalog": {"type": "rest"}}, "has no uri"),
    ({"catalog": REST | {"id": "1"}}, "set `type: glue`"),
    ({"catalog": REST | {"uri": "http://me:hunter2@127.0.0.1:1"}}, "not a plain URL"),
    ({"catalog": REST | {"token": "hunter2"}}, "${"),
    ({"catalog": REST | {"token": "${SECRET}"} | CLIENT}, "both token and client_id"),
    ({"catalog": REST | {"client_id": "me"}}, "half an OAuth2 client"),
    ({"catalog": REST | {"signing_region": "eu-west-1"}}, "set signing_name"),
]


def test_mistakes_in_the_config_are_named(project):
    project.env["SECRET"] = "hunter2"
    for sink, expected in MISTAKES:
        project.configure(sink=sink, sink_connector="Iceberg")
        said = project.sync(code=1)
        assert expected in said and "hunter2" not in said, said
