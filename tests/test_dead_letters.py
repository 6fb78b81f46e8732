"""A bad record is kept with its reason, and its neighbours land."""

import base64
import json

import duckdb
import pytest
from conftest import ids, lines


def test_dead_letter_says_what_where_and_why(project):
    said = project.load("a.jsonl", ids(1) + '{"id": ?}\n' + ids(2))
    (letter,) = project.dead_letters()
    assert letter.pop("id") and letter.pop("time").endswith("Z")
    assert letter == {
        "namespace": "p",
        "record": '{"id": ?}',
        "error": "invalid JSON: expected a value at byte 8 of the record",
        "failure_code": "invalid_json",
        "source_uri": "in/a.jsonl",
        "line": 2,
        "position": len(ids(1)),
    }
    assert project.ids() == [1, 2]
    assert "in/a.jsonl line 2" in said


def test_bytes_that_are_not_text_are_kept_exactly(project):
    broken = b'{"id":"\x81\xff" ?}'
    project.load("a.jsonl", '{"id":"Grüße"}\n'.encode() + broken + b"\n")
    assert base64.b64decode(project.dead_letters()[0]["record_base64"]) == broken


def test_surplus_values_reject_a_row_and_blank_ones_that_all_rows_have_do_not(project):
    project.load("a.csv", "id,s\n1,a,\n2,b,c\n" + "3,d,\n" * 9)
    assert project.ids() == [1] + [3] * 9
    assert [(letter["record"], letter["line"]) for letter in project.dead_letters()] == [
        ("2,b,c", 3)
    ]


@pytest.mark.parametrize("size", [20_000, 3_000_000])
@pytest.mark.parametrize(
    "layout",
    [
        '{"id":1}\n{"id":9,"s":"%s"}\n{"id":2}\n',
        '[{"id":1},{"id":9,"s":"%s"},{"id":2}]',
        'id,s\n1,a\n9,"%s"\n2,b\n',
    ],
    ids=["lines", "array", "csv"],
)
def test_oversized_record_keeps_its_start(project, layout, size):
    project.configure(limits={"record_bytes": 10_000})
    project.load("a", layout % ("x" * size))
    (letter,) = project.dead_letters()
    assert (project.ids(), letter["failure_code"]) == ([1, 2], "record_too_large")
    assert "9," in letter["record"][:10] and len(letter["record"]) == 4096


def test_column_limit_rejects_only_the_records_that_pass_it(project):
    project.configure(limits={"columns": 3})
    too_wide = dict.fromkeys("vwxyz", 1)
    project.load("a.jsonl", lines(too_wide, {"id": 1, "a": 1}, {"id": 2, "b": 1}, {"c": 1}))
    assert project.ids() == [1, 2]
    assert ["limits.columns" in letter["error"] for letter in project.dead_letters()] == [True] * 2


def test_dead_letters_reach_their_own_sink_once(project):
    project.configure(deadletter_sink="deadletter_sinks.d")
    project.load("a.jsonl", ids(1) + "oops\n")
    project.sync()
    files = project.root / "dead/deadletters/*.parquet"
    assert duckdb.sql(f"SELECT record FROM '{files}'").fetchall() == [("oops",)]
    assert len(project.dead_letters()) == 1


def test_scheduler_can_notice_them(project):
    project.write("a.jsonl", ids(1) + "oops\n")
    project.sync("--fail-on", "dead-letters,siblings", code=1)
    (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
    assert (status["total_rows"], status["dead_letters"], status["last_run"]["ok"]) == (1, 1, False)


def test_unclosed_quote_does_not_take_the_rest_of_the_file(project):
    project.load("a.csv", 'id;note, short;n\n1;"open;1\n2;short\n3;a,b;1\n')
    assert (project.ids(), len(project.dead_letters())) == ([2, 3], 1)
