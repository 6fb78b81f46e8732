"""Trino, which is Athena's engine, reads the sink through Glue."""

import pytest
from conftest import lines, parquet
from test_typed import EVERY_TYPE, ID
from trino_server import glue_properties, s3_properties, serving

pytestmark = pytest.mark.xdist_group("trino")


@pytest.fixture(scope="module")
def trino(tmp_path_factory, minio, ministack):
    catalog = {"hive.metastore": "glue"} | glue_properties(ministack) | s3_properties(minio)
    with serving(tmp_path_factory.mktemp("trino"), "hive", {"hive": catalog}) as query:
        yield query


@pytest.mark.parametrize("transform", [{}, {"batch_partition_fields": "k"}])
def test_rows_are_right_after_a_schema_change(project, lake, trino, transform):
    lake.configure(transform=transform)
    table = f"hive.{lake.bucket.name}.p"
    project.load(
        "a.jsonl",
        lines(
            {"id": 1, "k": "a/b é", "n": 1, "o": {"z": 1, "later": None}, "t": [], "u": {"v": None}}
        ),
    )
    assert trino(f"SELECT id, k, o.z FROM {table}") == [[1, "a/b é", 1]]
    later = {"n": "x", "o": {"later": "y", "z": 2}, "t": [{"b": 1.5}], "u": {"v": True}}
    project.load("b.jsonl", lines({"id": 2, "k": "a/b é", **later}, {"id": 3, **later}))
    assert trino(f"SELECT id, k, n, n_string, o, t, u.v FROM {table} ORDER BY id") == [
        [1, "a/b é", 1, None, [1, None], None, None],
        [2, "a/b é", None, "x", [2, "y"], [[1.5]], True],
        [3, None, None, "x", [2, "y"], [[1.5]], True],
    ]
    assert trino(f"SELECT count(*) FROM {table} WHERE k = 'a/b é'") == [[2]]


def test_every_type_can_be_read(project, lake, trino):
    project.load("a.parquet", parquet({name: own[:1] for name, own in EVERY_TYPE.items()}))
    (row,) = trino(f"SELECT * FROM hive.{lake.bucket.name}.p")
    row = dict(zip(EVERY_TYPE, row, strict=True))
    assert None not in row.values()
    assert (row["uuid"], row["time"], row["decimal"]) == (str(ID), "23:59:59.999999", "-0.050")
    assert (row["long"], row["timestamp_ntz"]) == (2**63 - 1, "1970-01-01 00:00:00.000")


def test_plain_integers_respelled_names_and_an_empty_partition(project, lake, trino):
    """Trino has a zstd decoder of its own, and we lay out the frames of integers ourselves."""
    lake.configure(transform={"batch_partition_fields": "k"})
    values = [2**40 + id * id for id in range(50_000)]
    project.load("a.jsonl", lines(*({"k": "", "n": n, "flat": {"m²": 1}} for n in values)))
    sql = f"SELECT k, sum(n), sum(flat.m__u00b2) FROM hive.{lake.bucket.name}.p GROUP BY k"
    assert trino(sql) == [["__EMPTY__", sum(values), len(values)]]
