"""An Iceberg table that another engine has made, changes, or writes to at the same time."""

import contextlib
import random
import shutil
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TINY_STEPS, ids, lines
from test_changes import MERGE, ChangingTable
from test_iceberg import assert_holds, compact, live_files, valued

SLOW_PLACES = [pytest.param(it, marks=pytest.mark.slow) for it in ("bucket", "rest", "glue")]


def rewrite(table):
    """As another engine compacts: all live rows go to a new file, in another order."""
    rows = table.scan().to_arrow()
    table.overwrite(rows.take(list(reversed(range(len(rows))))))


def test_merge_finds_its_rows_wherever_another_engine_has_put_them(project, iceberg_folder):
    place = iceberg_folder
    place.configure(**MERGE)
    project.load("0.jsonl", valued(range(6), 0))
    project.load("1.jsonl", valued([1], 1))
    rewrite(place.table())
    place.table().append(pa.table({"id": [7, 7, None], "v": [0, 0, 0]}))
    plain = project.root / "lake/plain.parquet"
    pq.write_table(pa.table({"v": [0, 0], "id": [8, 9]}), plain)
    place.table().add_files([f"file://{plain}"])
    project.load("2.jsonl", valued([0, 7, 9], 2))
    values = [(0, 2), (1, 1), (2, 0), (3, 0), (4, 0), (5, 0), (7, 2), (8, 0), (9, 2), (None, 0)]
    expected = [{"id": key, "v": value} for key, value in values]
    assert place.rows() == expected
    theirs = [file.file_path for file in live_files(place) if "skippr-" not in file.file_path]
    place.configure(sink={"keep_snapshots_seconds": 0}, **MERGE)
    assert compact(project)["files_after"] == 1
    assert_holds(place, expected)
    assert all(pq.read_table(path) for path in theirs)


@pytest.mark.filterwarnings("ignore:Delete operation")
@pytest.mark.parametrize("place", ["folder", *SLOW_PLACES])
def test_kills_and_a_competing_writer_lose_and_double_no_row(project, request, place):
    from pyiceberg.exceptions import CommitFailedException, ValidationException

    place = request.getfixturevalue(f"iceberg_{place}")
    place.configure(sink={"keep_snapshots_seconds": 2}, **MERGE, **TINY_STEPS)
    rng, expected, done = random.Random(1), dict.fromkeys(range(200), 0), threading.Event()
    project.load("first.jsonl", valued(expected, 0))
    theirs, failures = [], []

    def compete():
        while not done.is_set():
            key = -1 - len(theirs)
            with contextlib.suppress(CommitFailedException, ValidationException, FileNotFoundError):
                place.table().append(pa.table({"id": [key], "v": [0]}))
                theirs.append(key)
                if len(theirs) % 4 == 0:
                    rewrite(place.table())
            time.sleep(0.2)

    other = threading.Thread(target=lambda: failures.append(compete()))
    other.start()
    try:
        for at, _ in enumerate(project.kill_syncs(16, 0.6), 1):
            keys = rng.sample(range(300), 150)
            expected |= dict.fromkeys(keys, at)
            project.write(f"{at:02}.jsonl", valued(keys, at))
            if at % 4 == 0:
                project.sync()
    finally:
        done.set()
        other.join()
    assert failures == [None] and theirs
    expected |= dict.fromkeys(theirs, 0)
    compact(project)
    assert_holds(place, [{"id": key, "v": expected[key]} for key in sorted(expected)])


