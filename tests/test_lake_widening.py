"""The files of a lake follow a column whose type changes."""

import io
import json
import os
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aws import s3_refusal
from conftest import lines
from test_lake_replace import BY_K, READERS, files, stored


def total(project, column="fee"):
    sql = f"SELECT sum({column})::VARCHAR AS total FROM p"
    return Decimal(
        json.loads(project.run("query", "--sql", sql, "--output", "jsonl").stdout)["total"]
    )


def fees(rows):
    return sorted(Decimal(str(row["fee"])) for row in rows)


@pytest.mark.parametrize("kind", READERS)
def test_earlier_files_keep_their_names_and_values(project, kind):
    project.configure(sink={"format": kind})
    project.load("a.jsonl", lines({"fee": 100, "o": {"n": [1]}}, {"fee": 200}))
    (first,) = files(project)
    before = first.stat().st_ino
    told = project.load("b.jsonl", lines({"fee": 12.5, "o": {"n": [0.5]}}))
    is_typed = kind not in ("csv", "jsonl")
    assert ("rewriting 1 earlier file" in told) == (first.stat().st_ino != before) == is_typed
    assert len(files(project)) == 2
    assert fees(stored(project)) == fees(project.rows()) == [12.5, 100, 200]
    assert not is_typed or {type(row["fee"]) for row in stored(project)} == {float}
    assert total(project, "o.n[1]") == 1.5


@pytest.mark.parametrize("kind", READERS)
def test_pin_converts_the_files_of_each_format(project, kind):
    project.configure(sink={"format": kind}, columns={"code": "string"})
    project.load("a.jsonl", lines({"id": 1, "code": "7", "at": 1767225600, "n": 10**18}))
    pins = {"id": "string", "code": "long", "at": "timestamp", "n": "decimal(38,2)"}
    project.configure(sink={"format": kind}, columns=pins)
    project.sync()
    assert project.rows() == [{"id": "1", "code": 7, "at": "2026-01-01T00:00:00Z", "n": 10**18}]
    (row,) = stored(project)
    assert (row["id"], row["code"]) == ("1", "7" if kind == "csv" else 7)
    assert str(row["at"]).startswith("2026-01-01")


@pytest.mark.parametrize("sink", [{}, {"encodings": "compact"}, {"compatibility": "spark"}])
def test_parquet_keeps_its_other_columns_and_no_link_is_written_through(project, sink):
    project.configure(sink=sink)
    project.load("a.jsonl", lines(*({"id": n, "fee": n, "tags": []} for n in range(5000))))
    (first,) = files(project)
    os.link(first, link := project.root / "link.parquet")
    project.load("b.jsonl", lines({"id": 0, "fee": 0.5}))
    old, new = pq.ParquetFile(link), pq.ParquetFile(first)
    assert [own.schema_arrow.field("fee").type for own in (old, new)] == [pa.int64(), pa.float64()]
    assert [(it.name, it.metadata) for it in old.schema_arrow] == [
        (it.name, it.metadata) for it in new.schema_arrow
    ]
    chunks = [own.metadata.row_group(0).column(0) for own in (old, new)]
    assert len({(chunk.encodings, chunk.total_compressed_size) for chunk in chunks}) == 1
    assert new.read().to_pylist() == old.read().to_pylist()


def test_rewrite_that_is_cut_short_is_read_exactly_and_goes_on(project):
    project.configure(sink={})
    for number in range(3):
        project.load(f"{number}.jsonl", lines({"fee": 2**60 + number}))
    blocker = files(project)[1]
    blocker = blocker.with_name(f".{blocker.name}.partial")
    blocker.mkdir()
    project.write("last.jsonl", lines({"fee": 0.5}))
    assert "cannot rewrite" in project.sync(code=1)
    expected = [Decimal("0.5"), *(2**60 + number for number in range(3))]
    assert len({pq.read_schema(path).field("fee").type for path in files(project)}) == 2
    assert (fees(project.rows()), total(project)) == (expected, sum(expected))
    blocker.rmdir()
    assert "rewriting 2 earlier files" in project.sync()
    assert fees(stored(project)) == expected


