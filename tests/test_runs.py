"""The history has what each run has committed, however it ended."""

import json
import subprocess

import pytest
import skippr
import yaml
from conftest import ids, lines, wait_for


def runs(project, *flags):
    (report,) = json.loads(project.run("runs", "--output", "json", *flags).stdout)["pipelines"]
    return report["runs"]


def only(entries, *keys):
    return [tuple(entry[key] for key in keys) for entry in entries]


def test_each_table_has_its_own_counts(project):
    project.configure({"namespace_by": "file"}, {})
    project.write("a.jsonl", ids(1, 2))
    project.load("b.jsonl", ids(1) + "{'id': 2}\n")
    project.append("a.jsonl", lines({"id": "x", "new": 1}) + "?\n")
    project.sync()
    second, first = runs(project)
    counts = ("namespace", "rows", "dead_letters", "repairs", "delivered_rows")
    assert only(first["tables"], *counts) == [("a", 2, 0, 0, 2), ("b", 2, 0, 1, 2)]
    (table,) = second["tables"]
    assert only([table], *counts, "schema_changes", "warnings") == [("a", 1, 1, 0, 1, 2, 1)]
    assert sorted(table["schema_details"]) == ["added id_string: string", "added new: long"]
    assert only([second, first], "number", "outcome", "rows") == [(2, "ok", 1), (1, "ok", 4)]
    assert first["started_at"] < first["finished_at"] < second["started_at"]
    assert second["warnings"] == len(second["messages"]) == 2
    text = project.run("runs").stdout
    assert "a: added new: long" in text and "1 record is a dead letter" in text
    assert runs(project, "--limit", "1") == [second]


def test_killed_run_keeps_what_it_had_committed(project):
    project.configure({}, connector="Stdin", buffer_threshold_seconds=0)
    sync = project.start("sync", stdin=subprocess.PIPE, bufsize=0)
    sync.stdin.write((ids(1, 2) + "?\n").encode())
    counts = ("outcome", "rows", "dead_letters")
    wait_for(lambda: only(runs(project), *counts) == [("running", 2, 1)])
    sync.kill()
    sync.wait()
    assert only(runs(project), *counts, "finished_at") == [("interrupted", 2, 1, None)]
    project.sync(input=ids(3))
    assert only(runs(project), *counts) == [("ok", 1, 0), ("interrupted", 2, 1)]


def test_runs_add_up_to_the_sink_through_kills(project):
    project.configure(sink={}, buffer_threshold_bytes=2_000)
    for number in range(40):
        project.write(f"{number}.jsonl", ids(*range(number * 200, number * 200 + 200)))
    list(project.kill_syncs(6, 0.4))
    project.sync()
    ((landed,),) = project.duckdb("SELECT count(*) FROM {sink}")
    assert sum(run["rows"] for run in runs(project)) == landed == 8_000


def test_runs_that_do_nothing_or_fail_alike_share_an_entry(project):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    for _ in range(3):
        project.sync()
    (project.root / "in").rename(project.root / "away")
    for _ in range(2):
        said = project.sync(code=1)
    history = runs(project)
    assert only(history, "number", "outcome", "repeats") == [
        (6, "failed", 1),
        (4, "ok", 2),
        (1, "ok", 0),
    ]
    assert history[0]["fix"] in said and history[0]["error"] in project.run("runs").stdout


def test_row_that_the_sink_refuses_is_a_dead_letter_until_a_retry_lands_it(project, database):
    database.sql("CREATE TABLE p (id bigint CONSTRAINT small CHECK (id < 3))")
    project.load("a.jsonl", ids(1, 2, 3))
    database.sql("ALTER TABLE p DROP CONSTRAINT small")
    project.run("deadletters", "retry")
    project.run("reload", "--namespace", "p", "--yes")
    assert only(runs(project), "verb", "outcome", "rows", "dead_letters") == [
        ("reload", "ok", 3, 0),
        ("retry", "ok", 1, 0),
        ("sync", "ok", 2, 1),
    ]


def test_replace_that_is_refused_counts_no_rows(project):
    project.configure(sink={}, write_mode="replace")
    project.load("a.jsonl", ids(1, 2, 3, 4, 5))
    project.write("a.jsonl", ids(1))
    project.sync(code=1)
    assert only(runs(project), "outcome", "rows") == [("failed", 0), ("ok", 5)]


def test_history_of_workers_is_shared_and_follows_a_rename(project, workers):
    for number in range(8):
        project.write(f"{number}.jsonl", ids(number))
    rows = workers.finish(2)
    project.run("rename", "-p", "p", "q", env={"WAL_STORAGE": "s3"})
    found = {run["worker"]["index"]: (run["outcome"], run["rows"]) for run in runs(project)}
    assert found == {0: ("ok", rows[0]), 1: ("ok", rows[1])}


def test_earlier_messages_go_once_a_field_is_private(project):
    project.load("a.csv", "id,pin\n1,x\n2,y\nSource: SEKRET\n")
    assert "SEKRET" in project.run("runs").stdout
    project.configure(transform={"drop_fields": "pin"})
    project.load("b.csv", "id,pin\n3,x\n4,y\nSource: SEKRET\n")
    history = runs(project)
    assert "SEKRET" not in json.dumps(history) and history[0]["messages"]
    assert only(history, "rows") == [(2,), (2,)]


def test_warnings_name_their_pipeline_when_several_run(project):
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["pipelines"]["q"] = config["pipelines"]["p"].copy()
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    said = project.load("a.jsonl", ids(1) + "?\n")
    assert "warning: p: 1 record" in said and "warning: q: 1 record" in said


def test_session_gives_the_runs_of_the_command(project):
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    assert session.runs() == [] and "No run yet" in project.run("runs").stdout
    session.write([{"id": 1}])
    assert session.runs() == runs(project) and session.runs()[0]["rows"] == 1
    with pytest.raises(skippr.ConfigError, match="limit"):
        session.runs(-1)
