"""`compatibility: spark`. The slow tests read the same files with Spark itself."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from conftest import lines, parquet

ID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
MOMENT = 1_767_225_600_123_456_789
AWKWARD = {
    "id": pa.array([1]),
    "key": pa.array([ID.bytes], pa.uuid()),
    "opens": pa.array([3_600_000_001], pa.time64("us")),
    "at": pa.array([MOMENT], pa.timestamp("ns", "UTC")),
    "nest": pa.array([{"on": [MOMENT]}], pa.struct({"on": pa.list_(pa.timestamp("ns"))})),
}
AS_TEXT = {
    "id": 1,
    "key": str(ID),
    "opens": "01:00:00.000001",
    "at": "2026-01-01T00:00:00.123456789Z",
    "nest": {"on": ["2026-01-01T00:00:00.123456789"]},
}


def load_awkward_types(project):
    """The list has no type in the second file, and one in the third."""
    project.load("a.parquet", parquet(AWKWARD))
    project.load("b.jsonl", lines({"id": 2, "tags": []}))
    project.load("c.jsonl", lines({"id": 3, "tags": [7]}))


def test_types_that_spark_refuses_are_text_in_the_files_and_themselves_in_df(project):
    project.configure(sink={"compatibility": "spark"})
    load_awkward_types(project)
    first, second, third = (pq.read_table(path) for path in sorted(project.root.glob("out/p/*")))
    assert first.to_pylist() == [AS_TEXT]
    assert second.schema.field("tags__untyped_list").type.value_type == pa.string()
    assert third["tags"].to_pylist() == [[7]]
    assert project.rows() == [AS_TEXT, {"id": 2, "tags": []}, {"id": 3, "tags": [7]}]
    assert (project.types()["at"], project.types()["key"]) == ("timestamp_ns", "uuid")
    sql = "SELECT typeof(key), len(tags) FROM p WHERE id = 2"
    assert "UUID,0" in project.run("query", "--sql", sql, "--output", "csv").stdout


def test_bucket_takes_the_same_files(project, bucket):
    bucket.configure({"compatibility": "spark"})
    project.load("a.parquet", parquet(AWKWARD))
    assert bucket.rows() == project.rows() == [AS_TEXT]


def test_it_is_another_destination_and_for_parquet_alone(project):
    project.configure(sink={})
    project.load("a.parquet", parquet(AWKWARD))
    project.write("b.jsonl", lines({"id": 2}))
    project.configure(sink={"compatibility": "spark"})
    assert "files for Spark" in project.sync(code=1)
    project.configure(sink={"compatibility": "spark", "format": "csv"})
    assert "for Parquet alone" in project.sync(code=1)


def test_field_that_gains_levels_before_a_value_never_changes_a_columns_type(project):
    project.configure(sink={"compatibility": "spark"})
    records = [{"a": [], "b": [[]]}, {"a": [{"x": None}], "b": [[[]]]}, {"a": [{"x": 1}]}]
    for day, record in enumerate(records):
        project.load(f"{day}.jsonl", lines(record))
    merged = pa.unify_schemas([pq.read_schema(path) for path in project.root.glob("out/p/*")])
    assert {"a__untyped_list", "a__untyped_list_struct", "a"} < set(merged.names)
    assert [row["a"] for row in project.rows()] == [[], [{}], [{"x": 1}]]
