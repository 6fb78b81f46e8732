"""Several workers on one log."""

import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import yaml
from conftest import ROOT, ids, lines, wait_for

STEPS = {
    "buffer_threshold_bytes": 2000,
    "buffer_threshold_seconds": 0,
    "limits": {"first_load_bytes": 2000},
}


def write_files(project, numbers, rows=50):
    for number in numbers:
        project.write(f"{number}.jsonl", ids(*range(number * rows, (number + 1) * rows)))


def test_eight_workers_all_make_progress(project, workers):
    project.configure(sink={}, **STEPS)
    write_files(project, range(64))
    rows = workers.finish(8)
    assert min(rows) > 0 and sum(rows) == 3200
    assert project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}") == [(3200, 3200)]


def test_schema_changes_merge_in_every_sink(project, workers, tables):
    tables.configure(**STEPS)
    records = [{"id": id, f"f{id}": id, "mixed": id if id % 2 else "x"} for id in range(9)]
    for record in records:
        project.write(f"{record['id']}.jsonl", lines(record))
    workers.finish(3)
    rows = sorted(project.rows(), key=lambda row: row["id"])
    assert [row[f"f{row['id']}"] for row in rows] == list(range(9))
    mixed = [[str(own) for name, own in row.items() if name.startswith("mixed")] for row in rows]
    assert mixed == [[str(record["mixed"])] for record in records]


def test_kills_lost_replies_and_a_changing_count_give_each_row_once(
    project, workers, bucket, database
):
    database.configure(**STEPS)
    write_files(project, range(12), rows=500)
    bucket.proxy.storm(500, "before", "after", share=0.02)
    rng = random.Random(1)
    for count in (3, 2, 4, 1, 3):
        for worker in [workers.start(own, count, "--once") for own in range(count)]:
            time.sleep(rng.uniform(0.1, 0.8))
            worker.kill()
    workers.finish(3)
    assert database.sql("SELECT count(*), count(DISTINCT id) FROM p") == [(6000, 6000)]
    assert (workers.finish(1), [key for key in bucket.keys() if "/segments/" in key]) == ([0], [])


def test_tables_are_split(project, workers, database):
    names = [f"t{number}" for number in range(8)]
    for name in names:
        database.sql(f"CREATE TABLE {name} AS SELECT generate_series(1, 10) AS id")
    project.configure({**database.address, "tables": names, "cursor": "id"}, connector="Postgres")
    rows = workers.finish(2)
    assert min(rows) > 0 and sum(rows) == 80
    assert workers.finish(3) == [0, 0, 0]


def test_first_copy_of_a_large_table_is_shared_and_then_has_one_owner(project, workers, database):
    database.sql("""CREATE TABLE t (id int PRIMARY KEY, version serial);
        INSERT INTO t SELECT 2 * generate_series(1, 900); CREATE TABLE small AS SELECT 1 AS id""")
    project.env["SKIPPR_TEST_RANGE_ROWS"] = "100"
    source = {**database.address, "tables": "public.*", "cursor": "version"}
    project.configure(source, connector="Postgres")
    assert sorted(workers.finish(3)) == [300, 300, 301]
    for id in (3, 5):
        database.sql(f"""INSERT INTO t VALUES ({id}), ({id + 1000});
            UPDATE t SET version = DEFAULT WHERE id = 1800""")
        assert sorted(workers.finish(2)) == [0, 3]
    landed = sorted(row["id"] for row in project.rows("--namespace", "t"))
    assert landed == sorted([*range(2, 1801, 2), 3, 5, 1003, 1005, 1800, 1800])


def test_queue_is_shared(project, workers, queue):
    queue.send(*(ids(id) for id in range(200)))
    assert sum(workers.finish(3)) == 200
    assert (sorted(project.ids()), queue.counts()) == (list(range(200)), (0, 0))


def test_topic_is_shared_by_its_group(project, workers, topic):
    topic.spread(range(400))
    assert sum(workers.finish(2)) == 400
    assert (sorted(project.ids()), topic.group_offsets()) == (list(range(400)), [100] * 4)


@pytest.mark.parametrize("successor", [{"WAL_STORAGE": "s3"}, {"WAL_STORAGE": "clustered"}])
def test_worker_is_fenced_by_a_single_writer_or_by_its_own_number(project, workers, successor):
    project.configure(sync_frequency_seconds=1)
    project.write("a.jsonl", ids(1))
    worker = workers.start(0, 1)
    project.wait_for_rows(1)
    worker.send_signal(signal.SIGSTOP)
    project.write("b.jsonl", ids(2))
    project.sync(env=successor)
    worker.send_signal(signal.SIGCONT)
    assert "another writer has taken over" in worker.communicate(timeout=60)[1]
    assert project.ids() == [1, 2]