def test_users_table_keeps_its_types_its_partitions_and_its_own_columns(project, iceberg_folder):
    from pyiceberg.transforms import BucketTransform, TruncateTransform

    place = iceberg_folder
    fields = [("note", pa.string()), pa.field("id", pa.int32(), False), ("v", pa.string())]
    table = place.create_table(pa.schema(fields))
    with table.update_spec() as spec:
        spec.add_field("id", BucketTransform(4)).add_field("v", TruncateTransform(1))
    table.append(pa.table([["mine", "too"], [1, 2], ["old", "old"]], pa.schema(fields)))
    place.configure(**MERGE)
    project.load("a.csv", "id,v,more\n1,1.50,x\n3,007,y\n")
    assert [list(row.values()) for row in place.rows()] == [
        ["mine", 1, "1.50", "x"],
        ["too", 2, "old", None],
        [None, 3, "007", "y"],
    ]
    assert place.table().scan("id = 3 and v = '007'").to_arrow()["id"].to_pylist() == [3]
    project.write("b.csv", "id,v\n3000000000,a\n")
    said = project.sync(code=1)
    assert 'its column "id"' in said and "3000000000" in said and "wait in the WAL" in said
    with place.table().update_schema() as schema:
        from pyiceberg.types import LongType

        schema.update_column("id", LongType())
    project.load("c.csv", "id,v\n2,new\n")
    assert [(row["id"], row["note"]) for row in place.rows()][1::2] == [(2, "too"), (3e9, None)]


def test_changes_keep_the_values_of_a_column_that_someone_has_added(project, iceberg_folder):
    from pyiceberg.types import StringType

    table = ChangingTable(project, iceberg_folder)
    table.insert(1, "a", "b")
    table.sync()
    iceberg_folder.table().update_schema().add_column("note", StringType()).commit()
    iceberg_folder.table().overwrite(pa.Table.from_pylist([table.rows[1] | {"note": "mine"}]))
    table.update(1, name="new")
    table.sync()
    assert iceberg_folder.rows() == [{"id": 1, "name": "new", "body": "b", "note": "mine"}]


def test_schema_that_someone_has_changed_stops_the_rows_with_the_fix(project, iceberg_folder):
    from pyiceberg.types import DateType, LongType

    place = iceberg_folder

    def alter():
        return place.table().update_schema(allow_incompatible_changes=True)

    project.load("a.jsonl", valued([1], 1))
    project.write("b.jsonl", valued([2], 2))
    alter().rename_column("v", "w").commit()
    assert 'its column "v" was renamed to "w"' in project.sync(code=1)
    alter().delete_column("w").commit()
    assert 'its column "v" was dropped' in project.sync(code=1)
    alter().add_column("v", DateType()).commit()
    assert 'its column "v" is date, and the field is long' in project.sync(code=1)
    alter().delete_column("v").commit()
    alter().add_column("v", LongType()).add_column("must", LongType(), required=True).commit()
    assert 'its column "must" is required' in project.sync(code=1)
    alter().delete_column("must").commit()
    project.sync()
    assert place.rows() == [{"id": 1, "v": None}, {"id": 2, "v": 2}]
    assert len(list(place.path("data").iterdir())) == 2
    # A column that no row needs may go.
    alter().delete_column("v").commit()
    project.load("c.jsonl", ids(3))
    project.write("d.jsonl", valued([4], 4))
    assert 'its column "v" was dropped' in project.sync(code=1)


def test_table_that_was_rolled_back_or_dropped_stops(project, iceberg_folder):
    place = iceberg_folder
    project.load("a.jsonl", ids(1))
    first = place.table().current_snapshot().snapshot_id
    project.load("b.jsonl", ids(2))
    place.table().manage_snapshots().rollback_to_snapshot(first).commit()
    project.write("c.jsonl", ids(3))
    assert "is behind this pipeline's state" in project.sync(code=1)
    project.run("verify", code=1)
    project.run("reload", "--namespace", "p", "--yes")
    assert [row["id"] for row in place.rows()] == [1, 2, 3]
    shutil.rmtree(place.path())
    project.write("d.jsonl", ids(4))
    assert "was dropped" in project.sync(code=1)
    place.create_table(pa.schema([("id", pa.int64())]))
    assert "made anew" in project.sync(code=1)
    project.sync("--accept-new-sink")
    assert place.rows() == [{"id": 4}]


