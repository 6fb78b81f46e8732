"""Broken syntax is mended and counted. Values are never invented."""

import json
import math

import pytest
from conftest import TINY_STEPS, ids

BROKEN = {
    "comma": b'{"id":2,}',
    "quotes": b"{id: 2}",
    "python_literal": b"{'id': 2, 'x': None}",
    "comment": b'/* two\n lines */ {"id":2} // why',
    "padding": b'\0\0\0\0\x07{"id":2}\0',
    "encoded_twice": b'"{\\"id\\":2}"',
    "windows_1252": b'{"id":2,"\xe9":null}',
}


def summary(project):
    return json.loads(project.run("sync", "--once", "--output", "json").stdout.splitlines()[-1])


@pytest.mark.parametrize(("kind", "line"), BROKEN.items())
def test_repair_is_counted_by_kind(project, kind, line):
    project.write("a.jsonl", ids(1).encode() + line + b"\n" + ids(3).encode())
    assert kind in summary(project)["repairs_by_kind"]
    assert (project.rows(), project.dead_letters()) == ([{"id": 1}, {"id": 2}, {"id": 3}], [])


@pytest.mark.parametrize("line", BROKEN.values())
def test_repair_can_be_turned_off(project, line):
    project.configure({"repair": False})
    project.write("a.jsonl", ids(1).encode() + line + b"\n" + ids(3).encode())
    assert summary(project)["repairs"] == 0
    assert project.ids() == [1, 3] and project.dead_letters()


def test_dead_letter_quotes_the_input_and_not_its_repair(project):
    project.configure(columns={"id": "long"})
    text = "{id: 1}\n{'id': 'x'}\n{id: 3}\n" + ids("y")
    project.load("a.jsonl", text)
    assert project.ids() == [1, 3]
    assert [(one["record"], one["line"], one["position"]) for one in project.dead_letters()] == [
        ("{'id': 'x'}", 2, 8),
        ('{"id": "y"}', 4, text.index('{"id"')),
    ]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_nan_and_infinity_stay_numbers(project, kind):
    project.configure(sink={"format": kind})
    project.load("a.jsonl", '{"v":1}\n{"v":NaN,"j":[NaN,"NaN"]}\n{"v":-Infinity}\n')
    assert project.rows() == [{"v": 1}, {"v": "NaN", "j": ["NaN", "NaN"]}, {"v": "-Infinity"}]
    if kind == "parquet":
        assert math.isnan(project.duckdb("SELECT v FROM {sink}")[1][0])


def test_python_list_lands_in_order_however_it_is_cut(project):
    project.configure(**TINY_STEPS)
    records = [{"id": n, "s": 'it\'s "x"}', "on": n % 2 == 0} for n in range(50)]
    project.load("a.json", repr(records))
    assert project.rows() == records


def test_half_written_loose_record_is_held_back(project):
    assert "held back" in project.load("a.jsonl", "{'id': 1}\n{'id': 2")
    project.append("a.jsonl", "5}\n")
    project.sync()
    assert (project.ids(), project.dead_letters()) == ([1, 25], [])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"said "hi", twice"', None),
        ('"said "hi" twice"', 'said "hi" twice'),
        ('"said \\"hi\\", twice"', 'said "hi", twice'),
        ('"5" nail', '"5" nail'),
        ('"never closed', None),
    ],
)
def test_stray_quotes_are_text_where_the_row_then_fits(project, cell, text):
    project.load("a.csv", f"id,s,n\n1,{cell},7\n2,b,8\n")
    assert project.rows()[:-1] == ([{"id": 1, "s": text, "n": 7}] if text else [])
    assert len(project.dead_letters()) == (0 if text else 1)
