"""A pipeline or workspace that gets another name lands nothing again."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import skippr
import yaml
from conftest import ids, lines
from test_conformance import sink  # noqa: F401
from test_stores import storage  # noqa: F401


def config_of(project):
    return yaml.safe_load((project.root / "skippr.yml").read_text())


def rename_by_hand(project, old="p", new="q"):
    config = config_of(project)
    config["pipelines"][new] = config["pipelines"].pop(old)
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))


def follow_the_fix(project, error):
    project.run(*shlex.split(re.search("`skipprd (rename .*?)`", error)[1]))


def test_renamed_pipeline_keeps_its_table_its_progress_and_its_guard(project, sink):  # noqa: F811
    project.load("a.jsonl", ids(1))
    said = json.loads(project.run("rename", "-p", "p", "q", "--output", "json").stdout)
    assert (said["pipeline"], said["kept_namespace"], said["warnings"]) == ("q", "p", [])
    assert list(config_of(project)["pipelines"]) == ["q"]
    assert [path.name for path in (project.root / ".skippr/default").iterdir()] == ["q"]
    assert project.load("b.jsonl", ids(2)) == ""
    assert [row["id"] for row in sink.rows()] == project.ids() == [1, 2]
    project.run("doctor")
    project.run("reset", "-p", "q", "--yes")
    assert "already holds rows" in project.sync(code=1)


def test_pipeline_that_is_renamed_by_hand_stops_and_names_the_command(project, sink):  # noqa: F811
    project.load("a.jsonl", ids(1))
    rename_by_hand(project)
    project.write("b.jsonl", ids(2))
    project.run("discover", "-p", "q")
    assert "skipprd rename -p p q" in project.run("doctor").stdout
    follow_the_fix(project, project.sync(code=1))
    project.sync()
    assert [row["id"] for row in sink.rows()] == [1, 2]


@pytest.mark.parametrize(("old", "new"), [("default", "prod"), ("e.u", "default"), ("a b", "c")])
def test_renamed_workspace_stops_and_names_the_command(project, old, new):
    project.configure(sink={})
    project.write("a.jsonl", ids(1))
    project.sync("--workspace", old)
    project.write("b.jsonl", ids(2))
    follow_the_fix(project, project.sync("--workspace", new, code=1))
    project.sync("--workspace", new)
    assert project.duckdb("SELECT id FROM {sink} ORDER BY id") == [(1,), (2,)]
    assert "--append-anyway" in project.sync("--workspace", old, code=1)


def test_renamed_pipeline_of_a_database_is_recognised(project, database):
    database.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u AS SELECT 2 AS id")

    def read(table, name):
        project.configure({**database.address, "tables": [table]}, {}, connector="Postgres")
        rename_by_hand(project, "p", name)

    read("t", "p")
    project.sync()
    read("u", "other")
    project.sync()
    read("t", "q")
    assert "skipprd rename -p p q" in project.sync(code=1)


def test_new_pipeline_of_another_source_is_not_taken_for_a_renamed_one(project):
    project.configure({"path": "in/a", "namespace_by": "file"}, {})
    project.load("a/p.jsonl", ids(1))
    project.configure({"path": "in/b", "namespace_by": "file"}, {})
    rename_by_hand(project)
    assert project.load("b/p.jsonl", ids(2)) == ""
    assert project.duckdb("SELECT id FROM {sink} ORDER BY id") == [(1,), (2,)]


def test_load_that_is_half_written_is_not_doubled_under_the_new_name(project):
    project.configure(sink={}, transform={"batch_partition_fields": "id"})
    obstacle = project.root / "out/p/id=2"
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    project.write("a.jsonl", ids(1, 2))
    project.sync(code=1)
    project.run("rename", "-p", "p", "q")
    obstacle.unlink()
    project.sync()
    assert len(list(project.root.glob("out/p/*/*"))) == 2 and project.ids() == [1, 2]


def test_remote_state_moves_with_its_rows_and_dead_letters(project, storage):  # noqa: F811
    project.load("a.jsonl", ids(1) + "{broken\n" + ids(2))
    project.run("rename", "-p", "p", "q")
    shutil.rmtree(project.root / ".skippr")
    project.load("b.jsonl", ids(3))
    assert (project.ids(), len(project.dead_letters())) == ([1, 2, 3], 1)


def test_state_in_a_bucket_is_found_from_another_machine(project, bucket):
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_S3_BUCKET": bucket.name}
    project.load("a.jsonl", ids(1))
    shutil.rmtree(project.root / ".skippr")
    rename_by_hand(project)
    follow_the_fix(project, project.sync(code=1))
    project.load("b.jsonl", ids(2))
    assert bucket.rows() == [{"id": 1}, {"id": 2}]


def test_rename_that_dies_half_way_is_finished_by_the_next(project, bucket):
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_S3_BUCKET": bucket.name}
    project.configure()
    project.load("a.jsonl", ids(1))
    names = ["p", "q"]
    for survives in range(0, 100, 4):
        writes = []

        def kill(request, writes=writes, survives=survives):
            if request.action != "GET":
                writes.append(request)
                if len(writes) > survives:
                    project.processes[-1].kill()

        bucket.proxy.fault = kill
        code = project.start("rename", "-p", *names).wait()
        bucket.proxy.fault = lambda _: None
        sync = project.start("sync", "--once", stderr=subprocess.PIPE, text=True)
        error = sync.communicate()[1]
        assert sync.returncode == 0 or "half renamed" in error
        project.run("rename", "-p", *names)
        assert (project.ids(), list(config_of(project)["pipelines"])) == ([1], names[1:])
        names.reverse()
        if code == 0:
            break
    assert code == 0 and survives > 5


def test_only_the_name_changes_in_the_config(project):
    path = project.root / "skippr.yml"
    text = "# p\npipelines:\n  p:  # mine\n    data_source: s\n"
    text += "data_sources: {s: {File: {path: in}}}\n"
    path.write_text(text)
    project.run("rename", "-p", "p", "new one")
    assert path.read_text() == text.replace("  p:", '  "new one":')


def test_rename_that_would_lose_a_state_changes_nothing(project):
    project.load("a.jsonl", ids(1))
    assert "no state of a pipeline" in project.run("rename", "-p", "typo", "p", code=1).stderr
    assert "same as the old" in project.run("rename", "-p", "p", "p", code=1).stderr
    rename_by_hand(project)
    project.load("b.jsonl", lines({"id": 2}))
    assert "skipprd reset -p q" in project.run("rename", "-p", "p", "q", code=1).stderr
    project.run("reset", "-p", "q", "--yes")
    project.run("rename", "-p", "p", "q")
    assert project.ids() == [1]


@pytest.mark.parametrize("is_saved", [False, True])
def test_session_renames_its_pipeline_and_follows_it(tmp_path, monkeypatch, is_saved):
    monkeypatch.chdir(tmp_path)
    config = skippr.Config()
    source = config.data_source("s", skippr.DataSourceStdin())
    session = skippr.Session(config.pipeline("p", skippr.Pipeline(data_source=source)))
    if is_saved:
        config.save()
    session.write([{"id": 1}])
    assert session.rename("q")["kept_namespace"] == "p"
    session.write([{"id": 2}])
    assert (session.pipeline.name, session.df()["id"].to_pylist()) == ("q", [1, 2])
    assert list(yaml.safe_load(config.to_yaml())["pipelines"]) == ["q"]
    assert (tmp_path / "skippr.yml").exists() == is_saved
