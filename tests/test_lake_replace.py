"""`replace` and `replace_file` where rows lie in files: a folder, a bucket, or the WAL alone."""

import csv
import json
import shutil
import subprocess
import time

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aws import s3_refusal
from conftest import TINY_STEPS, ids, lines, wait_for

BY_K = {"batch_partition_fields": "k"}
READERS = {
    "parquet": lambda file: pq.read_table(file).to_pylist(),
    "jsonl": lambda file: [json.loads(line) for line in file],
    "csv": lambda file: list(csv.DictReader(line.decode() for line in file)),
    "avro": lambda file: list(fastavro.reader(file)),
    "arrow": lambda file: pa.ipc.open_file(file).read_all().to_pylist(),
}


def keyed(*numbers):
    return lines(*({"id": number, "k": number % 10} for number in numbers))


def files(project):
    return sorted(path for path in (project.root / "out").rglob("*") if path.is_file())


def stored(project):
    rows = []
    for path in files(project):
        with path.open("rb") as file:
            own = READERS[path.suffix[1:]](file)
        assert own, f"{path} has no rows"
        rows += own
    return rows


def ids_of(rows):
    return sorted(int(row["id"]) for row in rows)


def queried(project):
    text = project.run("query", "--sql", "SELECT id FROM p", "--output", "jsonl").stdout
    return ids_of(map(json.loads, text.splitlines()))


def status(project):
    return json.loads(project.run("status", "--output", "json").stdout)["pipelines"][0]


def assert_holds(project, *expected):
    assert ids_of(project.rows()) == list(expected)
    own = status(project)
    assert (own["total_rows"], own["sink_problems"]) == (len(expected), [])
    if (project.root / "out").exists():
        assert ids_of(stored(project)) == list(expected)


@pytest.mark.parametrize("transform", [{}, BY_K], ids=["flat", "partitioned"])
@pytest.mark.parametrize("kind", [*READERS, None])
def test_rewritten_file_replaces_only_its_own_rows(project, kind, transform):
    sink = {"format": kind} if kind else None
    project.configure(sink=sink, write_mode="replace_file", transform=transform)
    project.write("a.jsonl", keyed(1, 2))
    project.write("b.jsonl", keyed(11, 13))
    project.load("c.jsonl", keyed(21))
    project.write("b.jsonl", keyed(14, 15, 12))
    assert "had waited" not in project.run("sync", "--once").stdout
    assert_holds(project, 1, 2, 12, 14, 15, 21)
    assert not (project.root / "out/p/k=3").exists()
    project.load("a.jsonl", keyed(6))
    assert_holds(project, 6, 12, 14, 15, 21)


def test_files_of_other_loads_are_neither_read_nor_written(project):
    project.configure(sink={}, write_mode="replace_file")
    project.load("a.jsonl", ids(1))
    (untouched,) = files(project)
    project.load("b.jsonl", ids(2))
    untouched.write_text("not Parquet")
    project.load("b.jsonl", ids(3))
    assert untouched.read_text() == "not Parquet"
    untouched.unlink()
    assert ids_of(stored(project)) == [3]


@pytest.mark.parametrize("sink", [{}, None])
def test_rows_follow_a_renamed_file_and_replace_those_of_its_new_name(project, sink):
    project.configure(sink=sink, write_mode="replace_file", transform=BY_K)
    project.write("b.jsonl", keyed(2))
    project.write("c.jsonl", keyed(3))
    project.load("a.jsonl", keyed(1, 12))
    (project.root / "in/a.jsonl").rename(project.root / "in/b.jsonl")
    project.sync()
    sources = {row["id"]: row["_skippr_source"] for row in project.rows()}
    assert sources == {1: "in/b.jsonl", 12: "in/b.jsonl", 3: "in/c.jsonl"}
    project.load("b.jsonl", keyed(4))
    assert_holds(project, 3, 4)


@pytest.mark.parametrize("sink", [{}, None])
def test_replace_keeps_the_old_rows_until_a_whole_generation_has_come(project, sink):
    project.configure(sink=sink, write_mode="replace", transform=BY_K, **TINY_STEPS)
    project.load("a.jsonl", keyed(1, 2, 3, 4, 5))
    project.write("a.jsonl", keyed(*range(10, 40)))
    project.write("b.json", '[{"id":3},{"id')
    project.sync(code=1)
    assert ids_of(project.rows()) == queried(project) == [1, 2, 3, 4, 5]
    (project.root / "in/b.json").unlink()
    project.write("a.jsonl", keyed(7))
    assert "the table has 5, and the input 1" in project.sync(code=1)
    assert ids_of(project.rows()) == [1, 2, 3, 4, 5]
    project.load("a.jsonl", keyed(1, 7, 17))
    assert_holds(project, 1, 7, 17)
    if sink is not None:
        assert sorted(path.name for path in (project.root / "out/p").iterdir()) == ["k=1", "k=7"]


