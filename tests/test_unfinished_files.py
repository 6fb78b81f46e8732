"""Files that are caught while they are being written."""

import gzip
import os

import pytest
from conftest import ids, lines


@pytest.mark.parametrize(
    "pieces",
    [["id,s\n1,a\n2,b", "c\n"], ['id,s\n1,a\n2,"b\n3,c\n', '4,d"\n'], ["id,s\n1,a\n2", ",b", "c"]],
    ids=["in a cell", "in quotes", "with no last line end"],
)
def test_last_row_waits_while_its_file_is_open_for_writing(project, pieces):
    path = project.root / "in/a.csv"
    with path.open("wb", buffering=0) as writer:
        for piece in pieces[:-1]:
            writer.write(piece.encode())
            os.utime(path, (1, 1))
            assert "held back" in project.sync()
            assert project.ids() == [1]
        writer.write(pieces[-1].encode())
        project.sync()
    assert project.sync() == ""
    value = "".join(pieces).partition("2,")[2].strip('"\n')
    assert (project.rows()[1:], project.dead_letters()) == ([{"id": 2, "s": value}], [])


def test_finished_file_with_no_last_line_end_lands_in_the_same_run(project):
    assert project.load("a.csv", "id,s\n1,a\n2,b") == ""
    assert project.ids() == [1, 2]


def test_row_that_grows_after_it_has_landed_stops_its_file(project):
    project.load("a.csv", "id,s\n1,a")
    project.append("a.csv", "\n2,b")
    assert project.sync() == ""
    project.append("a.csv", "c\n3,d\n")
    assert "has grown" in project.sync(code=1)
    project.configure({"on_rewrite": "append"})
    project.sync()
    assert [row["s"] for row in project.rows()] == ["a", "b", "bc", "d"]


LOSSES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_text(""),
    "rewritten": lambda path: path.write_text(ids(7)),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("before", ["", ids(1)], ids=["alone", "after a row"])
def test_held_record_of_a_lost_file_is_one_dead_letter(project, lose, before):
    path = project.write("a.jsonl", before + '{"id": 2, "s": "private')
    project.sync()
    copy = (project.root / ".skippr/default/p/skippr-state.json").read_text()
    assert '"held"' not in copy and project.dead_letters() == []
    lose(path)
    assert "dead letter" in project.sync()
    project.sync()
    (letter,) = project.dead_letters()
    assert (letter["record"], letter["failure_code"], letter["source_uri"], letter["line"]) == (
        *('{"id": 2, "s": "private', "unfinished_record", "in/a.jsonl", 1 + before.count("\n")),
    )


def test_held_row_of_a_lost_file_is_a_dead_letter(project):
    path = project.root / "in/a.csv"
    with path.open("wb", buffering=0) as writer:
        writer.write(b"id,s\n1,a\n2,b")
        project.sync()
        path.unlink()
    project.sync()
    assert [letter["record"] for letter in project.dead_letters()] == ["2,b"]


def test_held_record_is_not_kept_where_fields_are_dropped(project):
    project.configure(transform={"drop_fields": "secret"})
    path = project.write("a.jsonl", lines({"id": 1, "secret": 1}) + '{"secret": "hunter2')
    project.sync()
    path.unlink()
    project.sync()
    assert [letter["record"] for letter in project.dead_letters()] == [""]


def test_held_record_that_is_finished_in_the_rotated_file_is_a_row(project):
    path = project.write("app.log", ids(1) + '{"id"')
    project.sync()
    project.write("app.log.1.gz", gzip.compress(path.read_bytes() + b": 2}\n"))
    assert project.load("app.log", ids(3)) == ""
    assert (project.ids(), project.dead_letters()) == ([1, 2, 3], [])


def test_log_waits_until_it_shows_its_format(project):
    assert "held back" in project.load("app.log", "Starting, please wait\nListening on port 80\n")
    project.append("app.log", ids(1))
    project.sync()
    assert (project.rows(), len(project.dead_letters())) == ([{"id": 1}], 2)


def test_log_of_plain_text_loads_once_its_format_is_set(project):
    project.load("app.log", "the message\nfirst line\n")
    project.configure({"format": "csv"})
    assert (project.sync(), project.rows()) == ("", [{"the_message": "first line"}])


@pytest.mark.parametrize("name", ["server.txt", "app.log"])
def test_start_that_was_read_as_a_table_does_not_fix_the_format(project, name):
    project.load(name, "step,state\nconfig,read\n")
    project.append(name, "port,open\n" + ids(1))
    project.sync()
    project.append(name, ids(2))
    project.sync()
    assert [row.get("id") for row in project.rows()] == [None, None, 1, 2]


def test_json_after_many_start_up_lines_is_json(project):
    project.load("server", "loading a plugin\n" * 30 + ids(1, 2))
    assert project.rows() == [{"id": 1}, {"id": 2}]


def test_held_record_is_a_dead_letter_when_the_one_named_file_goes(project):
    project.configure({"path": "in/a.jsonl"})
    project.load("a.jsonl", ids(1) + '{"id')
    (project.root / "in/a.jsonl").unlink()
    assert "does not exist" in project.sync(code=1)
    assert len(project.dead_letters()) == 1
