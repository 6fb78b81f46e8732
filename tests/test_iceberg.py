"""What an Iceberg table holds after each kind of load, as pyiceberg and chdb read it."""

import json
import os
import random
import re
import shutil
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ids, lines, parquet, without_nulls
from source_database import SourceDatabase
from test_changes import MERGE, ChangingTable
from test_source_types import TABLE, TO_INSTANTS
from test_typed import EVERY_TYPE, ID


def valued(numbers, value):
    return lines(*({"id": number, "v": value} for number in numbers))


def assert_holds(place, expected):
    """Both readers give these rows, and the totals by which others count them agree."""
    assert without_nulls(place.rows()) == without_nulls(expected)
    assert without_nulls(place.rows_by_chdb()) == without_nulls(expected)
    totals = place.table().current_snapshot().summary
    assert int(totals["total-records"]) - int(totals["total-position-deletes"]) == len(expected)


def live_files(place, content=None):
    table = place.table()
    manifests = table.current_snapshot().manifests(table.io)
    files = [entry.data_file for it in manifests for entry in it.fetch_manifest_entry(table.io)]
    return [file for file in files if content is None or file.content == content]


def compact(project):
    (table,) = json.loads(project.run("compact", "--output", "json").stdout)["tables"]
    return table


def test_both_readers_follow_appends_merges_deletes_new_types_and_compaction(project, iceberg):
    table = ChangingTable(project, iceberg)

    def check():
        table.sync()
        assert_holds(iceberg, [table.rows[key] for key in sorted(table.rows)])

    for key in range(30):
        table.insert(key, f"name {key}", "body")
    check()
    table.update(1, name="new")
    table.update(2, id=200)
    table.delete(3)
    check()
    assert len(live_files(iceberg, 1)) == 1
    iceberg.configure(**MERGE)
    for name, row in ("column", {"id": 5, "n": 1}), ("wider", {"id": 6, "n": 2.5}):
        project.load(f"{name}.jsonl", lines(row))
        table.rows[row["id"]] = row
        table.delete(len(name) + 10)
        check()
    assert compact(project)["files_after"] == len(live_files(iceberg)) == 1
    table.update(7, name="after the compaction")
    check()
    counted = project.run("query", "-s", "SELECT count(*) FROM p", "--output", "csv")
    assert counted.stdout.split()[1] == "27"


def test_load_is_one_snapshot_of_the_segment_itself(project, iceberg_folder):
    project.write("a.jsonl", lines({"id": 1, "o": {"t": ["x"]}, "last": 1.5}))
    project.configure()
    project.sync()
    iceberg_folder.configure()
    with project.holding_segments():
        project.sync()
        (file,) = iceberg_folder.path("data").iterdir()
        assert any(os.path.samefile(file, it) for it in project.root.glob(".skippr/**/*.parquet"))
    project.load("b.jsonl", ids(2))
    loads = [it.summary["skippr.load"].split("/")[1] for it in iceberg_folder.table().snapshots()]
    assert loads == ["1", "2"]
    assert len(iceberg_folder.table().schemas()) == 1


def test_every_type_lands_without_loss(project, iceberg):
    project.load("a.parquet", parquet({"id": [1, 2]} | EVERY_TYPE))
    table = iceberg.table().scan().to_arrow()
    as_text = {
        "json": ['{"a":[1,null]}', '"text"'],
        "time_ns": ["00:00:00.000000001", None],
        "timestamp_ns": ["2262-04-11T23:47:16.854775807Z", None],
        "timestamp_ntz_ns": ["1969-12-31T23:59:59.999999999", None],
    }
    for name, values in EVERY_TYPE.items():
        found = table[name].combine_chunks()
        if name in as_text:
            assert found.to_pylist() == as_text[name]
        else:
            assert found.cast(values.type) == values, name
    # ClickHouse has no year after 9999.
    found = iceberg.query_by_chdb("SELECT * EXCEPT (date, timestamp) FROM {table}")
    assert found["decimal"].to_pylist() == EVERY_TYPE["decimal"].to_pylist()


