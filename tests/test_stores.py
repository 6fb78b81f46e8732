"""The promises that every store keeps, and the settings that would lose or double rows."""

import json
import shutil
import signal

import pytest
from aws import new_name
from conftest import ROOT, ids, wait_for

IN_S3 = {"skipprd_el_storage_mode": "s3"}
STEPS = {
    "buffer_threshold_bytes": 2000,
    "buffer_threshold_seconds": 0,
    "limits": {"first_load_bytes": 2000},
}
REMOTE = ["s3", "wal-s3", "dynamodb", "cloud-tables"]


class Storage:
    def __init__(self, kind, project, bucket, table_proxy):
        self.project, self.bucket, self.proxies = project, bucket, [bucket.proxy, table_proxy]
        project.env["AWS_ENDPOINT_URL_DYNAMODB"] = table_proxy.url
        project.env["WAL_STORAGE"] = "disk" if kind == "local" else "s3"
        self.settings = {"skippr_s3_bucket": bucket.name, **(IN_S3 if kind == "s3" else {})}
        if kind in ("dynamodb", "cloud-tables"):
            self.settings["store"] = {"type": kind, "name": new_name()}
        self.configure()

    def configure(self, **options):
        self.project.configure(**options)
        with (self.project.root / "skippr.yml").open("a") as config:
            config.write(f"skippr: {json.dumps(self.settings)}\n")

    def lose_folder(self):
        shutil.rmtree(self.project.root / ".skippr")


@pytest.fixture(params=["local", *REMOTE])
def storage(request, project, bucket, ministack, proxy_to):
    return Storage(request.param, project, bucket, proxy_to(ministack.port))


off_the_machine = pytest.mark.parametrize("storage", REMOTE, indirect=True)
in_s3 = pytest.mark.parametrize("storage", ["s3"], indirect=True)


def test_kills_and_lost_replies_give_each_row_once(project, storage):
    storage.configure(sink={}, **STEPS)
    project.write("a.jsonl", ids(*range(2500)))
    for proxy in storage.proxies:
        proxy.storm(500, "before", "after", share=0.05)
    for _ in project.kill_syncs(6, 0.7):
        landed = project.ids()
        assert landed == list(range(len(landed)))
    project.sync()
    assert project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}") == [(2500, 2500)]


def test_large_commits_snapshots_and_reset(project, storage):
    for id in range(1500):
        project.write(f"{'long' * 30}{id:04}.jsonl", ids(id))
    project.sync()
    project.load("z.jsonl", ids(1500))
    assert project.ids() == list(range(1501))
    project.run("reset", "-p", "p", "--yes")
    assert not any("/segments/" in key for key in storage.bucket.keys())
    assert "Nothing has landed" in project.run("df").stderr


def test_reader_keeps_its_rows_through_a_reset(project, storage):
    for part in range(2):
        project.load(f"{part}.jsonl", ids(*range(part * 30_000, part * 30_000 + 30_000)))
    reader = project.start("df", "--output", "jsonl", stdout=-1)
    reader.stdout.readline()
    project.run("reset", "-p", "p", "--yes")
    assert (len(reader.stdout.readlines()), reader.wait()) == (59_999, 0)
    project.run("discover", "-p", "p")
    assert not any("/segments/" in key or "/readers/" in key for key in storage.bucket.keys())


@off_the_machine
def test_sync_that_was_killed_halfway_finishes_from_another_folder(project, storage):
    storage.configure(
        sink={}, **STEPS | {"buffer_threshold_bytes": 4000, "buffer_threshold_seconds": 600}
    )
    project.write("a.jsonl", ids(*range(6000)))
    bucket = storage.bucket
    bucket.proxy.fault = lambda request: (
        "hang" if request.path.endswith("-000008.parquet") else None
    )
    sync = project.start("sync", "--once")
    wait_for(lambda: any(own.endswith("-000008.parquet") for own in bucket.proxy.requests))
    sync.kill()
    sync.wait()
    bucket.proxy.fault = lambda _: None
    storage.lose_folder()
    assert 0 < len(project.ids()) < 6000
    assert project.sync(env={"DATA_DIR": str(project.root / "other")}) == ""
    assert project.duckdb("SELECT count(*), count(DISTINCT id) FROM {sink}") == [(6000, 6000)]


