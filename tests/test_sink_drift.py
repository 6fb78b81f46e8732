"""Sinks that change behind a pipeline's back: that table stops, and the others go on."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
from conftest import ROOT, Project, ids, lines, wait_for
from test_conformance import sink  # noqa: F401

BY_FOLDER = {"namespace_by": "folder"}
EACH_SECOND = {"sync_frequency_seconds": 1, "buffer_threshold_seconds": 0}


def stored(warehouse, table="p"):
    return [id for (id,) in warehouse.sql(f"SELECT id FROM {table} ORDER BY id")]


def reports(project, doctor_code):
    """What `doctor` and `status` say, which must be the same."""
    (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
    said = [problem["message"] for problem in status["sink_problems"]]
    for text in [project.run("status").stdout, project.run("doctor", code=doctor_code).stdout]:
        assert all(message in text for message in said)
    return " ".join(said)


def test_dropped_table_stops_alone_until_its_rows_are_given_up(project, warehouse):
    warehouse.configure(BY_FOLDER)
    project.write("a/1.jsonl", ids(1))
    project.load("b/1.jsonl", ids(1))
    warehouse.sql("DROP TABLE a")
    assert "table of a was dropped" in reports(project, doctor_code=1)
    assert "table of a was dropped" in project.sync(code=1)
    for id in [2, 3]:
        project.write(f"a/{id}.jsonl", ids(id))
        project.write(f"b/{id}.jsonl", ids(id))
        assert "--accept-new-sink" in project.sync(code=1)
    assert (stored(warehouse, "a"), stored(warehouse, "b")) == ([], [1, 2, 3])
    project.sync("--accept-new-sink")
    assert project.load("a/4.jsonl", ids(4)) == reports(project, doctor_code=0) == ""
    assert stored(warehouse, "a") == [2, 3, 4]


@pytest.mark.parametrize("mode", [{}, {"write_mode": "merge", "primary_key": "id"}])
def test_table_that_is_made_anew_stops_until_its_rows_are_back(project, warehouse, mode):
    warehouse.configure(**mode)
    project.load("a.jsonl", ids(1, 2))
    warehouse.sql("CREATE TABLE backup AS SELECT * FROM p")
    warehouse.sql("DROP TABLE p")
    warehouse.sql("CREATE TABLE p (id bigint)")
    project.write("b.jsonl", ids(3))
    assert "made anew" in project.sync(code=1)
    warehouse.sql("INSERT INTO p SELECT * FROM backup")
    project.sync()
    assert stored(warehouse) == [1, 2, 3]


def test_dropped_schema_stops_and_a_reset_loads_everything_again(project, database):
    database.configure(sink={"schema": "raw"})
    project.load("a.jsonl", ids(1))
    database.sql("DROP SCHEMA raw CASCADE")
    project.write("b.jsonl", ids(2))
    assert "skipprd reload -p p --namespace p" in project.sync(code=1)
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert stored(database, "raw.p") == [1, 2]


def test_deleted_duckdb_file_stops_and_so_does_an_older_copy_of_it(project, duck_file):
    project.load("a.jsonl", ids(1))
    older = duck_file.path.read_bytes()
    project.load("b.jsonl", ids(2))
    latest = duck_file.path.read_bytes()
    duck_file.path.unlink()
    project.write("c.jsonl", ids(3))
    assert "was dropped" in project.sync(code=1)
    duck_file.path.write_bytes(older)
    assert "is behind" in project.sync(code=1)
    duck_file.path.write_bytes(latest)
    project.sync()
    assert stored(duck_file) == [1, 2, 3]


def test_restored_backup_stops_the_table(project, warehouse):
    project.load("a.jsonl", ids(1))
    warehouse.sql("CREATE TABLE backup AS SELECT * FROM _skippr_loads")
    project.load("b.jsonl", ids(2))
    warehouse.sql("DELETE FROM p WHERE id = 2")
    warehouse.sql("DELETE FROM _skippr_loads")
    warehouse.sql("INSERT INTO _skippr_loads SELECT * FROM backup")
    assert "is behind" in reports(project, doctor_code=1)
    project.write("c.jsonl", ids(3))
    assert "is behind" in project.sync(code=1)
    assert stored(warehouse) == [1]
    project.sync("--accept-new-sink")
    project.load("d.jsonl", ids(4))
    assert stored(warehouse) == [1, 3, 4]


@pytest.mark.parametrize("kind", ["database", "duck_file"])
def test_rows_deleted_on_purpose_and_a_table_rebuilt_with_its_rows_are_no_stop(
    project, request, kind
):
    warehouse = request.getfixturevalue(kind)
    project.load("a.jsonl", ids(1, 2))
    warehouse.sql("CREATE TABLE new AS SELECT * FROM p; DROP TABLE p; ALTER TABLE new RENAME TO p")
    project.sync()
    warehouse.sql("TRUNCATE p")
    assert project.load("b.jsonl", ids(3)) == ""
    assert stored(warehouse) == [3]


def test_replace_refills_a_dropped_table(project, warehouse):
    warehouse.configure(write_mode="replace")
    project.load("a.jsonl", ids(1))
    warehouse.sql("DROP TABLE p")
    assert (project.sync(), stored(warehouse)) == ("", [1])


def copy_of(project, folder):
    copy = Project(folder)
    copy.env = project.env
    shutil.copytree(project.root / ".skippr", folder / ".skippr")
    # With the same config, relative paths name the same sink.
    shutil.copy(project.root / "skippr.yml", folder)
    for name in ["out", "lake"]:
        (folder / name).symlink_to(project.root / name)
    return copy


def test_running_sync_stops_at_a_load_that_a_copy_has_made(project, sink, tmp_path_factory):  # noqa: F811
    sink.configure(**EACH_SECOND)
    project.write("a.jsonl", ids(1))
    running = project.start("sync", "--log", stderr=subprocess.PIPE, text=True)
    assert any("delivered load" in line for line in running.stderr)
    wait_for(lambda: '"finished_loads": 1' in read_state_copy(project))
    running.send_signal(signal.SIGSTOP)
    os.waitpid(running.pid, os.WUNTRACED)
    copy = copy_of(project, tmp_path_factory.mktemp("copy"))
    running.send_signal(signal.SIGCONT)
    copy.load("b.jsonl", ids(2))
    project.write("c.jsonl", ids(3))
    assert any("ahead of this pipeline's state" in line for line in running.stderr)
    running.terminate()
    assert running.wait() == 1
    assert "a copy of the project" in reports(project, doctor_code=1)
    project.sync("--append-anyway")
    assert [row["id"] for row in sink.rows()] == [1, 2, 3]


def read_state_copy(project):
    path = project.root / ".skippr/default/p/skippr-state.json"
    return path.read_text() if path.exists() else ""


def test_planned_load_does_not_pass_for_a_copys_load_of_the_same_number(
    project, warehouse, tmp_path_factory
):
    project.load("a.jsonl", lines({"id": 1}))
    copy = copy_of(project, tmp_path_factory.mktemp("copy"))
    warehouse.sql("ALTER TABLE p ADD COLUMN v date")
    project.write("c.jsonl", lines({"id": 3, "v": True}))
    assert 'its column "v"' in project.sync(code=1).lower()
    copy.load("b.jsonl", ids(2))
    warehouse.sql("ALTER TABLE p DROP COLUMN v")
    assert "ahead of this pipeline's state" in project.sync(code=1)
    project.sync("--append-anyway")
    assert stored(warehouse) == [1, 2, 3]


def test_continuous_sync_delivers_the_other_tables_and_resumes_a_mended_one(project, database):
    database.configure(BY_FOLDER, **EACH_SECOND)
    database.sql("CREATE TABLE a (id date); CREATE TABLE b (id bigint)")
    project.write("a/1.jsonl", ids(1))
    running = project.start("sync", stderr=subprocess.PIPE, text=True)
    assert any("cannot load into public.a" in line for line in running.stderr)
    project.write("b/1.jsonl", ids(1))
    wait_for(lambda: stored(database, "b") == [1])
    database.sql("ALTER TABLE a ALTER id TYPE bigint USING NULL")
    wait_for(lambda: stored(database, "a") == [1])


def test_missing_files_are_reported_and_stop_nothing(project):
    project.configure(sink={}, transform={"batch_partition_fields": "id"})
    project.load("a.jsonl", ids(1, 2, 3))
    assert reports(project, doctor_code=0) == ""
    shutil.rmtree(project.root / "out/p/id=2")
    assert project.load("b.jsonl", ids(4)) == ""
    assert "are missing from out (parquet files): 1 of 4" in reports(project, doctor_code=0)
    assert "missing" not in project.run("status", "--offline").stdout


@pytest.mark.parametrize("kind", ["bucket", "lake"])
def test_missing_objects_are_reported(project, bucket, request, kind):
    request.getfixturevalue(kind)
    project.load("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    bucket.s3.delete_object(Bucket=bucket.name, Key=bucket.keys("out/")[0])
    assert "1 of 2 are gone" in reports(project, doctor_code=0)


def test_status_works_while_the_sink_cannot_be_reached(project, database):
    project.load("a.jsonl", ids(1))
    said = project.run("status", env={"PASSWORD": "wrong"}).stdout
    assert "1 row" in said and "was not checked" in said


def test_older_state_learns_its_files_at_its_first_sync(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2", project.root, dirs_exist_ok=True)
    project.env["KEY"] = "fixture"
    project.sync()
    shutil.rmtree(project.root / "out/p/id=2")
    assert "1 of 4 are gone" in reports(project, doctor_code=0)


def test_older_state_and_ledger_go_on_and_learn_their_table(project, duck_file):
    shutil.copytree(ROOT / "tests/fixtures/state-2-duckdb", project.root, dirs_exist_ok=True)
    shutil.unpack_archive(project.root / "lake.tar.gz", project.root)
    assert project.sync() == ""
    # These two pipelines have always merged into one table.
    project.append("users.jsonl", lines({"id": 1, "v": "new"}))
    assert project.sync() == ""
    assert duck_file.sql("SELECT v FROM users ORDER BY id") == [("new",), ("q",)]
    duck_file.sql("CREATE OR REPLACE TABLE events (id bigint)")
    assert "made anew" in project.sync(code=1)


@pytest.mark.parametrize("room", [4096, 8192, 12288, 300_000])
def test_full_disk_leaves_a_duckdb_file_that_opens(project, duck_file, room):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    for id in [1, 2]:
        project.write(f"{id}.jsonl", ids(id))
        full = project.start("sync", "--once", "--max-runtime", "1s", preexec_fn=fill)
        assert full.wait() in (0, 1)
        assert duck_file.sql("SELECT 1") == [(1,)]
        project.sync()
    assert stored(duck_file) == [1, 2]
    assert [path.name for path in duck_file.path.parent.iterdir()] == ["main.duckdb"]


def test_duckdb_file_whose_creation_was_cut_off_is_made_anew(project, duck_file):
    duck_file.sql("SELECT 1")
    duck_file.path.write_bytes(duck_file.path.read_bytes()[:8192])
    project.load("a.jsonl", ids(1))
    assert stored(duck_file) == [1]