def test_promotion_rewrites_nothing_and_any_other_widening_is_one_snapshot(project, iceberg_folder):
    place = iceberg_folder
    place.configure(**MERGE, transform={"batch_partition_fields": ["k"]})

    def load(name, id, k, fee):
        project.load(name, parquet({"id": pa.array([id], pa.int32()), "k": k, "fee": fee}))

    load("a.parquet", 1, pa.array([1], pa.int32()), pa.array([0.5], pa.float32()))
    (first,) = live_files(place)
    load("b.parquet", 2, [2**40], [0.1])
    assert first.file_path in [file.file_path for file in live_files(place)]
    rows = [{"id": 1, "k": 1, "fee": 0.5}, {"id": 2, "k": 2**40, "fee": 0.1}]
    assert_holds(place, rows)
    before = place.table().current_snapshot().snapshot_id
    project.load("c.jsonl", lines({"id": 2.5, "k": 1, "fee": 0.25}))
    rows.append({"id": 2.5, "k": 1, "fee": 0.25})
    assert_holds(place, rows)
    table = place.table()
    assert table.current_snapshot().parent_snapshot_id == before
    assert sorted(table.scan(snapshot_id=before).to_arrow()["id"].to_pylist()) == [1, 2]

    table.manage_snapshots().create_tag(before, "audit").commit()
    project.write("d.jsonl", lines({"id": 1, "k": 1.5}))
    assert 'the tag or branch "audit"' in project.sync(code=1)
    place.table().manage_snapshots().remove_tag("audit").commit()
    assert "earlier snapshots have expired" in project.sync()
    assert_holds(place, [{"id": 1, "k": 1.5}, *rows[1:]])
    assert len(list(place.table().scan("k = 1.5").plan_files())) == 1


def test_field_with_no_type_yet_gets_its_own_later(project, iceberg_folder):
    project.load("a.jsonl", lines({"id": 1, "tags": [], "o": {"a": None}, "l": [None]}))
    project.load("b.jsonl", lines({"id": 2, "tags": [1], "o": {"a": 2}, "l": [{"x": 1}]}))
    assert iceberg_folder.rows() == [
        {"id": 1, "tags": [], "o": {"a": None}, "l": [None]},
        {"id": 2, "tags": [1], "o": {"a": 2}, "l": [{"x": 1}]},
    ]


KEYS = {
    "text": ["a/b=c", "größe", "", None],
    "größe": [1, -1, 0, None],
    "flag": [True, False, True, None],
    "price": [Decimal("1.50"), Decimal("-0.01"), Decimal("99999999999999999999.00"), None],
    "cost": [Decimal("1.50"), Decimal("-0.01"), Decimal("99999999999999999999.00"), None],
    "day": [date(1969, 12, 31), date(2026, 1, 1), date(1, 1, 1), None],
    "clock": [time(1), time(2), time(3), None],
    "at": [
        datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        datetime(1965, 3, 4, 23, 59, 59, 500000, UTC),
    ]
    + [datetime(2026, 3, 4, 5, tzinfo=UTC), None],
    "blob": [b"\xff", b"", b"a", None],
    "token": pa.array([ID.bytes, b"\xff" * 16, bytes(16), None], pa.uuid()),
}


@pytest.mark.parametrize("unit", ["year", "month", "day", "minute"])
def test_partitions_are_what_a_reader_computes_for_their_rows(project, iceberg_folder, unit):
    by_value = [name for name in KEYS if name != "at"] if unit == "day" else []
    transform = {"batch_partition_fields": by_value, "batch_time_fields": "at"}
    iceberg_folder.configure(**MERGE, transform=transform | {"batch_time_unit": unit})
    for name in ("a.parquet", "b.parquet"):
        project.load(name, parquet({"id": range(4)} | KEYS))
    table = iceberg_folder.table()
    assert str(table.spec().fields[-1].transform) == unit.replace("minute", "hour")
    assert len(iceberg_folder.rows()) == iceberg_folder.count_by_chdb() == 4
    for file in live_files(iceberg_folder):
        for row in pq.read_table(file.file_path).to_pylist():
            for at, field in enumerate(table.spec().fields):
                source = table.schema().find_field(field.source_id)
                value = row[source.name]
                if value is not None and source.name in ("day", "clock", "at"):
                    kind = pa.int32() if source.name == "day" else pa.int64()
                    value = pa.scalar(value).cast(kind).as_py()
                assert file.partition[at] == field.transform.transform(source.field_type)(value)