def test_rows_of_a_dead_worker_are_delivered_by_another(project, workers):
    project.configure(sink={}, buffer_threshold_seconds=1, sync_frequency_seconds=1)
    write_files(project, range(8))
    (project.root / "out").write_text("in the way")
    project.sync("--worker", "1/2", code=1)
    (project.root / "out").unlink()
    workers.start(0, 1)
    wait_for(lambda: len(project.ids()) == 400)
    wait_for(lambda: '"undelivered_rows":0' in project.run("status", "--output", "json").stdout)
    assert project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}") == [(400, 400)]


def test_what_workers_cannot_do_is_refused(project, workers):
    assert (
        "WAL_STORAGE=clustered does not support discover"
        in project.run("discover", "-p", "p", code=1).stderr
    )
    assert "--wal-storage clustered" in project.sync(
        "--worker", "0/2", code=1, env={"WAL_STORAGE": "s3"}
    )
    assert "like 0/4" in project.sync("--worker", "2/2", code=2)
    project.configure(sink={"path": "a.duckdb"}, sink_connector="Duckdb", write_mode="replace")
    assert "workers can share neither" in project.sync(code=1)


def test_state_of_workers_opens_and_goes_on(project, workers, bucket):
    fixture = ROOT / "tests/fixtures/state-2-workers"
    shutil.copytree(fixture / "in", project.root / "in", dirs_exist_ok=True)
    for path in filter(Path.is_file, fixture.glob("bucket/**/*")):
        bucket.put(str(path.relative_to(fixture / "bucket")), path.read_bytes())
    project.write("new.jsonl", ids(4))
    project.configure(sink={})
    assert (sum(workers.finish(2)), sorted(project.ids())) == (1, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("manifest", ["cronjob.yml", "workers.yml"])
def test_command_of_each_manifest_runs(project, workers, manifest):
    job = yaml.safe_load((ROOT / "deploy" / manifest).read_text())["spec"]
    job = job.get("jobTemplate", {"spec": job})["spec"]
    (container,) = job["template"]["spec"]["containers"]
    write_files(project, range(16), rows=1)
    for index in range(job.get("completions", 1)):
        project.run(*(own.replace("$(INDEX)", str(index)) for own in container["args"]))
    assert sorted(project.ids()) == list(range(16))


def test_file_that_is_renamed_while_it_is_read_lands_once(project, workers, bucket):
    project.write("app.jsonl", ids(1, 2, 3))
    with bucket.holding_first_segment() as is_held:
        first = workers.start(0, 1, "--once")
        assert is_held.wait(60)
        (project.root / "in/app.jsonl").rename(project.root / "in/app.1.jsonl")
        # Whatever the name's hash is, the first worker is not among these.
        for count in range(2, 6):
            for index in range(1, count):
                project.sync("--worker", f"{index}/{count}")
        assert project.ids() == [1, 2, 3]
    assert (first.wait(), project.ids()) == (0, [1, 2, 3])


@pytest.mark.slow
def test_idle_worker_delivers_what_another_has_left(project, workers, bucket):
    bucket.configure(buffer_threshold_seconds=1)
    workers.start(0, 2)
    wait_for(lambda: '"ok":true' in project.run("status", "--output", "json").stdout)
    write_files(project, range(8))
    bucket.proxy.fault = lambda request: (
        "hang" if request.command == "PUT" and "/out/" in request.path else None
    )
    other = workers.start(1, 2, "--once")
    wait_for(lambda: any(own.startswith("PUT") and "/out/" in own for own in bucket.proxy.requests))
    other.kill()
    bucket.proxy.fault = lambda _: None
    wait_for(bucket.rows)


def test_worker_that_was_cut_off_does_not_fence_its_successor(project, workers, bucket, proxy_to):
    project.configure(sync_frequency_seconds=1)
    project.write("a.jsonl", ids(1))
    project.env["AWS_MAX_ATTEMPTS"] = "1"
    old = workers.start(0, 1)
    project.wait_for_rows(1)
    bucket.proxy.fault = lambda _: 503
    assert old.stderr.readline()
    project.env["AWS_ENDPOINT_URL_S3"] = proxy_to(bucket.proxy.upstream).url
    project.write("b.jsonl", ids(2))
    project.start("sync")
    project.wait_for_rows(2)
    bucket.proxy.fault = lambda _: None
    assert "another writer has taken over" in old.communicate(timeout=90)[1]


def test_merge_of_files_with_no_order_needs_one_or_a_single_worker(project, workers, database):
    database.configure(write_mode="merge", primary_key="id")
    project.write("a.jsonl", lines({"id": 1, "version": 2}))
    assert "set order_by" in project.sync("--worker", "0/2", code=1)
    project.sync("--worker", "0/1")
    project.write("b.jsonl", lines({"id": 1, "version": 1}))
    database.configure(write_mode="merge", primary_key="id", order_by="version")
    workers.finish(2)
    assert database.rows() == [{"id": 1, "version": 2}]
