"""What a new user gets wrong, and is told."""

import os
import pty
import select
import shutil

import pytest
from conftest import ids


@pytest.mark.parametrize(
    ("words", "tip"),
    [
        ("sync rides", "put -p before"),
        ("query select", "put -s before"),
        ("connect data-source csv", "choose from file"),
        ("connect data-sink file --path out", "--output-dir"),
    ],
)
def test_near_miss_gets_a_tip(project, words, tip):
    assert tip in project.run(*words.split(), code=2).stderr.split("tip:")[-1]


def test_connect_says_when_it_reaches_further_than_meant(project):
    source = "connect data-source file -p other --name s --path elsewhere"
    assert 'pipeline "p" uses s too' in project.run(*source.split()).stderr
    sink = "connect data-sink file -p pp --name o --output-dir out"
    assert "has no source yet" in project.run(*sink.split()).stderr


def test_wrong_folder_and_wrong_pattern_are_named(project):
    assert "--config ../skippr.yml" in project.run("status", cwd=project.root / "in", code=1).stderr
    project.configure({"include": "*.cvs"})
    assert "has no file to read" in project.load("a.csv", "id\n1\n")


def test_misspelt_column_is_pointed_out(project):
    project.load("a.jsonl", ids(1))
    schema = ["--namespace", "p", "--schema-json", '[{"name": "idd", "field_type": "string"}]']
    assert "no record has had idd" in project.run("metadata", "apply", *schema).stderr


def test_first_sink_is_seen_to_get_earlier_rows_and_to_lose_them(project):
    project.load("a.jsonl", ids(1, 2))
    project.configure(sink={})
    assert "2 rows that had waited" in project.run("sync", "--once").stdout
    shutil.rmtree(project.root / "out")
    shown = project.run("df")
    assert shown.stdout.endswith("p: 0 rows\n") and "skipprd reload" in shown.stderr
    project.run("reload", "-p", "p", "--namespace", "p", "--yes")
    assert project.ids() == [1, 2]


def test_rows_that_a_warehouse_has_lost_are_pointed_out(project, duck_file):
    project.load("a.jsonl", ids(1, 2))
    next(project.root.rglob("*.duckdb")).unlink()
    assert "which now has 0" in project.run("df").stderr


def test_table_of_dead_letters_starts_with_their_place(project):
    project.load("a.jsonl", ids(1) + "broken\n")
    assert project.run("df", "--deadletters").stdout.split()[:3] == ["source_uri", "line", "error"]


def test_sync_that_waits_says_so(project):
    project.write("a.jsonl", ids(1))
    (screen, terminal), shown = pty.openpty(), b""
    project.start("sync", stderr=terminal, env={**project.env, "TERM": "xterm"})
    while b"--once" not in shown:
        assert select.select([screen], [], [], 60)[0]
        shown += os.read(screen, 4096)
    assert b"landed 1 new row; looking again every 15 minutes" in shown


@pytest.mark.parametrize("words", [["frobnicate"], ["sync", "orders"], ["sync", "--zzz"]])
def test_tip_for_bad_usage_stands_on_a_line_of_its_own(project, words):
    error = project.run(*words, code=2).stderr
    assert "\n\n  tip: " in error and "\\n" not in error
