"""`compact`, and what it does to the small files of a folder or a bucket."""

import json
import random
import shutil
import time

import pyarrow.parquet as pq
import pytest
import skippr
from aws import s3_refusal
from conftest import TINY_STEPS, ids, lines, parquet, wait_for
from test_lake_replace import BY_K, READERS, assert_holds, files, ids_of, queried, status, stored

LAYOUTS = pytest.mark.parametrize("transform", [{}, BY_K], ids=["flat", "partitioned"])


def keyed(*numbers):
    """The folders k=k1 and k=k1.5 sort otherwise as names than as parts of paths."""
    return lines(*({"id": number, "k": ["k1", "k1.5", "k2"][number % 3]} for number in numbers))


def load_each(project, count, rows=3):
    for at in range(count):
        project.load(f"{at:04}.jsonl", keyed(*range(at * rows, (at + 1) * rows)))


def compact(project, *args, **options):
    """Each table's files before and after, or its error."""
    report = json.loads(project.run("compact", "--output", "json", *args, **options).stdout)
    return {
        table["namespace"]: table.get("error") or (table["files_before"], table["files_after"])
        for table in report["tables"]
    }


def reload(project, names, **options):
    return project.run("reload", "--input", f"in/{names}", "--drop-missing", "--yes", **options)


def stored_ids(project):
    return [int(row["id"]) for row in stored(project)]


