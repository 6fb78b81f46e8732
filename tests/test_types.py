"""What the first load makes of values and names."""

import json
from decimal import Decimal

import pytest
from conftest import TINY_STEPS, lines

WIDE = "12345678901234567890123"


@pytest.mark.parametrize("steps", [{}, TINY_STEPS], ids=["one window", "many windows"])
@pytest.mark.parametrize(
    ("values", "kind", "landed"),
    [
        (["1", "-9223372036854775808"], "long", [1, -(2**63)]),
        (["1", "1", "1", "0.25"], "double", [1, 1, 1, Decimal("0.25")]),
        (["7", WIDE], "decimal(38,0)", [7, int(WIDE)]),
        (["9007199254740995", "1.5"], "decimal(38,1)", [9007199254740995, Decimal("1.5")]),
        (["1.10", WIDE * 2], "string", ["1.10", WIDE * 2]),
        (["1700000000"], "long", [1700000000]),
        (['"17"', '"true"'], "string", ["17", "true"]),
        (['"2027-02-28"'], "date", ["2027-02-28"]),
        (['"2027-02-28"', '"2027-02-29"'], "string", ["2027-02-28", "2027-02-29"]),
        (['"2027-01-01T00:30:00\\u002B01:00"'], "timestamp", ["2026-12-31T23:30:00Z"]),
        (['"2027-01-01 00:30:00.5"'], "timestamp_ntz", ["2027-01-01T00:30:00.500"]),
        (['"2027-01-01T00:00:00.123456789Z"'], "timestamp_ns", ["2027-01-01T00:00:00.123456789Z"]),
        (['"a"', "1.50", "true"], "string", ["a", "1.50", "true"]),
        (["[]", "[1]", "[2.5,null]"], "array", [[], [1], [Decimal("2.5"), None]]),
        (["[1]", '["a"]'], "json", [[1], ["a"]]),
        (["{}", "{ }"], "json", [{}, {}]),
        (["null", "null"], "null", [None, None]),
    ],
)
def test_type_comes_from_every_value(project, steps, values, kind, landed):
    project.configure(**steps)
    project.load("a.jsonl", "".join(f'{{"id":1,"v":{value}}}\n' for value in values))
    assert project.types() == {"id": "long", "v": kind}
    assert [row.get("v") for row in project.rows()] == landed


def test_commonest_kind_keeps_the_name(project):
    project.configure(**TINY_STEPS)
    said = project.load("a.jsonl", lines(*({"v": v} for v in ["none", 1, 2, "3", 4, [5], True])))
    assert project.rows() == [
        *({"v_string": "none"}, {"v": 1}, {"v": 2}, {"v": 3}, {"v": 4}),
        *({"v_json": [5]}, {"v_boolean": True}),
    ]
    assert "v_string" in said


def test_only_the_first_thousand_values_vote(project):
    project.load("a.jsonl", lines({"v": 1}) * 600 + lines({"v": "x"}) * 2000)
    assert project.types() == {"v": "long", "v_string": "string"}


def test_spellings_of_one_name_share_a_column(project):
    project.load("a.jsonl", lines({"User": {"ID": 1}}, {"user ": {"id": 2}}, {"%": 3}))
    assert project.rows() == [{"user": {"id": 1}}, {"user": {"id": 2}}, {"column_1": 3}]


def test_spellings_in_one_record_get_their_own_columns_for_good(project):
    project.load("a.jsonl", '{"a":1,"A":2,"a_2":3,"a":4}\n')
    project.load("b.jsonl", '{"A":5}\n')
    assert project.rows() == [{"a": 1, "a_3": 2, "a_2": 3, "a_4": 4}, {"a_3": 5}]


def test_spellings_that_meet_later_lose_nothing(project):
    project.load("a.jsonl", lines({"A": 1}, {"a": 2}))
    project.load("b.jsonl", lines({"a": 4, "A": 3}, {"a": 5}))
    assert project.rows() == [{"a": 1}, {"a": 2}, {"a": 3, "a_2": 4}, {"a": 5}]


@pytest.mark.parametrize("key", ["user{}", "https://example.com/{}"])
def test_keys_that_are_data_make_one_column(project, key):
    records = [{"hits": {key.format(n): n}} for n in range(2000)]
    project.load("a.jsonl", lines(*records))
    assert (project.types(), project.rows()) == ({"hits": "json"}, records)


def test_steady_wide_object_keeps_its_columns(project):
    project.load("a.jsonl", lines({"o": {f"k{n}": n for n in range(300)}}) * 3)
    assert project.types() == {"o": "struct"}


def test_deep_nesting_lands_up_to_the_limit(project):
    def nested(levels):
        return '{"a":' * levels + "1" + "}" * levels + "\n"

    project.load("a.jsonl", nested(128) + nested(129) + nested(100_000))
    assert project.rows() == [json.loads(nested(128))]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["too_deep"] * 2


def test_records_without_values_are_still_rows(project):
    project.load("a.jsonl", "{}\n{}\n")
    project.load("b.jsonl", '{"a":null}\n')
    assert project.rows() == [{}, {}, {}]


@pytest.mark.parametrize("delimiter", [",", ";", "|", "\t", ", "])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_delimited_text_reads_the_same_in_any_dialect(project, delimiter, newline, encoding):
    table = [["Id", "Zip", "Note"], ["1", "0042", '"é,;|\t""x"""'], ["NA", "7", '""'], ["3", "8"]]
    project.load("a.txt", "".join(delimiter.join(row) + newline for row in table).encode(encoding))
    assert project.rows() == [
        {"id": 1, "zip": "0042", "note": 'é,;|\t"x"'},
        {"zip": "7", "note": ""},
        {"id": 3, "zip": "8"},
    ]


def test_late_text_makes_a_csv_column_text_and_keeps_its_spelling(project):
    project.configure(**TINY_STEPS)
    project.load("a.csv", "id,code\n" + "1,1.50\n2,NA\n" * 20 + "3,A7\n")
    assert [row["code"] for row in project.rows()] == ["1.50", "NA"] * 20 + ["A7"]


def test_inference_can_be_turned_off(project):
    project.configure({"infer_types": False})
    project.load("a.csv", "a,b\n1,true\n")
    assert project.rows() == [{"a": "1", "b": "true"}]