def test_segments_of_a_former_type_are_converted_for_a_query_and_for_the_sink(project):
    project.load("a.jsonl", lines({"fee": 2**60 + 1}))
    project.load("b.jsonl", lines({"fee": 0.5}))
    assert total(project) == 2**60 + Decimal("1.5")
    project.configure(sink={})
    project.sync()
    assert len({pq.read_schema(path).field("fee").type for path in files(project)}) == 1


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_partition_of_a_widened_column_is_not_split(project, kind):
    project.configure(sink={"format": kind}, transform=BY_K, write_mode="replace_file")
    project.write("b.jsonl", lines({"k": 1, "fee": 4}))
    project.load("a.jsonl", lines({"k": 1, "fee": 1}, {"k": 2, "fee": 2}))
    project.load("c.jsonl", lines({"k": 1, "fee": 8}, {"k": 2.5, "fee": 16}))
    assert sorted(os.listdir(project.root / "out/p")) == ["k=1.0", "k=2.0", "k=2.5"]
    project.load("b.jsonl", lines({"k": 1, "fee": 32}))
    assert fees(stored(project)) == fees(project.rows()) == [1, 2, 8, 16, 32]


def test_half_written_load_is_given_up_when_its_partitions_change(project, bucket):
    bucket.configure(transform=BY_K)
    denial = s3_refusal("AccessDenied", 403)
    bucket.proxy.fault = lambda sent: denial if "k%3D2" in sent.path else None
    project.write("a.jsonl", lines({"k": 1, "fee": 1}, {"k": 2, "fee": 2}))
    project.sync(code=1)
    project.write("b.jsonl", lines({"k": 0.5, "fee": 4}))
    project.sync(code=1)
    bucket.proxy.fault = lambda sent: None
    project.sync()
    assert [key.split("/")[2] for key in bucket.keys("out/")] == ["k=0.5", "k=1.0", "k=2.0"]
    assert fees(bucket.rows()) == [1, 2, 4]


@pytest.mark.parametrize("column", ["fee", "k"])
def test_bucket_is_rewritten_only_when_that_is_allowed_and_glue_follows(project, lake, column):
    lake.configure(transform=BY_K)
    bucket, noise = lake.bucket, os.urandom(100_000).hex()
    project.load("a.jsonl", lines({"k": 1, "fee": 1, "noise": noise}, {"k": 2, "fee": 2}))
    before = {key: bucket.get(key) for key in bucket.keys("out/")}
    project.write("b.jsonl", lines({"k": 1, "fee": 4} | {column: 0.5}))
    error = project.sync(code=1)
    assert f"2 objects of {sum(map(len, before.values()))} bytes" in error
    assert "`skipprd sync -p p --once --allow-rewrite`" in error
    assert {key: bucket.get(key) for key in bucket.keys("out/")} == before
    assert lake.table()["StorageDescriptor"]["Columns"][0] == {"Name": "fee", "Type": "bigint"}
    assert total(project, column) == 3.5

    project.sync("--allow-rewrite")
    schemas = [pq.read_schema(io.BytesIO(bucket.get(key))) for key in bucket.keys("out/")]
    assert [schema.field(column).type for schema in schemas] == [pa.float64()] * 3
    assert sum(row[column] for row in lake.rows()) == 3.5
    values, kind = {"fee": ("1 2", "double"), "k": ("0.5 1.0 2.0", "bigint")}[column]
    assert sorted(value for (value,) in lake.partitions()) == values.split()
    for owner in (lake.table(), *lake.partitions().values()):
        assert owner["StorageDescriptor"]["Columns"][0] == {"Name": "fee", "Type": kind}
