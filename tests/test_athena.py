"""The Athena sink's tables, as Glue shows them. `slow/test_trino.py` reads their rows."""

import json

import pytest
from aws import refusal
from conftest import ids, lines

BY_K = {"batch_partition_fields": "k"}


def columns(owner):
    return {column["Name"]: column["Type"] for column in owner["StorageDescriptor"]["Columns"]}


def test_table_and_partitions_follow_the_schema(project, lake):
    lake.configure(transform={**BY_K, "batch_time_fields": "at", "batch_time_unit": "year"})
    project.load(
        "a.jsonl", lines({"k": "a/b", "at": "2026-01-02T03:04:05Z", "o": {"z": 1}, "t": []})
    )
    assert columns(lake.table()) == {"at": "timestamp", "o": "struct<z:bigint>"}
    project.load("b.jsonl", lines({"o": {"a": [{"b": 1.5}]}, "t": ["x"]}))
    table, partitions, null = lake.table(), lake.partitions(), "__HIVE_DEFAULT_PARTITION__"
    assert columns(table) == {
        "at": "timestamp",
        "o": "struct<z:bigint,a:array<struct<b:double>>>",
        "t": "array<string>",
    }
    assert [key["Name"] for key in table["PartitionKeys"]] == ["k", "year"]
    assert set(partitions) == {("a/b", "2026"), (null, null)}
    assert all(columns(own) == columns(table) for own in partitions.values())
    location = partitions["a/b", "2026"]["StorageDescriptor"]["Location"]
    assert location == f"s3://{lake.bucket.name}/out/p/k=a%2Fb/year=2026/"
    assert [row["t"] for row in project.rows()] == [[], ["x"]]


def test_batches_keep_to_the_limit_and_a_dropped_table_comes_back_whole(project, lake):
    lake.configure(transform=BY_K)
    sizes = []
    lake.proxy.fault = lambda request: sizes.extend(
        len(own) for own in json.loads(request.body).values() if isinstance(own, list)
    )
    project.load("a.jsonl", lines(*({"k": k, "a": 1} for k in range(130))))
    project.load("b.jsonl", lines({"k": 0, "b": 1}))
    assert all("b" in columns(own) for own in lake.partitions().values())
    lake.glue.delete_table(DatabaseName=lake.bucket.name, Name="p")
    project.load("c.jsonl", lines({"k": 130}))
    assert (len(lake.partitions()), max(sizes)) == (131, 100)


@pytest.mark.parametrize("action", ["UpdateTable", "BatchUpdatePartition", "BatchCreatePartition"])
def test_run_that_ends_before_the_catalog_is_whole_heals_in_the_next(project, lake, action):
    lake.configure(transform=BY_K)
    project.load("a.jsonl", lines({"k": "a", "id": 1}))
    project.write("b.jsonl", lines({"k": "b", "id": 2, "new": True}))
    lake.proxy.fault = lambda request: (
        refusal("AccessDeniedException") if request.action == action else None
    )
    assert f"allow glue:{action}" in project.sync(code=1)
    lake.proxy.storm(500, refusal("ThrottlingException"), "after", share=0.3)
    project.sync()
    assert [list(columns(own)) for own in lake.partitions().values()] == [["id", "new"]] * 2
    assert [row["id"] for row in lake.rows()] == [1, 2]


def test_change_that_someone_makes_meanwhile_is_kept(project, lake):
    project.load("a.jsonl", ids(1))

    def meddle(request):
        if request.action == "UpdateTable" and "theirs" not in columns(lake.table()):
            table = json.loads(request.body)["TableInput"]
            table["StorageDescriptor"]["Columns"][1] = {"Name": "theirs", "Type": "int"}
            lake.glue.update_table(DatabaseName=lake.bucket.name, TableInput=table)

    lake.proxy.fault = meddle
    project.load("b.jsonl", lines({"ours": 1}))
    assert list(columns(lake.table())) == ["id", "theirs", "ours"]


@pytest.mark.parametrize(
    ("folder", "kind", "cause"),
    [("x", "bigint", "it reads"), ("out", "date", 'column "id" is date')],
)
def test_table_that_cannot_hold_the_rows_is_named_before_any_upload(
    project, lake, folder, kind, cause
):
    name = lake.bucket.name
    lake.glue.create_database(DatabaseInput={"Name": name})
    storage = {"Location": f"s3://{name}/{folder}/p", "Columns": [{"Name": "id", "Type": kind}]}
    lake.glue.create_table(
        DatabaseName=name, TableInput={"Name": "p", "StorageDescriptor": storage}
    )
    project.write("a.jsonl", ids(1))
    assert cause in project.sync(code=1)
    assert lake.bucket.keys() == []


