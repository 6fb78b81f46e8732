"""The memory budget changes how input is cut up, and never what lands."""

import io
import json
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import lines, without_nulls

LEAST = {"SKIPPR_MEMORY": "100MB"}


def landed(project, namespace="p"):
    files = sorted((project.root / "out" / namespace).glob("*.parquet"))
    return [without_nulls(row) for file in files for row in pq.read_table(file).to_pylist()]


@pytest.mark.parametrize(
    ("size", "cause"), [("much", "give a size such as 500MB"), ("50MB", "the least is 100MB")]
)
def test_budget_that_cannot_hold_is_refused(project, size, cause):
    assert cause in project.run("sync", "--once", "--memory", size, code=2).stderr
    assert cause in project.run("sync", "--once", env={"SKIPPR_MEMORY": size}, code=2).stderr


def test_sparse_columns_land_whole_at_every_level(project):
    rng = random.Random(1)

    def fields(count):
        numbers = rng.sample(range(count), 4)
        return {f"{'abcdefghij'[n % 10]}_field{n}": [n, f"t{n}", n + 0.5][n % 3] for n in numbers}

    records = [{"id": id, **fields(1200)} for id in range(4000)]
    # Most members of this struct are in no record of a later batch.
    records[0]["inner"] = {f"member{n}": n for n in range(150)}
    for record in records[1::3]:
        record["inner"] = {"member7": record["id"]}
    project.configure(sink={})
    project.write("a.jsonl", lines(*records))
    project.sync(env=LEAST)
    assert landed(project) == records


def test_parquet_with_small_and_large_column_chunks_lands_whole(project):
    rng = random.Random(1)
    records = [
        {"id": id, "texts": [rng.randbytes(20).hex() for _ in range(id % 4)], "few": [id % 2]}
        for id in range(6000)
    ]
    project.configure(sink={})
    for version in ("1.0", "2.0"):
        out, table = io.BytesIO(), pa.Table.from_pylist(records[int(version[0]) - 1 :: 2])
        pages = {"data_page_version": version, "data_page_size": 2000, "write_batch_size": 50}
        pq.write_table(table, out, row_group_size=2500, use_dictionary=["few"], **pages)
        project.write(f"v{version[0]}-x.parquet", out.getvalue())
    project.sync()
    assert landed(project) == records[::2] + records[1::2]


def test_short_rows_under_a_wide_header_land_with_their_columns(project):
    header = [f"c{n}" for n in range(300)]
    rows = [[f"t{id}"] * (300 if id % 5000 == 0 else 1 + id % 2) for id in range(12_000)]
    project.configure({"header": True}, sink={}, transform={"drop_fields": ["c299"]})
    project.write("a.csv", "".join(",".join(row) + "\n" for row in [header, *rows]))
    project.sync(env=LEAST)
    assert landed(project) == [dict(zip(header[:299], row, strict=False)) for row in rows]


def test_type_widens_after_parts_of_one_window_were_written(project):
    header = ",".join(f"c{n}" for n in range(100))
    project.configure(sink={})
    project.write("a.csv", f"{header}\n" + ("1," * 99 + "2\n") * 9000 + "1," * 99 + "2.5\n")
    project.sync(env=LEAST)
    assert project.duckdb("SELECT sum(c0), sum(c99), count(*) FROM {sink}") == [
        (9001, 18002.5, 9001)
    ]


def test_namespaces_that_outgrow_memory_together_get_one_file_each(project):
    rng, tenants = random.Random(1), 40
    records = [
        {"id": id, "tenant": f"t{rng.randrange(tenants)}", "text": rng.randbytes(1000).hex()}
        for id in range(12_000)
    ]
    project.configure(sink={}, transform={"namespace_fields": ["tenant"]})
    project.write("a.jsonl", lines(*records))
    project.sync(env=LEAST)
    files = list((project.root / "out").glob("*/*.parquet"))
    assert len(files) == tenants
    assert any(pq.read_metadata(file).num_row_groups > 1 for file in files)
    for tenant in (f"t{number}" for number in range(tenants)):
        assert landed(project, tenant) == [row for row in records if row["tenant"] == tenant]


def test_duckdb_gets_every_row_in_order_across_row_groups(project):
    count = 250_000
    project.configure(sink={"path": "rows.duckdb"}, sink_connector="Duckdb")
    project.write("a.jsonl", "".join(json.dumps({"id": id}) + "\n" for id in range(count)))
    project.sync()
    with duckdb.connect(project.root / "rows.duckdb") as connection:
        in_place = "SELECT count(*), count(*) FILTER (id = rowid) FROM p"
        assert connection.sql(in_place).fetchall() == [(count, count)]
