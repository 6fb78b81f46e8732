"""What the folders around a file say of its rows."""

import duckdb
import pytest
from conftest import ids, parquet, zipped


def test_partitioned_parquet_of_duckdb_has_its_keys_again(project):
    query = "FROM (VALUES (1, 'a/b c', 2031), (2, NULL, 2032)) AS t (id, region, year)"
    options = "FORMAT parquet, PARTITION_BY (region, year), OVERWRITE"
    duckdb.sql(f"COPY ({query}) TO '{project.root}/in' ({options})")
    assert project.sync() == ""
    assert sorted(project.rows(), key=lambda row: row["id"]) == [
        {"id": 1, "region": "a/b c", "year": 2031},
        {"id": 2, "year": 2032},
    ]


@pytest.mark.parametrize(
    "body",
    ["id,Country\n1,DE\n", '{"id":1,"country":"DE"}', parquet({"id": [1], "country": ["DE"]})],
)
def test_column_of_the_file_itself_wins(project, body):
    project.load("country=FR/zip=01234/a", body)
    assert project.rows() == [{"id": 1, "country": "DE", "zip": "01234"}]


def test_folder_key_can_be_dropped_or_turned_off(project):
    project.configure(transform={"drop_fields": ["user"]})
    project.load("user=jo/day=2031-01-01/a.csv", "id,n\n1,2\n")
    project.configure({"folder_keys": False})
    project.load("user=al/day=2031-01-02/a.csv", "id,n\n2,2\n")
    assert project.rows() == [{"id": 1, "n": 2, "day": "2031-01-01"}, {"id": 2, "n": 2}]


def test_folder_and_file_do_not_decide_each_others_spelling(project):
    project.write("rate=1.125/month=10/a.csv", "id;v\n1;1,5\n")
    project.sync()
    project.load("rate=1.10/month=01/a.csv", "id;w\n2;2.500\n")
    found = [(row["rate"], row["month"], row.get("w")) for row in project.rows()]
    assert found == [("1.125", 10, None), ("1.10", 1, "2.500")]


@pytest.mark.parametrize("is_deleted", [True, False])
def test_equal_file_under_another_key_has_new_rows(project, is_deleted):
    first = project.write("day=1/a.jsonl", ids(*range(12)))
    project.sync()
    project.write("day=2/a.jsonl", ids(*range(12)))
    if is_deleted:
        first.unlink()
    project.sync()
    assert [row["day"] for row in project.rows()] == [1] * 12 + [2] * 12


LOGS = [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]


@pytest.mark.parametrize(("log", "name"), LOGS)
def test_table_with_a_log_is_refused_by_name_and_other_files_load(project, log, name):
    project.write(f"sales/{log}", "{}")
    project.write("sales/data/part-0.parquet", parquet({"id": [1]}))
    project.write("b.jsonl", ids(2))
    assert f"{name} table" in project.sync(code=1)
    assert project.ids() == [2]
    project.configure({"exclude": ["sales/**"]})
    assert project.sync() == ""


@pytest.mark.parametrize(("log", "name"), LOGS)
def test_table_is_refused_in_an_archive_and_in_a_bucket(project, bucket, log, name):
    files = {f"sales/{log}": "{}", "sales/data/part-0.parquet": parquet({"id": [1]})}
    project.write("a.zip", zipped(files))
    assert f"{name} table" in project.sync(code=1)
    for path, body in files.items():
        bucket.put(f"in/{path}", body)
    bucket.as_source()
    assert f"{name} table" in project.sync(code=1)
    assert project.rows() == []


def test_marker_of_empty_text_is_empty_text(project):
    for id, folder in enumerate(["%5F_EMPTY__", "__EMPTY__"]):
        project.write(f"k={folder}/a.jsonl", f'{{"id": {id}}}')
    project.sync()
    assert project.rows() == [{"id": 0, "k": "__EMPTY__"}, {"id": 1, "k": ""}]