def test_rows_of_another_pipeline_are_changed_only_with_consent(project, iceberg_folder):
    place, other = iceberg_folder, project.root / "other"
    (other / "in").mkdir(parents=True)
    (other / "in/a.jsonl").write_text(valued([1], 0))
    text = (project.root / "skippr.yml").read_text()
    (other / "skippr.yml").write_text(text.replace("warehouse: lake", "warehouse: ../lake"))
    project.sync(cwd=other)
    place.configure(**MERGE)
    project.load("a.jsonl", valued([2], 1))
    project.write("b.jsonl", valued([1], 1))
    assert 'rows that the pipeline "p" of another project loaded' in project.sync(code=1)
    project.sync("--append-anyway")
    assert place.rows() == [{"id": 1, "v": 1}, {"id": 2, "v": 1}]
    place.configure(write_mode="replace")
    assert "replace would delete them" in project.sync(code=1)


def test_rows_are_not_taken_for_another_kind(project, iceberg_folder):
    place = iceberg_folder
    place.configure(**MERGE)
    project.load("a.jsonl", valued([1, 2], 1))
    place.configure(write_mode="merge", primary_key="v")
    project.write("b.jsonl", lines({"id": 1, "v": 2}))
    assert "its key has changed" in project.sync(code=1)
    place.configure(write_mode="history", primary_key="id")
    project.sync()
    query = "SELECT id, v, _skippr_valid_to IS NULL FROM p ORDER BY 1, _skippr_valid_from"
    assert place.sql(query) == [(1, 1, False), (1, 2, True), (2, 1, True)]
    place.configure(**MERGE)
    project.write("c.jsonl", valued([1], 3))
    assert "it keeps a history" in project.sync(code=1)
    project.run("reload", "--namespace", "p", "--drop-missing", "--yes")
    assert place.sql("SELECT id, v FROM p ORDER BY 1") == [(1, 3), (2, 1)]


def test_deletes_that_another_engine_has_left_do_not_make_a_table_empty(project, iceberg_folder):
    place = iceberg_folder
    place.configure(**MERGE)
    project.load("a.jsonl", valued(range(10), 0))
    project.load("b.jsonl", valued(range(6), 1))
    place.table().overwrite(pa.table({"id": [0, 1], "v": [2, 2]}))
    place.configure(write_mode="merge", primary_key="v")
    project.write("c.jsonl", valued([3], 3))
    assert "its key has changed" in project.sync(code=1)
    assert compact(project)["files_after"] == 1
    assert_holds(place, [{"id": 0, "v": 2}, {"id": 1, "v": 2}])


def test_rollback_is_not_hidden_by_compact_nor_built_on_across_a_widening(project, iceberg_folder):
    from pyiceberg.transforms import IdentityTransform

    place = iceberg_folder
    place.configure(sink={"keep_snapshots_seconds": 600})
    project.load("a.jsonl", valued([1], 1))
    first = place.table().current_snapshot().snapshot_id
    place.table().update_sort_order().asc("v", IdentityTransform()).commit()
    project.load("b.jsonl", valued([2], 2.5))
    table = place.table()
    assert table.sort_order().fields[0].source_id == table.schema().find_field("v").field_id
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    assert "as after a rollback" in project.run("compact", code=1).stderr
    project.write("c.jsonl", valued([3], 3))
    assert 'before "v" got its present type' in project.sync("--accept-new-sink", code=1)
    project.run("reload", "--namespace", "p", "--drop-missing", "--yes")
    assert [row["v"] for row in place.rows()] == [1, 2.5, 3]


def test_branch_keeps_the_snapshots_that_it_asks_for(project, iceberg_folder):
    place = iceberg_folder
    for at in range(4):
        project.load(f"{at}.jsonl", ids(at))
    snapshots = [snapshot.snapshot_id for snapshot in place.table().snapshots()]
    branching = place.table().manage_snapshots()
    branching.create_branch(snapshots[2], "work", min_snapshots_to_keep=2).commit()
    place.table().transaction().set_properties({"gc.enabled": "FALSE"}).commit_transaction()
    place.configure(sink={"keep_snapshots_seconds": 0})
    assert compact(project)["snapshots_expired"] == 0
    place.table().transaction().remove_properties("gc.enabled").commit_transaction()
    compact(project)
    left = {snapshot.snapshot_id for snapshot in place.table().snapshots()}
    assert left & set(snapshots) == set(snapshots[1:3])