def test_connect_wires_the_schema_sink_and_doctor_checks_workgroup_and_results(project, lake):
    name = lake.bucket.name
    flags = f"-p p --s3-bucket {name} --s3-prefix data/p --athena-workgroup-name primary "
    flags += f"--athena-results-s3-bucket {name} --glue-database-name {name} "
    flags += "--region us-east-1 --catalog AwsDataCatalog"
    project.run(*f"connect data-sink athena --name lake --format parquet {flags}".split())
    glue = f"connect schema-sink glue --name glue {flags}"
    for wrong, said in [
        ("primary", "workgroup missing"),
        (f"results-s3-bucket {name}", "NoSuchBucket"),
        ("data/p", "would not point at"),
    ]:
        project.run(*glue.replace(wrong, " ".join([*wrong.split()[:-1], "missing"])).split())
        assert said in project.run("doctor", code=1).stdout
    project.run(*glue.split())
    assert "workgroup primary is enabled" in project.run("doctor").stdout
    project.load("a.jsonl", ids(1))
    assert lake.table()["StorageDescriptor"]["Location"] == f"s3://{name}/data/p/p/"


def test_partition_value_is_whole_or_else_warned_of(project, lake):
    lake.configure(transform=BY_K)
    values = ["Московский государственный университет", "__HIVE_DEFAULT_PARTITION__", None]
    assert project.load("a.jsonl", lines(*({"id": 1, "k": k} for k in values))) == ""
    assert len(lake.partitions()) == 3 and (values[0],) in lake.partitions()
    assert "shows it cut" in project.load("b.jsonl", lines({"id": 2, "k": "ü" * 200}))


def test_empty_text_is_a_partition_that_glue_takes(project, lake):
    lake.configure(transform={"batch_partition_fields": "k"})
    records = [{"id": 1, "k": ""}, {"id": 2, "k": "__EMPTY__"}]
    project.load("a.jsonl", lines(*records))
    assert set(lake.partitions()) == {("__EMPTY__",), ("%5F_EMPTY__",)}
    assert sorted(project.rows(), key=lambda row: row["id"]) == records


def test_folder_with_no_value_from_an_earlier_release_gets_a_partition_too(project, lake):
    lake.configure(transform={"batch_partition_fields": "k"})
    project.load("a.jsonl", lines({"id": 1, "k": ""}))
    (key,) = lake.bucket.keys()
    lake.bucket.put(key.replace("__EMPTY__", ""), lake.bucket.get(key))
    lake.bucket.s3.delete_object(Bucket=lake.bucket.name, Key=key)
    lake.glue.delete_table(DatabaseName=lake.bucket.name, Name="p")
    project.load("b.jsonl", lines({"id": 2, "k": ""}))
    places = (
        partition["StorageDescriptor"]["Location"] for partition in lake.partitions().values()
    )
    assert {place.split("/")[-2] for place in places} == {"k=", "k=__EMPTY__"}


def test_names_that_glue_or_hive_refuse_are_respelled_in_the_table_and_its_files(project, lake):
    long = "é" * 200
    record = {long + "a": 1, long + "b": 2, "m²": 3, "flat": {"m²": 4, "नाम": 5, "größe": 6}}
    project.load("a.jsonl", lines(record))
    project.load("b.jsonl", lines(record))
    columns = {own["Name"]: own["Type"] for own in lake.table()["StorageDescriptor"]["Columns"]}
    assert columns["flat"] == "struct<m__u00b2:bigint,न__u093eम:bigint,größe:bigint>"
    assert [lake.rows()[0][name] for name in columns] == [
        *(1, 2, 3),
        {"m__u00b2": 4, "न__u093eम": 5, "größe": 6},
    ]
    assert project.rows() == [record, record]


def test_table_that_hive_cannot_parse_is_named_with_the_way_on(project, lake):
    project.load("a.jsonl", lines({"flat": {"m²": 4}}))
    table = {key: lake.table()[key] for key in ("Name", "StorageDescriptor")}
    table["StorageDescriptor"]["Columns"] = [{"Name": "flat", "Type": "struct<m²:bigint>"}]
    lake.glue.update_table(DatabaseName=lake.bucket.name, TableInput=table)
    project.write("b.jsonl", lines({"flat": {"m²": 5}}))
    error = project.sync(code=1)
    assert 'cannot parse the member "m²"' in error and "drop that table" in error


def test_struct_too_wide_for_glue_is_named_with_the_way_on(project, lake):
    project.write("a.jsonl", lines({"wide": {f"m{at}_{'x' * 200}": 1 for at in range(700)}}))
    error = project.sync(code=1)
    assert "over Glue's 131072 bytes" in error and "pin that column as json" in error