@off_the_machine
def test_of_two_writers_one_is_fenced(project, storage):
    storage.configure(sync_frequency_seconds=1)
    project.write("a.jsonl", ids(1))
    first = project.start("sync", stderr=-1, text=True)
    project.wait_for_rows(1)
    first.send_signal(signal.SIGSTOP)
    project.write("b.jsonl", ids(2))
    project.sync(env={"DATA_DIR": str(project.root / "other")})
    first.send_signal(signal.SIGCONT)
    assert "another writer has taken over" in first.communicate(timeout=30)[1]
    assert (first.returncode, project.ids()) == (1, [1, 2])


@in_s3
def test_progress_whose_rows_were_on_a_lost_disk_is_refused(project, storage):
    project.env["WAL_STORAGE"] = "disk"
    assert "--wal-storage s3" in project.load("a.jsonl", ids(1, 2))
    copy = json.loads(storage.bucket.get("skippr/default/p/skippr-state.json"))
    assert list(copy["checkpoints"]) == ["in/a.jsonl"]
    storage.lose_folder()
    for verb in (["sync", "--once"], ["df"], ["doctor"]):
        done = project.run(*verb, code=1)
        assert "2 of the records were kept only elsewhere" in done.stdout + done.stderr
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert project.ids() == [1, 2]


@in_s3
def test_settings_that_would_start_a_second_log_are_refused(project, storage):
    local = ["--storage-mode", "local", "--wal-storage", "disk"]
    project.write("a.jsonl", ids(1))
    project.sync(*local)
    assert ".skippr/default/p" in project.sync(code=1)
    storage.lose_folder()
    project.sync()
    in_bucket = f"state is in s3://{storage.bucket.name}/skippr/default/p/"
    assert in_bucket in project.sync(*local, code=1)
    storage.lose_folder()
    assert in_bucket in project.sync("--store-type", "dynamodb", "--store-name", "other", code=1)
    assert project.ids() == [1]


@pytest.mark.parametrize("storage", ["wal-s3"], indirect=True)
def test_types_that_were_set_without_the_flag_are_kept(project, storage):
    project.write("a.jsonl", ids(1))
    fields = json.dumps([{"name": "id", "field_type": "string"}])
    project.run(
        "--wal-storage", "disk", "metadata", "apply", "--namespace", "p", "--schema-json", fields
    )
    project.sync()
    assert project.ids() == ["1"]


@in_s3
def test_store_that_ignores_conditions_is_refused(project, storage):
    storage.bucket.proxy.fault = lambda request: (
        (200, b"", ("ETag", "1")) if request.command == "PUT" else None
    )
    assert "ignores If-None-Match" in project.sync(code=1)


@in_s3
def test_state_folder_that_is_copied_to_the_bucket_carries_on(project, storage):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    for path in project.root.glob(".skippr/*/*/*/*"):
        storage.bucket.put(str(path.relative_to(project.root))[1:], path.read_bytes())
    storage.lose_folder()
    project.env["SKIPPR_S3_BUCKET"] = storage.bucket.name
    project.append("a.jsonl", ids(4))
    assert (project.sync(), project.ids()) == ("", [1, 2, 3, 4])


def test_setting_without_its_bucket_or_table_is_named(project):
    for flags, key in [
        ("--storage-mode s3", "skippr_s3_bucket"),
        ("--wal-storage s3", "wal_s3_bucket"),
        ("--store-type dynamodb", "store.name"),
        ("--store-type cloud-tables --store-name t", "skippr_s3_bucket"),
    ]:
        assert key in project.sync(*flags.split(), code=1)


@pytest.mark.parametrize("storage", ["dynamodb"], indirect=True)
def test_table_of_the_same_name_in_another_region_is_no_fresh_start(project, storage):
    project.load("a.jsonl", ids(1))
    storage.lose_folder()
    assert "another region or account" in project.sync(code=1, env={"AWS_REGION": "eu-west-1"})
    assert project.ids() == [1]
