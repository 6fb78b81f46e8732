"""`status` tells the rows that were loaded from those that a table holds."""

import json
import shutil

import pytest
from conftest import ROOT, ids, lines
from test_status import status


def counts(report):
    return report["loaded_rows"], report["held_rows"], report["undelivered_rows"]


def offline(project):
    said = project.run("status", "--offline", "--output", "json").stdout
    return json.loads(said)["pipelines"][0]


def test_merge_holds_fewer_rows_than_were_loaded(project, tables):
    tables.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", lines({"id": 1, "v": 1}, {"id": 2, "v": 1}))
    project.load("b.jsonl", lines({"id": 2, "v": 2}, {"id": 3, "v": 2}))
    assert counts(status(project)) == (4, len(tables.rows()), 0) == (4, 3, 0)
    assert counts(offline(project)) == (4, None, 0)
    assert "held:         unknown" in project.run("status", "--offline").stdout


@pytest.mark.parametrize("sink", [None, {}], ids=["wal", "lake"])
@pytest.mark.parametrize(("mode", "held"), [("append", 5), ("replace", 2), ("replace_file", 2)])
def test_files_hold_what_their_mode_has_left(project, sink, mode, held):
    project.configure(sink=sink, write_mode=mode)
    project.load("a.jsonl", ids(1, 2, 3))
    project.load("a.jsonl", ids(4, 5))
    assert counts(status(project)) == (5, held, 0)
    assert sink is None or project.duckdb("SELECT count(*) FROM {sink}") == [(held,)]


def test_lake_that_has_lost_a_file_holds_an_unknown_count(project):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    next(project.root.glob("out/p/*.parquet")).unlink()
    (sink,) = status(project)["sinks"]
    assert sink["held_rows"] is None
    assert sink["held_rows_unknown"] == "2 files were written, and it has 1"


def test_lake_that_a_copy_of_the_state_has_loaded_holds_an_unknown_count(project):
    project.configure(sink={})
    project.load("a.jsonl", ids(1))
    shutil.copytree(project.root / ".skippr", project.root / "copy")
    project.write("b.jsonl", ids(2))
    project.sync(env={"DATA_DIR": "copy"})
    project.sync("--append-anyway")
    project.sync()
    assert counts(status(project)) == (2, None, 0)


def test_each_table_is_counted_in_the_sink_unless_that_is_down(project, database):
    database.configure({"namespace_by": "file"})
    project.write("a.jsonl", ids(1, 2, 3) + "?\n")
    project.load("b.jsonl", ids(1))
    database.sql("DELETE FROM a WHERE id = 1")
    found = [(t["namespace"], *counts(t), t["dead_letters"]) for t in status(project)["tables"]]
    assert found == [("a", 3, 2, 0, 1), ("b", 1, 1, 0, 0)]
    rows = [line.split()[:5] for line in project.run("status").stdout.splitlines()[-2:]]
    assert rows == [["a", "3", "2", "0", "1"], ["b", "1", "1", "0", "0"]]

    project.env["PASSWORD"] = "wrong"
    report = status(project)
    assert counts(report) == (4, None, 0) and "password" in report["sinks"][0]["held_rows_unknown"]


def test_state_of_an_earlier_release_counts_its_rows_as_loaded(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    assert status(project)["loaded_rows"] == len(project.rows()) == 3
