"""`order_by` on a column whose type is text."""

import pytest
from conftest import lines

MERGE = {"write_mode": "merge", "primary_key": "id", "order_by": "at"}
# In each pair, the first is the later.
TIMES = [
    ("2026-01-01T09:00:00.123456789Z", "2026-01-01T09:00:00Z"),
    ("2026-01-01T09:00:00.000000002Z", "2026-01-01T09:00:00.000000001Z"),
    ("2026-01-01T09:00:01Z", "2026-01-01T09:00:00.999999999Z"),
    ("2026-01-01T09:00:00.5Z", "2026-01-01T10:00:00.75+02:00"),
    ("2026-01-01 09:00:00", "2026-01-01T08:00:00"),
    ("2026-01-02", "2026-01-02T01:00:00+03:00"),
    ("2026-01-01", None),
]
NUMBERS = [("10", "9"), ("-9", "-10"), ("1.5", "01.25"), ("0", None)]


def versions(pairs, *sides):
    return lines(
        *(
            {"id": id, "at": pair[side], "v": side}
            for side in sides
            for id, pair in enumerate(pairs)
        )
    )


@pytest.mark.parametrize("pairs", [TIMES, NUMBERS, [("b", "a"), ("v2", "v1")]])
def test_later_value_wins_within_a_load_and_against_the_stored_row(project, tables, pairs):
    tables.configure(**MERGE)
    project.load("a.jsonl", versions(pairs, 1))
    project.load("b.jsonl", versions(pairs, 0, 1))
    project.load("c.jsonl", versions(pairs, 1) + lines({"id": -1, "v": 0}))
    assert project.types()["at"] == "string"
    assert tables.sql("SELECT v FROM p") == [(0,)] * (len(pairs) + 1)


def test_id_that_has_digits_alone_by_chance_is_compared_as_text(project, duck_file):
    duck_file.configure(**MERGE)
    project.load("a.jsonl", versions([("6a00", "6900")], 0))
    project.load("b.jsonl", versions([("6a00", "6900")], 1))
    assert duck_file.sql("SELECT v FROM p") == [(0,)]


@pytest.mark.parametrize(
    ("pair", "source", "pipeline"),
    [
        (("01/03/2026", "02/01/2026"), {"date_format": "%d/%m/%Y"}, {}),
        (("1e2", "9"), {}, {"columns": {"at": "double"}}),
        (("2026.01.02", "2026.01.01"), {}, {"columns": {"at": "string"}}),
    ],
)
def test_other_forms_are_refused_until_their_type_is_chosen(
    project, duck_file, pair, source, pipeline
):
    duck_file.configure(**MERGE)
    if source:
        project.write("a.csv", f"id,at,v\n1,{pair[0]},0\n1,{pair[1]},1\n")
    else:
        project.write("a.jsonl", versions([pair], 0, 1))
    assert 'cannot order the rows of p by "at"' in project.sync(code=1)
    duck_file.configure(source, **pipeline, **MERGE)
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert duck_file.sql("SELECT v FROM p") == [(0,)]


def test_objects_are_refused_until_another_column_is_named(project, duck_file):
    duck_file.configure(**MERGE)
    project.write("a.jsonl", versions([({"n": 1}, {"n": 2})], 1, 0))
    assert "have no order" in project.sync(code=1)
    duck_file.configure(**{**MERGE, "order_by": "v"})
    project.sync()
    assert duck_file.sql("SELECT v FROM p") == [(1,)]
