"""Partition values near the 255 bytes that a folder's name can have."""

import shutil
from urllib.parse import unquote

import duckdb
import pyarrow.dataset as ds
from conftest import ROOT, lines

BY_K = {"batch_partition_fields": "k"}
VALUES = ["x" * 253, "ю" * 42, "ю" * 126, "語 (a/b+c) " * 12, "a b" * 80]


def records(values):
    return lines(*({"id": id, "k": k} for id, k in enumerate(values)))


def test_value_that_a_folder_can_hold_reads_back_whole(project):
    project.configure(sink={}, transform=BY_K)
    assert project.load("a.jsonl", records(VALUES)) == ""
    root = project.root / "out/p"
    assert {unquote(folder.name[2:]) for folder in root.iterdir()} == set(VALUES)
    files = f"read_parquet('{root}/*/*.parquet', hive_partitioning = true)"
    assert duckdb.sql(f"SELECT k FROM {files} ORDER BY id").fetchall() == [(k,) for k in VALUES]
    table = ds.dataset(root, partitioning="hive").to_table().sort_by("id")
    assert table["k"].to_pylist() == VALUES


def test_athena_shows_such_values_whole(project, lake):
    lake.configure(transform=BY_K)
    assert project.load("a.jsonl", records(VALUES)) == ""
    assert set(lake.partitions()) == {(k,) for k in VALUES}


def test_longer_value_is_cut_with_a_warning_that_does_not_quote_it(project):
    project.configure(sink={}, transform=BY_K)
    said = project.load("a.jsonl", records(["x" * 254]))
    assert "shows it cut" in said and "xx" not in said
    assert project.rows() == [{"id": 0, "k": "x" * 254}]


def test_load_that_an_earlier_release_left_half_written_keeps_its_folders(project):
    shutil.copytree(ROOT / "tests/fixtures/state-2-cut-partition", project.root, dirs_exist_ok=True)
    project.load("b.jsonl", lines({"id": 3, "k": "a" * 200}))
    files = f"read_parquet('{project.root}/out/p/*/*.parquet', hive_partitioning = false)"
    assert duckdb.sql(f"SELECT id FROM {files} ORDER BY id").fetchall() == [(1,), (2,), (3,)]
    assert project.ids() == [1, 2, 3]
    assert (project.root / "out/p" / f"k={'a' * 200}").is_dir()
