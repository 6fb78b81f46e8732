import random
import resource
import time

import duckdb
import pyarrow.dataset as ds
import pytest
from conftest import lines

NULL = "__HIVE_DEFAULT_PARTITION__"


def folders(project):
    root = project.root / "out/p"
    return sorted(
        {str(path.parent.relative_to(root)) for path in root.rglob("*-*.*") if path.is_file()}
    )


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv", "avro", "arrow"])
def test_fields_come_before_the_first_time_that_a_row_has(project, format):
    transform = {
        "batch_partition_fields": "geo.Country",
        "batch_time_fields": "at,epoch",
        "batch_time_unit": "hour",
    }
    project.configure(sink={"format": format}, transform=transform)
    records = [
        {"id": 1, "geo": {"country": "FR"}, "at": "2026-01-01T00:30:00+01:00"},
        {"id": 2, "geo": {"country": "FR"}, "epoch": 1767225600000},
        {"id": 3},
    ]
    assert project.load("a.jsonl", lines(*records)) == ""
    assert folders(project) == [
        "geo_country=FR/year=2025/month=12/day=31/hour=23",
        "geo_country=FR/year=2026/month=01/day=01/hour=00",
        "/".join(f"{key}={NULL}" for key in ["geo_country", "year", "month", "day", "hour"]),
    ]
    assert project.ids() == [1, 2, 3]


def test_awkward_values_stay_in_their_folder_and_read_back_from_the_path(project):
    values = ["../up", "a/b=c", "100% é", ".", "__EMPTY__", "NULL", NULL, "a\\b\n", "x+y", None]
    project.configure(sink={}, transform={"batch_partition_fields": "k"})
    project.load("a.jsonl", lines(*({"id": id, "k": k} for id, k in enumerate(values))))
    assert len(folders(project)) == len(values) and all("/" not in own for own in folders(project))
    files = f"read_parquet('{project.root}/out/p/*/*.parquet', hive_partitioning = true)"
    assert duckdb.sql(f"SELECT id, k FROM {files} ORDER BY id").fetchall() == list(
        enumerate(values)
    )


def test_empty_text_has_a_folder_with_a_name_and_stays_empty_in_the_file(project):
    project.configure(sink={}, transform={"batch_partition_fields": "k"})
    records = [{"id": 1, "k": ""}, {"id": 2, "k": "__EMPTY__"}, {"id": 3}]
    project.load("a.jsonl", lines(*records))
    assert folders(project) == ["k=%5F_EMPTY__", "k=__EMPTY__", f"k={NULL}"]
    assert sorted(project.rows(), key=lambda row: row["id"]) == records


def test_pyarrow_reads_time_partitions(project):
    project.configure(sink={}, transform={"batch_time_fields": "on", "batch_time_unit": "month"})
    project.load("a.csv", "id,on\n1,2026-01-31\n2,2026-02-01\n")
    table = ds.dataset(project.root / "out/p", partitioning="hive").to_table(["id", "month"])
    assert table.to_pylist() == [{"id": 1, "month": 1}, {"id": 2, "month": 2}]


def test_long_values_stay_distinct_and_a_column_named_day_stays_visible(project):
    project.configure(
        sink={}, transform={"batch_partition_fields": "k", "batch_time_fields": "day"}
    )
    project.load("a.jsonl", lines(*({"k": "é" * 500 + end, "day": "2026-01-02"} for end in "ab")))
    assert [own.split("/", 1)[1] for own in folders(project)] == [
        "day_year=2026/day_month=01/day_day=02"
    ] * 2


def test_misspelt_field_is_named_and_a_new_layout_is_a_new_destination(project):
    project.configure(sink={}, transform={"batch_partition_fields": "contry"})
    assert 'did you mean "country"' in project.load("a.csv", "country,n\nFR,1\n")
    project.configure(sink={}, transform={"batch_partition_fields": "country"})
    assert "--accept-new-sink" in project.sync(code=1)


def test_more_partitions_than_open_files_and_more_rows_than_one_round(project):
    project.configure(sink={}, transform={"batch_partition_fields": "k"})
    filler = "x" * 5000
    project.write("a.csv", "id,k,s\n" + "".join(f"{n},{n % 300},{filler}\n" for n in range(15_000)))
    project.sync(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)))
    assert len(list((project.root / "out/p").glob("*/*.parquet"))) == 300
    files = f"read_parquet('{project.root}/out/p/k=7/*.parquet')"
    assert duckdb.sql(f"SELECT id FROM {files}").fetchall() == [(n,) for n in range(7, 15_000, 300)]


def test_kills_during_delivery_give_each_row_once(project):
    project.configure(sink={}, transform={"batch_partition_fields": "k"})
    project.write("a.csv", "id,k\n" + "".join(f"{n},{n % 400}\n" for n in range(4000)))
    rng = random.Random(1)
    for _ in range(5):
        sync, wanted = project.start("sync", "--once"), len(folders(project)) + rng.randint(1, 60)
        while sync.poll() is None and len(folders(project)) < wanted:
            time.sleep(0.005)
        sync.kill()
        sync.wait()
        assert sorted(project.ids()) in ([], list(range(4000)))
    project.sync()
    files = f"read_parquet('{project.root}/out/p/*/*')"
    assert duckdb.sql(f"SELECT count(*), count(DISTINCT id) FROM {files}").fetchall() == [
        (4000, 4000)
    ]


def test_later_column_with_a_folders_name_is_named_and_changes_no_layout(project):
    project.configure(sink={}, transform={"batch_time_fields": "on", "batch_time_unit": "year"})
    project.load("a.csv", "on,n\n2026-01-01,1\n")
    assert 'the column "year"' in project.load("b.csv", "on,year\n2026-01-01,1999\n")
    assert folders(project) == ["year=2026"]