def identities(project):
    return [(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in files(project)]


@pytest.mark.parametrize(
    ("kind", "transform"), [("parquet", BY_K), *((kind, {}) for kind in READERS)]
)
def test_each_partition_ends_as_one_file_with_its_rows_in_order(project, kind, transform):
    project.configure(sink={"format": kind}, transform=transform)
    load_each(project, 4)
    before, count = stored(project), 3 if transform else 1
    assert compact(project) == {"p": (4 * count, count)}
    assert stored(project) == before
    merged = identities(project)
    assert "as before" in project.run("compact").stdout
    assert identities(project) == merged and len(merged) == count
    project.load("later.jsonl", keyed(12, 13, 14))
    before = stored(project)
    assert project.run("compact").stdout.startswith(f"p: {2 * count} files became {count} file")
    assert stored(project) == before
    assert transform or project.ids() == stored_ids(project)
    assert_holds(project, *range(15))
    project.run("verify")
    files(project)[0].unlink()
    assert f"1 of {count} are gone" in str(status(project)["sink_problems"])


@pytest.mark.slow
def test_1500_syncs_end_as_one_file_for_each_partition(project):
    project.configure(sink={}, transform=BY_K)
    for at in range(1500):
        project.append(f"{at % 2}.jsonl", keyed(*range(at * 3, at * 3 + 3)))
        project.sync()
    before = stored(project)
    assert compact(project) == {"p": (4500, 3)}
    assert stored(project) == before
    assert_holds(project, *range(4500))
    project.run("verify")


def test_large_file_stays_and_the_rows_around_it_keep_their_order(project):
    project.configure(sink={})
    noise = random.Random(1)
    for name, first in [("a", 0), ("b", 1), ("c", 2), ("d", 36), ("e", 37)]:
        count, size = (34, 1 << 20) if name == "c" else (1, 1)
        blobs = [noise.randbytes(size) for _ in range(count)]
        project.load(f"{name}.parquet", parquet({"id": range(first, first + count), "b": blobs}))
    (large,) = [own for own in identities(project) if own[0].stat().st_size > 32 << 20]
    assert compact(project) == {"p": (5, 3)}
    assert identities(project)[1] == large
    assert stored_ids(project) == list(range(38))
    found = project.run("query", "--sql", "SELECT id FROM p", "--output", "jsonl").stdout
    assert [json.loads(line)["id"] for line in found.splitlines()] == list(range(38))
    assert compact(project) == {"p": (3, 3)}


@pytest.mark.parametrize("sink", [{}, {"compatibility": "spark"}])
def test_merged_file_has_the_columns_that_came_later_and_widens_with_the_rest(project, sink):
    project.configure(sink=sink, transform=BY_K)
    project.load("a.jsonl", lines({"id": 1, "k": 1, "v": 1, "tags": []}))
    project.load("b.jsonl", lines({"id": 2, "k": 1, "v": 2**40, "o": {"x": "=1"}}))
    project.load("c.jsonl", lines({"id": 3, "k": 1, "tags": ["t"], "o": {"y": True}}))
    before = project.rows()
    assert compact(project) == {"p": (3, 1)}
    assert project.rows() == before
    table = pq.ParquetFile(*files(project)).read()
    assert table["v"].to_pylist() == [1, 2**40, None]
    assert table["o"].to_pylist() == [None, {"x": "=1", "y": None}, {"x": None, "y": True}]
    project.load("d.jsonl", lines({"id": 4, "k": 1.5, "v": 0.5}))
    assert [(row["id"], row["v"]) for row in stored(project)][:2] == [(1, 1.0), (2, 2.0**40)]
    assert len({str(pq.read_schema(path).field("v").type) for path in files(project)}) == 1
    assert_holds(project, 1, 2, 3, 4)


@LAYOUTS
@pytest.mark.parametrize("mode", ["append", "replace_file"])
def test_one_input_can_still_be_replaced(project, mode, transform):
    def replace(name, *numbers):
        project.write(name, keyed(*numbers))
        if mode == "append":
            reload(project, name)
        project.sync()

    project.configure(sink={}, write_mode=mode, transform=transform)
    load_each(project, 4)
    compact(project)
    replace("0001.jsonl", 103, 104, 105)
    assert_holds(project, 0, 1, 2, *range(6, 12), 103, 104, 105)
    replace("0002.jsonl", 106, 107, 108)
    compact(project)
    replace("0000.jsonl", 100, 101, 102)
    assert_holds(project, 9, 10, 11, *range(100, 109))
    project.run("verify")


def test_input_of_many_partitions_can_still_be_reloaded(project):
    project.configure(sink={}, transform=BY_K)
    for name, first in [("a", 0), ("b", 100), ("c", 200)]:
        project.load(f"{name}.jsonl", lines(*({"id": first + k, "k": k} for k in range(70))))
    assert compact(project) == {"p": (210, 70)}
    project.write("b.jsonl", lines(*({"id": 300 + k, "k": k} for k in range(70))))
    reload(project, "b.jsonl")
    assert_holds(project, *range(70), *range(200, 270), *range(300, 370))


@pytest.mark.parametrize("lineage", [False, True])
def test_inputs_that_shared_files_keep_their_account(project, lineage):
    """The log has never known which partition has which rows of a and of b."""
    project.configure(sink={}, transform=BY_K, lineage=lineage)
    project.write("a.jsonl", keyed(0, 1))
    project.load("b.jsonl", keyed(3, 4, 5))
    project.load("c.jsonl", keyed(6, 7))
    project.load("d.jsonl", keyed(8, 9))
    assert compact(project) == {"p": (7, 3)}
    project.write("c.jsonl", keyed(16, 17))
    reload(project, "c.jsonl")
    assert_holds(project, 0, 1, 3, 4, 5, 8, 9, 16, 17)
    assert compact(project) == {"p": (5, 3)}
    project.write("a.jsonl", keyed(10, 11))
    alone = reload(project, "a.jsonl", code=int(not lineage))
    if not lineage:
        assert "in/b.jsonl" in alone.stderr
        reload(project, "[ab].jsonl")
    assert_holds(project, 3, 4, 5, 8, 9, 10, 11, 16, 17)
    project.run("verify")


@pytest.mark.slow
@LAYOUTS
@pytest.mark.parametrize("mode", ["append", "replace_file"])
def test_logs_that_outgrew_their_placements_can_still_be_replaced(project, mode, transform):
    project.configure(sink={}, write_mode=mode, transform=transform)
    for at in range(70):
        project.append("a.jsonl", keyed(at))
        project.append("b.jsonl", keyed(100 + at))
        project.sync()
        if at == 2:
            project.load("c.jsonl", keyed(200, 201))
    project.load("d.jsonl", keyed(300, 301))
    assert compact(project)["p"][1] == (3 if transform else 1)
    for names, numbers in [("d", (310, 311)), ("c", (210, 211))]:
        project.write(f"{names}.jsonl", keyed(*numbers))
        reload(project, f"{names}.jsonl")
        compact(project)
    assert_holds(project, *range(70), *range(100, 170), 210, 211, 310, 311)
    project.write("a.jsonl", keyed(*range(400, 470)))
    chosen = "[ab].jsonl" if mode == "append" else "a.jsonl"
    reload(project, chosen)
    assert_holds(project, *range(100, 170), 210, 211, 310, 311, *range(400, 470))
    project.run("verify")


def test_files_of_others_and_files_that_were_taken_away_stay_as_they_are(project):
    project.configure(sink={}, transform=BY_K)
    load_each(project, 6)
    own, taken = files(project), project.root / "taken"
    taken.mkdir()
    # All of the second load, and one partition of the fourth.
    gone = [own[1], own[7], own[13], own[3]]
    for at, path in enumerate(gone):
        path.rename(taken / str(at))
    left, folder = stored_ids(project), own[0].parent
    names = ["mine.parquet", "other-0123456789abcdef-00000001-0000.parquet", "_SUCCESS"]
    for name in names:
        (folder / name).write_text("not ours")
    assert "some small files stay" in project.run("compact").stderr
    assert compact(project) == {"p": (8, 8)}
    for name in names:
        assert (folder / name).read_text() == "not ours"
        (folder / name).unlink()
    assert stored_ids(project) == left
    assert "4 of 12 are gone" in str(status(project)["sink_problems"])
    for at, path in enumerate(gone):
        (taken / str(at)).rename(path)
    assert compact(project) == {"p": (12, 3)}
    assert_holds(project, *range(18))


def test_table_that_fails_keeps_its_files_and_the_others_have_their_turn(project):
    transform = {"namespace_fields": "t"}
    project.configure(sink={}, transform=transform, deadletter_sink="deadletter_sinks.d")
    for at in range(2):
        project.load(f"{at}.jsonl", lines(*({"id": at, "t": name} for name in "abc")) + "?\n")
    files(project)[0].write_text("not Parquet")
    letters, damaged = project.dead_letters(), identities(project)[:2]
    assert 'no namespace "x"' in project.run("compact", "--namespace", "x", code=1).stderr
    assert compact(project, "--namespace", "c") == {"c": (2, 1)}
    found = compact(project, code=1)
    assert "cannot read" in found.pop("a")
    assert found == {"b": (2, 1), "c": (1, 1), None: (2, 1)}
    assert (project.dead_letters(), identities(project)[:2]) == (letters, damaged)
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    assert session.compact("b")["tables"][0]["files_after"] == 1
    with pytest.raises(skippr.SkipprError, match="cannot read"):
        session.compact()
    project.run("deadletters", "drop", "--yes")
    assert project.dead_letters() == []


def test_says_why_it_does_nothing(project, duck_file):
    assert "no rows have reached" in project.run("compact").stdout
    assert not (project.root / ".skippr/default").exists()
    duck_file.configure(deadletter_sink="deadletter_sinks.d")
    project.load("a.jsonl", ids(1) + "?\n")
    project.start("sync")
    wait_for(lambda: status(project)["running"])
    said = project.run("compact").stdout
    assert "Nothing to compact in" in said and "only while no sync is running" in said
    project.configure(sink={})
    assert "has changed" in project.run("compact", code=1).stderr


def test_lake_is_left_alone_while_a_sync_runs(project):
    assert "there is no sink" in project.run("compact").stdout
    project.configure(sink={})
    load_each(project, 2)
    project.start("sync")
    wait_for(lambda: status(project)["running"])
    assert "is already running" in project.run("compact", code=1).stderr
    assert len(files(project)) == 2


def test_workers_on_other_machines_are_not_ended(project, workers):
    project.configure(sink={})
    for at in range(2):
        project.write(f"{at}.jsonl", ids(at))
        workers.finish(1)
    worker = workers.start(0, 1)
    wait_for(lambda: status(project)["running"])
    assert "is already running" in project.run("compact", code=1).stderr
    worker.terminate()
    worker.communicate()
    assert compact(project) == {"p": (2, 1)}
    assert_holds(project, 0, 1)


def test_old_files_wait_for_a_reader_and_a_replacement_follows_a_kill(project):
    project.configure(sink={}, write_mode="replace_file")
    load_each(project, 3)
    with project.holding_segments():
        running = project.start("compact")
        wait_for(lambda: sum(path.suffix == ".parquet" for path in files(project)) == 4)
        assert project.ids() == queried(project) == list(range(9))
        running.kill()
        running.wait()
    project.load("0001.jsonl", keyed(20))
    assert_holds(project, 0, 1, 2, 6, 7, 8, 20)


@LAYOUTS
def test_kills_leave_each_row_once(project, transform):
    project.configure(sink={}, transform=transform, **TINY_STEPS)
    rng, count, longest = random.Random(1), 0, 0
    for turn in range(10):
        for _ in range(4):
            project.write(f"{count:04}.jsonl", keyed(*range(count, count + 9)))
            count += 9
        project.sync()
        assert ids_of(stored(project)) == list(range(count))
        # The first turn finds out how long one takes.
        started, running = time.monotonic(), project.start("compact")
        time.sleep(rng.uniform(0.2, 1) * longest) if turn else running.wait()
        longest = longest or time.monotonic() - started
        running.kill()
        running.wait()
        assert ids_of(project.rows()) == list(range(count))
        if turn % 3 == 2:
            assert compact(project)["p"][1] == len(files(project)) == (3 if transform else 1)
    compact(project)
    assert stored_ids(project) == sorted(range(count), key=lambda at: at % 3 if transform else 0)
    assert_holds(project, *range(count))


def test_bucket_is_merged_through_a_failure_and_past_an_object_that_goes(project, bucket):
    bucket.configure()
    load_each(project, 4)
    moved = bucket.keys("out/")[1]

    def fault(sent):
        if sent.command == "GET" and moved in sent.path:
            bucket.s3.delete_object(Bucket=bucket.name, Key=moved)
        return s3_refusal("AccessDenied", 403) if sent.command == "DELETE" else None

    bucket.proxy.fault = fault
    assert "cannot delete" in compact(project, code=1)["p"]
    left = [0, 1, 2, *range(6, 12)]
    assert (project.ids(), len(bucket.keys("out/"))) == (left, 4)
    bucket.proxy.fault = lambda sent: None
    assert compact(project) == {"p": (1, 1)}
    assert [row["id"] for row in bucket.rows()] == project.ids() == left


def test_athena_keeps_its_partitions(project, lake):
    lake.configure(transform=BY_K)
    load_each(project, 3)
    rows, partitions = lake.rows(), set(lake.partitions())
    assert compact(project) == {"p": (9, 3)}
    assert (lake.rows(), set(lake.partitions())) == (rows, partitions)
    assert len(lake.bucket.keys("out/")) == 3


@pytest.mark.slow
def test_removed_partition_does_not_pass_a_logs_rows_for_another_inputs(project):
    project.configure(sink={}, transform=BY_K)
    project.write("b.jsonl", lines({"id": 900, "k": "x"}, {"id": 901, "k": "x"}))
    for number in [500, 501, 502, *range(66)]:
        project.append("log.jsonl", lines({"id": number, "k": "y"}))
        if number not in (500, 501):
            project.sync()
    shutil.rmtree(project.root / "out/p/k=x")
    before = set(project.ids())
    compact(project)
    project.write("b.jsonl", lines({"id": 910, "k": "z"}))
    assert "log.jsonl" in reload(project, "b.jsonl", code=1).stderr
    assert set(project.ids()) == before