def test_replace_removes_its_files_from_before_a_reset_and_no_others(project):
    project.configure(sink={}, write_mode="replace")
    project.load("a.jsonl", ids(1))
    foreign = project.root / "out/p/other-0123456789abcdef-00000001-0000.parquet"
    pq.write_table(pa.table({"id": [9]}), foreign)
    project.run("reset", "-p", "p", "--yes")
    project.load("a.jsonl", ids(2))
    assert ids_of(stored(project)) == [2, 9]
    shutil.rmtree(project.root / ".skippr")
    assert "already holds rows" in project.sync(code=1)


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_old_files_wait_for_a_reader_and_a_kill_then_shows_each_row_once(project, mode):
    project.configure(sink={}, write_mode=mode)
    project.write("b.jsonl", ids(2))
    project.load("a.jsonl", ids(1))
    (old,) = files(project)
    project.write("a.jsonl", ids(3))
    with project.holding_segments():
        sync = project.start("sync", "--once")
        wait_for(lambda: any(path != old and path.suffix == ".parquet" for path in files(project)))
        time.sleep(0.3)
        assert ids_of(project.rows()) == queried(project) == [2, 3]
        sync.kill()
        sync.wait()
    old.unlink()
    assert ids_of(project.rows()) == queried(project) == [2, 3]
    project.sync()
    assert_holds(project, 2, 3)


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_kills_never_show_both_versions_or_neither(project, mode):
    project.configure(sink={}, write_mode=mode, transform=BY_K)
    project.write("b.jsonl", keyed(*range(20)))
    project.load("a.jsonl", keyed(*range(100, 120)))
    for version, _ in enumerate(project.kill_syncs(12, 0.15), 2):
        found = ids_of(project.rows())
        assert found == [*range(20), *range(found[20], found[20] + 20)]
        project.write("a.jsonl", keyed(*range(version * 100, version * 100 + 20)))
    project.sync()
    assert_holds(project, *range(20), *range(1300, 1320))


def test_readers_that_are_outrun_fail_and_give_no_fewer_rows(project):
    project.configure(sink={}, write_mode="replace_file")
    project.load("a.jsonl", ids(*range(50_000)))
    project.load("b.jsonl", ids(-1))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    reader = project.start("df", "--output", "jsonl", **pipes)
    shell = project.start("query", "--output", "jsonl", stdin=subprocess.PIPE, **pipes)
    count = "SELECT count(id) AS n FROM p;\n"
    print(count, file=shell.stdin, flush=True)
    assert json.loads(shell.stdout.readline()) == {"n": 50_001}
    reader.stdout.readline()
    project.load("b.jsonl", ids(-2))
    rest, error = shell.communicate(count)
    assert rest == "" and "replaced while they were being read" in error
    assert "replaced while they were being read" in reader.communicate()[1]
    assert reader.returncode == 1


def test_bucket_load_that_is_cut_short_keeps_the_rows_through_a_failed_run(project, bucket):
    bucket.configure(write_mode="replace", transform=BY_K)
    project.load("a.jsonl", keyed(1, 2))
    denial = s3_refusal("AccessDenied", 403)
    bucket.proxy.fault = lambda sent: denial if sent.command == "DELETE" else None
    project.write("a.jsonl", keyed(2, 3))
    assert "s3:DeleteObject" in project.sync(code=1)
    project.write("b.json", '[{"id":3},{"id')
    project.sync(code=1)
    assert (ids_of(bucket.rows()), ids_of(project.rows())) == ([1, 2, 2, 3], [2, 3])
    bucket.proxy.fault = lambda sent: None
    project.load("b.json", keyed(4))
    assert ids_of(bucket.rows()) == ids_of(project.rows()) == [2, 3, 4]


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_glue_loses_the_partitions_that_are_emptied(project, lake, mode):
    lake.configure(write_mode=mode, transform=BY_K)
    project.write("b.jsonl", keyed(11, 13))
    project.load("a.jsonl", keyed(1, 2))
    project.load("a.jsonl", keyed(4))
    assert ids_of(lake.rows()) == ids_of(project.rows()) == [4, 11, 13]
    assert set(lake.partitions()) == {("1",), ("3",), ("4",)}


def test_glue_takes_the_columns_of_rows_that_replace_all_others(project, lake):
    lake.configure(write_mode="replace")
    project.load("a.jsonl", lines({"id": 1, "gone": 2}))
    project.run("reset", "-p", "p", "--yes")
    project.load("a.jsonl", lines({"id": "x"}))
    columns = lake.table()["StorageDescriptor"]["Columns"]
    assert (columns, lake.rows()) == ([{"Name": "id", "Type": "string"}], [{"id": "x"}])
