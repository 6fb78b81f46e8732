"""Columns take a wider type when their values call for one."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import TINY_STEPS, ids, lines, parquet

HUGE = 2**53 + 1


@pytest.mark.parametrize(
    ("first", "later", "widened"),
    [
        (100, 12.5, "double"),
        (HUGE, 0.25, "decimal(38,2)"),
        (1, 10**20, "decimal(38,0)"),
        (10**20 + 1, 0.5, "decimal(38,1)"),
        (0.125, HUGE, "decimal(38,3)"),
        ("2027-01-01T00:00:00Z", "2027-01-01T00:00:00.123456789Z", "timestamp_ns"),
    ],
)
def test_column_widens_to_the_type_of_a_fresh_load(project, first, later, widened):
    project.load("a.jsonl", lines({"v": first}))
    project.load("b.jsonl", lines({"v": later}))
    rows = project.rows()
    assert project.types() == {"v": widened}
    assert rows == [json.loads(lines({"v": v}), parse_float=Decimal) for v in (first, later)]
    project.run("reset", "-p", "p", "--yes")
    project.sync()
    assert (project.types(), project.rows()) == ({"v": widened}, rows)


@pytest.mark.parametrize(
    ("first", "later", "widened"),
    [
        (pa.array([1], pa.int8()), pa.array([1, 70000], pa.int32()), "integer"),
        (pa.array([1], pa.int32()), pa.array([1, HUGE]), "long"),
        (pa.array([1, 2]), pa.array([0.1 + 0.2]), "double"),
        (pa.array([1, HUGE]), pa.array([1.0, 0.5]), "decimal(38,1)"),
        (pa.array([0.5], pa.float32()), pa.array([0.5, 0.1]), "double"),
        (
            pa.array([Decimal("1.5")]),
            pa.array([Decimal("1.000"), Decimal("99.125")]),
            "decimal(38,3)",
        ),
    ],
)
def test_typed_column_widens_for_any_of_its_values(project, first, later, widened):
    project.load("a.parquet", parquet({"v": first}))
    project.load("b.parquet", parquet({"v": later}))
    assert project.types() == {"v": widened}
    expected = [Decimal(str(v)) for v in first.to_pylist() + later.to_pylist()]
    assert [row["v"] for row in project.rows()] == expected


def test_nested_fields_widen(project):
    records = [{"o": {"a": v}, "l": [v], "m": [{"b": [v]}]} for v in (1, 0.5)]
    for name, record in zip("ab", records, strict=True):
        project.write(f"{name}.jsonl", lines(record))
        shown = project.run("sync", "--once").stdout
    assert project.rows() == records
    assert (
        "Schema evolved: p\n"
        "  widened o.a: long -> double\n"
        "  widened l: array<long> -> array<double>\n"
        "  widened m.b: array<long> -> array<double>\n"
    ) in shown


def test_column_widens_again_within_one_sync(project):
    project.configure(limits={"first_load_bytes": 64}, **TINY_STEPS)
    values = [*range(20), 0.5, *range(20), HUGE, *range(20), 0.125]
    project.load("a.jsonl", ids(*values))
    assert (project.types(), project.ids()) == ({"id": "decimal(38,3)"}, values)


def test_text_among_wider_numbers_goes_to_a_sibling(project):
    project.load("a.csv", "fee\n100\n")
    project.load("b.csv", "fee\n12.50\nwaived\n")
    assert project.rows() == [{"fee": 100}, {"fee": Decimal("12.5")}, {"fee_string": "waived"}]


def test_pin_and_contract_keep_a_column_from_widening(project):
    project.load("a.jsonl", ids(1))
    for name, settings in [
        ("b", {"on_schema_change": "dead_letter"}),
        ("c", {"columns": {"id": "long"}}),
    ]:
        project.configure(**settings)
        project.load(f"{name}.jsonl", ids(0.5))
    assert (project.types(), len(project.dead_letters())) == ({"id": "long"}, 2)
