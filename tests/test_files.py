"""Which files are read, and how progress through them is kept."""

import gzip
import os
import random
import shutil

import pytest
import zstandard
from conftest import TINY_STEPS, ids

PACKERS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstandard.compress(text.encode()),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_appended_file_loads_only_its_new_lines(project, pack):
    project.load("log", pack(ids(1, 2)))
    project.append("log", pack(ids(3)))
    assert project.sync() == project.sync() == ""
    assert project.ids() == [1, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_file_can_be_appended_to(project, encoding):
    project.load("a.json", ids(1).encode(encoding))
    project.load("a.json", ids(1, 2).encode(encoding))
    assert project.ids() == [1, 2]


def test_array_that_gains_elements_loads_only_those(project):
    project.load("a.json", '[\n  {"id": 1}\n]\n')
    project.load("a.json", '[\n  {"id": 1},\n  {"id": 2}\n]\n')
    assert project.ids() == [1, 2]


def test_rewrite_that_keeps_the_size_and_the_times_is_noticed(project):
    path = project.write("a.jsonl", ids(1, 2))
    before = path.stat()
    project.sync()
    project.write("a.jsonl", ids(7, 8))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.sync()
    assert project.ids() == [1, 2, 7, 8]


def test_late_file_with_an_old_time_is_loaded(project):
    project.load("b.jsonl", ids(1))
    os.utime(project.write("a.jsonl", ids(2)), (0, 0))
    project.sync()
    assert project.ids() == [1, 2]


def test_copied_project_loads_nothing_again(project, tmp_path_factory):
    project.load("a.jsonl", ids(1))
    project.root = shutil.copytree(project.root, tmp_path_factory.mktemp("moved") / "project")
    project.sync()
    assert project.ids() == [1]


@pytest.mark.parametrize(
    "text",
    [
        '{"id":1,"s":"é"}\n{"id":22}\n',
        '[{"id":1,"l":[{"id":7},{"id":8}]},{"id":22}]',
        '[\n {\n  "id": 1\n },\n {\n  "id": 22\n }\n]\n',
    ],
    ids=["lines", "array", "pretty array"],
)
def test_json_written_a_byte_at_a_time_lands_whole(project, text):
    said = ""
    for byte in text.encode():
        project.append("a.json", bytes([byte]))
        said += project.sync()
    assert (project.ids(), project.dead_letters()) == ([1, 22], [])
    assert "held back" in said


@pytest.mark.parametrize("steps", [{}, {"buffer_threshold_bytes": 4096}], ids=["small", "large"])
def test_cut_off_file_is_named_and_loads_once_it_is_whole(project, steps):
    project.configure(**steps)
    numbers = random.Random(1).sample(range(10, 10**9), 20_000)
    whole = gzip.compress(ids(*numbers).encode())
    project.write("a.jsonl", ids(1))
    project.write("b.jsonl.gz", whole[:-100])
    project.write("c.jsonl", ids(2))
    assert "cannot read in/b.jsonl.gz" in project.sync(code=1)
    assert project.ids() == [1, 2]
    project.load("b.jsonl.gz", whole)
    assert project.ids() == [1, 2, *numbers]


def test_other_format_is_refused_by_name(project):
    project.write("a.jsonl", ids(1))
    project.write("report", b"%PDF-1.7\n")
    assert "cannot read in/report\n  cause: it is a PDF" in project.sync(code=1)
    assert project.ids() == [1]


@pytest.mark.parametrize("output_dir", ["out", "."])
def test_by_products_and_own_output_are_not_input(project, output_dir):
    project.configure({"path": "."}, {"output_dir": output_dir, "format": "jsonl"})
    for name in [".hidden", "_SUCCESS", ".git/config", "~$book.csv"]:
        project.write(name, ids(9))
    project.write("empty.jsonl", "")
    (project.root / "in/latest").symlink_to("x.jsonl")
    project.load("x.jsonl", ids(1))
    project.sync()
    assert (project.rows(), project.dead_letters()) == ([{"id": 1}], [])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"path": "in/*.jsonl"}, [1]),
        ({"path": "in/**/*.jsonl"}, [1, 3]),
        ({"path": "in/old/c.jsonl"}, [3]),
        ({"include": "*.{csv,tsv}"}, [2]),
        ({"exclude": ["old", "*.csv"]}, [1]),
    ],
)
def test_patterns_choose_the_files(project, source, expected):
    project.configure(source)
    project.write("a.jsonl", ids(1))
    project.write("b.csv", "id\n2\n")
    project.load("old/c.jsonl", ids(3))
    assert project.ids() == expected


def test_each_file_can_have_its_own_namespace(project):
    project.configure({"namespace_by": "file"}, {}, limits={"namespaces": 2}, **TINY_STEPS)
    project.write("a.jsonl.gz", gzip.compress(ids(1).encode()))
    project.write("b c.csv", "name\nx\n")
    project.load("d.jsonl", ids(2))
    assert project.rows("--namespace", "b c") == [{"name": "x"}]
    assert sorted(os.listdir(project.root / "out")) == ["a", "b%20c"]
    assert project.dead_letters()[0]["failure_code"] == "too_many_namespaces"
    assert "--namespace: a, b c" in project.run("df", "--output", "csv", code=1).stderr
