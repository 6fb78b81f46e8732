"""`replace` and `replace_file` delete nothing for an input that is empty or cut off."""

import gzip
import os

import pytest
import skippr
from conftest import ids, lines

TABLE = "id,name,n\n" + "".join(f"{id},x,100\n" for id in range(10))


def count(duck_file, table="p"):
    return duck_file.sql(f"SELECT count(*) FROM {table}")[0][0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "is empty"),
        ("id,name,n\n", "is empty"),
        (TABLE[:-5], "cut off"),
        (TABLE[:-2], "cut off"),
    ],
    ids=["no bytes", "header alone", "short row", "short cell"],
)
def test_replace_stops_at_one_bad_file_unless_that_is_allowed(project, duck_file, body, message):
    duck_file.configure(write_mode="replace")
    project.write("a.csv", TABLE)
    project.load("b.jsonl", ids(*range(100, 150)))
    os.utime(project.write("a.csv", body), (1, 1))
    for _ in range(2):
        assert message in project.sync(code=1)
    assert count(duck_file) == 60
    project.sync("--allow-shrink")
    assert count(duck_file) == (60 if message == "cut off" else 50)


def test_replace_stops_at_a_new_empty_file_but_not_at_one_that_always_was(project, duck_file):
    duck_file.configure(write_mode="replace")
    project.write("marker", "")
    assert project.load("a.jsonl", ids(1)) == project.sync() == ""
    project.write("b.jsonl", "")
    assert "in/b.jsonl is empty" in project.sync(code=1)


def test_table_may_lose_half_and_no_more_while_the_others_go_on(project, duck_file):
    duck_file.configure({"namespace_by": "file"}, write_mode="replace")
    project.write("a.jsonl", ids(*range(10)))
    project.load("b.jsonl", ids(*range(10)))
    project.write("a.jsonl", ids(*range(4)))
    project.write("b.jsonl", ids(*range(5)))
    assert "the table has 10, and the input 4" in project.sync(code=1)
    assert (count(duck_file, "a"), count(duck_file, "b")) == (10, 5)
    project.write("a.jsonl", '{"id": 1}\n{"id')
    project.write("b.jsonl", ids(*range(6)))
    assert "in/a.jsonl is cut off" in project.sync(code=1)
    assert (count(duck_file, "a"), count(duck_file, "b")) == (10, 6)
    duck_file.configure({"namespace_by": "file"}, write_mode="replace", allow_shrink=True)
    project.load("a.jsonl", ids(1))
    assert count(duck_file, "a") == 1


@pytest.mark.parametrize(
    "body", ["", ids(1), ids(*range(10))[:-4], "[" + ids(*range(10)).replace("\n", ","), TABLE[:-5]]
)
def test_pipe_that_is_empty_short_or_cut_off_replaces_nothing(project, duck_file, body):
    sink = {"path": "lake/main.duckdb"}
    project.configure({}, sink, "Stdin", "Duckdb", write_mode="replace")
    project.sync(input=ids(*range(100, 110)))
    project.sync(input=body, code=1)
    assert duck_file.sql("SELECT min(id), count(*) FROM p") == [(100, 10)]


@pytest.mark.parametrize("records", [[], [{"id": 1}]])
def test_write_raises_rather_than_shrink_a_table(project, duck_file, records):
    duck_file.configure(write_mode="replace")
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    session.write([{"id": id} for id in range(10)])
    with pytest.raises(skippr.DataError, match="over half"):
        session.write(records)
    assert count(duck_file) == 10
    session.write(records, allow_shrink=True)
    assert count(duck_file) == len(records)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_replace_file_deletes_nothing_for_a_cut_off_copy_of_many_commits(project, duck_file, pack):
    def version(value):
        return pack(lines(*({"id": id, "v": value} for id in range(2000))).encode())

    duck_file.configure(write_mode="replace_file", buffer_threshold_bytes=8192)
    project.load("a", version("old"))
    project.write("a", version("new")[:-9])
    project.write("b", lines({"id": -1, "v": "other"}))
    assert "cut off" in project.sync(code=1)
    values = "SELECT v, count(*) FROM p GROUP BY v ORDER BY v"
    assert duck_file.sql(values) == [("old", 2000), ("other", 1)]
    project.load("a", version("new"))
    assert duck_file.sql(values) == [("new", 2000), ("other", 1)]


@pytest.mark.parametrize(("mode", "code"), [("replace", 1), ("replace_file", 0)])
def test_file_that_is_open_for_writing_replaces_nothing_yet(project, duck_file, mode, code):
    duck_file.configure(write_mode=mode)
    project.load("a.jsonl", ids(1, 2))
    with (project.root / "in/a.jsonl").open("wb", buffering=0) as writer:
        writer.write(ids(3).encode())
        assert "being written" in project.sync(code=code)
        assert duck_file.sql("SELECT id FROM p ORDER BY id") == [(1,), (2,)]
    project.sync()
    assert duck_file.sql("SELECT id FROM p") == [(3,)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        *((body, "holds no record") for body in ["id,na", "\n", "\0" * 99]),
        ("Error: timeout\n", 'name a column ("error_timeout"'),
    ],
)
def test_replace_file_deletes_nothing_for_a_copy_with_no_record(project, duck_file, body, cause):
    duck_file.configure(write_mode="replace_file")
    project.load("a.csv", TABLE)
    project.write("a.csv", body)
    assert cause in project.sync(code=1)
    assert count(duck_file) == 10