def test_readers_prune_by_bounds(project, iceberg_folder):
    for at in range(3):
        record = {"id": at, "s": "é" * 70 + str(at), "f": at + 0.5, "o": {"n": -at}}
        record |= {"d": f"2026-01-0{at + 1}", "t": f"2026-01-01T00:00:0{at}Z", "k": f"k{at}"}
        project.load(f"{at}.jsonl", lines(record | {"m": f"${at}.25"}))
    table = iceberg_folder.table()
    filters = ["id = 1", "f = 1.5", "o.n = -1", "d = '2026-01-02'", "k = 'k1'"]
    for condition in [*filters, "t = '2026-01-01T00:00:01+00:00'"]:
        assert len(list(table.scan(condition).plan_files())) == 1, condition
        assert table.scan(condition).to_arrow()["id"].to_pylist() == [1]
    assert len(table.scan(f"s = '{'é' * 70}2'").to_arrow()) == 1


def test_small_merge_opens_no_data_file_and_the_index_can_be_lost(project, iceberg_folder):
    place, cache = iceberg_folder, project.root / ".skippr/default/p/cache"
    place.configure(**MERGE)
    project.load("0.jsonl", valued(range(5000), 0))
    (file,) = place.path("data").iterdir()
    file.rename(project.root / "aside")
    assert project.load("1.jsonl", valued([7, 5000], 1)) == ""
    (project.root / "aside").rename(file)
    for run in cache.glob("keys/*/*.run"):
        with run.open("r+b") as torn:
            torn.write(bytes(run.stat().st_size * 9 // 10))
    assert project.load("2.jsonl", valued([7, 8], 2)) == ""
    shutil.rmtree(cache)
    project.load("3.jsonl", valued([8, 9], 3))
    values = dict.fromkeys(range(5000), 0) | {5000: 1, 7: 2, 8: 3, 9: 3}
    assert_holds(place, [{"id": key, "v": value} for key, value in values.items()])


def test_last_record_wins_though_its_key_moves_between_partitions(project, iceberg_folder):
    iceberg_folder.configure(**MERGE, transform={"batch_partition_fields": ["v"]})
    rng, expected = random.Random(1), {}
    for at in range(4):
        records = [{"id": rng.randrange(40), "v": rng.randrange(4)} for _ in range(50)]
        expected |= {record["id"]: record for record in records}
        project.load(f"{at}.jsonl", lines(*records))
        if at == 1:
            iceberg_folder.configure(**MERGE, transform={"batch_partition_fields": ["id"]})
    assert_holds(iceberg_folder, [expected[key] for key in sorted(expected)])
    assert [field.name for field in iceberg_folder.table().spec().fields] == ["id"]


@pytest.mark.parametrize("place", ["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def test_many_small_merges_leave_few_files_and_nothing_unused(project, request, place):
    place = request.getfixturevalue(f"iceberg_{place}")
    place.configure(sink={"keep_snapshots_seconds": 0}, **MERGE)
    rng, expected = random.Random(1), dict.fromkeys(range(3000), 0)
    project.load("0.jsonl", valued(expected, 0))
    place.write("data/theirs.parquet", b"not ours")
    for at in range(1, 25):
        keys = rng.sample(range(3100), 100)
        expected |= dict.fromkeys(keys, at)
        assert project.load(f"{at}.jsonl", valued(keys, at)) == ""
    assert_holds(place, [{"id": key, "v": expected[key]} for key in sorted(expected)])
    table, live = place.table(), live_files(place)
    assert len(live) <= 10 and len(table.current_snapshot().manifests(table.io)) <= 4
    assert len(table.snapshots()) <= 2
    stored = {path.split("/")[1] for path in place.files() if path.startswith("data/")}
    assert stored == {file.file_path.split("/")[-1] for file in live} | {"theirs.parquet"}


def test_kept_and_tagged_snapshots_keep_their_files(project, iceberg_folder):
    place = iceberg_folder
    place.configure(write_mode="replace", allow_shrink=True)
    for at in range(3):
        project.load("a.jsonl", ids(at))
    first, second, _ = (snapshot.snapshot_id for snapshot in place.table().snapshots())
    place.table().manage_snapshots().create_tag(first, "audit").commit()
    (some, *_) = place.path("data").iterdir()
    orphan = shutil.copy(some, some.with_name(some.name[:-13] + "99999.parquet"))
    done = compact(project)
    assert (done["snapshots_expired"], done["unused_files_removed"]) == (0, 1)
    assert not orphan.exists()
    assert place.table().scan(snapshot_id=second).to_arrow().to_pylist() == [{"id": 1}]
    place.configure(sink={"keep_snapshots_seconds": 0}, write_mode="replace")
    assert compact(project)["snapshots_expired"] == 3
    assert place.table().scan(snapshot_id=first).to_arrow().to_pylist() == [{"id": 0}]
    assert len(list(place.path("data").iterdir())) == 2
    assert place.rows() == [{"id": 2}]


def test_load_is_not_repeated_after_its_snapshot_has_expired(project, iceberg_folder):
    place = iceberg_folder
    project.load("a.jsonl", ids(1))
    project.write("b.jsonl", ids(2))
    with project.holding_segments():
        project.sync()
    commits = sorted((project.root / ".skippr/default/p/commits").iterdir())
    last_finish = max(at for at, path in enumerate(commits) if "finish_load" in path.read_text())
    for path in commits[last_finish:]:
        path.unlink()
    place.table().append(pa.table({"id": [3]}))
    place.table().maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()
    assert len(place.table().snapshots()) == 1
    project.sync()
    assert_holds(place, [{"id": 1}, {"id": 2}, {"id": 3}])


def test_dead_letters_land_in_a_table_and_leave_it(project, iceberg_folder):
    iceberg_folder.configure({"repair": False}, deadletter_sink="deadletter_sinks.d")
    config = project.root / "skippr.yml"
    letters = "Iceberg:\n      warehouse: lake"
    config.write_text(config.read_text().replace("File:\n      output_dir: dead", letters))
    project.load("a.jsonl", ids(1) + '{"id": 2,}\n' + ids(3) + "{]\n")
    assert len(iceberg_folder.rows("deadletters")) == len(project.dead_letters()) == 2
    config.write_text(config.read_text().replace("repair: false", "repair: true"))
    project.start("deadletters", "retry", "-p", "p").wait()
    assert [row["id"] for row in iceberg_folder.rows()] == [1, 2, 3]
    assert len(iceberg_folder.rows("deadletters")) == 1


def test_database_is_mirrored_through_its_migrations(mirror):
    mirror.into("Iceberg", warehouse="lake")
    mirror.sql("""CREATE TABLE t (id int PRIMARY KEY, v int, seen timestamp);
        CREATE TABLE empty (id int PRIMARY KEY);
        INSERT INTO t SELECT n, n, '2026-01-01' FROM generate_series(1, 20) n""")
    for change in [
        "UPDATE t SET v = 0 WHERE id % 3 = 0; DELETE FROM t WHERE id % 7 = 0",
        "ALTER TABLE t ALTER id TYPE bigint, ADD c text DEFAULT 'x'; UPDATE t SET id = -id",
        "ALTER TABLE t ALTER v TYPE numeric(12,2); DELETE FROM t WHERE id = -1",
        "ALTER TABLE t ALTER seen TYPE timestamptz; UPDATE t SET v = 1.5 WHERE id = -2",
    ]:
        mirror.sync()
        mirror.sql(change)
        assert "keeps their old values" not in mirror.sync()
        mirror.assert_equal("t", "empty")
    assert mirror.landed("SELECT * FROM t LIMIT 1")[0][3:] == ("x",)
    mirror.project.run("verify")


def test_row_that_is_not_read_again_keeps_its_old_value(project, database, iceberg_folder):
    source = SourceDatabase(database)
    source.sql(TABLE.format("int", 7))
    sink = {"sink": iceberg_folder.sink, "sink_connector": "Iceberg"}
    by_day = {"transform": {"batch_time_fields": "at"}}
    source.read({"write_mode": "merge", **sink, **by_day}, cursor="id")
    project.sync()
    source.sql(f"DELETE FROM t WHERE id = 1; {TO_INSTANTS}")
    assert "at_timestamp_ntz" in project.sync()
    assert [(row["at"], row["at_timestamp_ntz"]) for row in iceberg_folder.rows("t")] == [
        (None, datetime(2026, 1, 1, 10)),
        (datetime(2026, 1, 2, 9, tzinfo=UTC), None),
    ]


def test_hashed_values_leave_the_storage_with_their_snapshots(project, iceberg_folder):
    project.env["KEY"] = "s3cret"
    project.load("a.jsonl", lines({"id": 1, "email": "ada@example.com"}))
    hashing = {"hash_fields": ["email"], "hash_key": "${KEY}"}
    iceberg_folder.configure(sink={"keep_snapshots_seconds": 0}, transform=hashing)
    project.run("reload", "--namespace", "p", "--yes")
    assert compact(project)["snapshots_expired"] == compact(project)["unused_files_removed"] == 0
    assert [path for path in iceberg_folder.files() if b"ada@" in iceberg_folder.read(path)] == []
    assert len(iceberg_folder.rows()) == 1


@pytest.mark.parametrize("pipeline", [{"deletes": "mark"}, {"write_mode": "history"}])
def test_errors_name_a_reload_that_mends_a_new_key_and_a_dropped_table(mirror, pipeline):
    def mend(said):
        mirror.project.run(*re.search("`skipprd (reload.*?)`", said)[1].split(), "--yes")
        mirror.assert_equal("t")

    mirror.into("Iceberg", warehouse="lake")
    mirror.follow(pipeline)
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY, k int); INSERT INTO t VALUES (1, 1)")
    mirror.sync()
    shutil.rmtree(mirror.project.root / "lake/default/t")
    mirror.sql("INSERT INTO t VALUES (2, 2)")
    mend(mirror.sync(code=1))
    mirror.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, k)")
    mirror.sql("INSERT INTO t VALUES (1, 2)")
    mirror.sync(code=1)
    mend(mirror.project.run("reload", "--namespace", "t", "--yes", code=1).stderr)


@pytest.mark.slow
def test_busy_table_keeps_few_snapshots_and_the_files_that_a_query_may_need(
    project, iceberg_folder
):
    place = iceberg_folder
    place.configure(write_mode="replace")

    def load(*numbers):
        for number in numbers:
            assert project.load("a.jsonl", ids(number)) == ""
        return place.table().scan()

    def pass_an_hour():
        pin = json.loads(place.table().properties["skippr.pinned"])
        pin = json.dumps(pin | {"at_ms": pin["at_ms"] - 3_600_000})
        place.table().transaction().set_properties({"skippr.pinned": pin}).commit_transaction()

    first, pinned = load(0), load(*range(1, 121))
    assert len(place.table().snapshots()) == 100
    later = load(121)
    load(*range(122, 230))
    assert compact(project)["unused_files_removed"] == 0
    assert first.to_arrow()["id"].to_pylist() == [0]
    pass_an_hour()
    assert compact(project)["unused_files_removed"] > 200
    assert [it.to_arrow()["id"].to_pylist() for it in (pinned, later)] == [[120], [121]]
    pass_an_hour()
    compact(project)
    assert len(list(place.path("data").iterdir())) <= 100
    assert place.rows() == [{"id": 229}]
