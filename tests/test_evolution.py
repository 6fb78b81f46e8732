"""What happens to a schema after its first load, and how a person steers it."""

import json
from decimal import Decimal

import pytest
from conftest import ids, lines


def apply(project, fields, code=0):
    schema = json.dumps(fields)
    return project.run("metadata", "apply", "--namespace", "p", "--schema-json", schema, code=code)


def test_new_fields_appear_at_any_depth(project):
    first = {"o": {"a": 1}, "l": [{"a": 1}], "e": []}
    second = {"o": {"b": "x"}, "l": [{"c": [True]}], "e": ["y"], "later": 2}
    project.load("a.jsonl", lines({**first, "later": None}))
    project.load("b.jsonl", lines(second))
    assert project.rows() == [first, second]


@pytest.mark.parametrize(
    ("first", "later", "landed"),
    [
        (1.5, "4", {"v": 4}),
        ("a", 17, {"v": "17"}),
        (1e300, 2**53 + 1, {"v_long": 2**53 + 1}),
        (1, "007", {"v_string": "007"}),
        ("2027-01-01", "2027-01-01T00:00:00Z", {"v_timestamp": "2027-01-01T00:00:00Z"}),
        ("a", {"b": 1}, {"v_json": {"b": 1}}),
        ([1], [1, "x"], {"v_json": [1, "x"]}),
        ({"a": 1}, 5, {"v_long": 5}),
        ([{"a": 1}], [{"a": "x"}], {"v": [{"a_string": "x"}]}),
    ],
)
def test_settled_column_keeps_its_type(project, first, later, landed):
    project.load("a.jsonl", lines({"v": first}))
    settled = project.types()["v"]
    project.load("b.jsonl", lines({"v": later}))
    assert (project.types()["v"], project.rows()[1]) == (settled, landed)


def test_sibling_whose_name_is_taken_gets_a_suffix(project):
    project.load("a.jsonl", lines({"v": 1, "v_string": "own"}))
    assert "v_string_2" in project.load("b.jsonl", lines({"v": "x"}))
    assert project.rows()[1] == {"v_string_2": "x"}


def test_types_settle_at_the_first_load_limit(project):
    project.configure(limits={"first_load_bytes": 100})
    project.load("a.jsonl", ids(*range(30)) + ids(*"x" * 40))
    assert project.types() == {"id": "long", "id_string": "string"}


def test_discover_settles_nothing(project):
    project.write("a.jsonl", ids(1))
    project.run("discover", "-p", "p")
    assert (project.types(), project.rows()) == ({"id": "long"}, [])
    project.load("b.jsonl", ids(0.5))
    assert project.types() == {"id": "double"}


def test_pinned_type_takes_what_fits_and_rejects_the_rest(project):
    pins = {"Amount": "decimal(6,2)", "o.at": "timestamp"}
    project.configure(columns=pins)
    project.load("a.jsonl", lines({"amount": "1.5", "o": {"at": 10**9}}, {"amount": 1.005}))
    project.load("b.jsonl", lines({"o": {"at": 20240101}}))
    assert project.rows() == [{"amount": Decimal("1.50"), "o": {"at": "2001-09-09T01:46:40Z"}}]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["type_mismatch"] * 2


def test_new_pin_converts_rows_that_have_landed(project):
    project.load("a.jsonl", ids(1))
    project.configure(columns={"id": "string"})
    assert "skipprd sync" in project.run("discover", "-p", "p", code=1).stderr
    assert "changed id: long -> string" in project.run("sync", "--once").stdout
    assert project.ids() == ["1"]


def test_misspelt_pin_gets_a_warning(project):
    project.configure(columns={"amout": "double"})
    assert 'did you mean "amount"' in project.load("a.jsonl", lines({"amount": 1}))


def test_contract_sends_changes_to_dead_letters(project):
    project.configure(on_schema_change="dead_letter")
    project.load("a.jsonl", lines({"id": 1, "o": {"a": 1}}))
    project.load("b.jsonl", lines({"id": 2, "new": 1}, {"id": "x"}, {"o": {"b": 1}}, {"id": 3}))
    assert project.ids() == [1, 3]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["schema_change"] * 3


def test_failing_contract_commits_nothing_until_the_field_is_declared(project):
    project.configure(on_schema_change="fail")
    project.load("a.jsonl", ids(1))
    project.write("b.jsonl", ids(2) + lines({"id": 3, "tip": 1}))
    assert "in/b.jsonl line 2" in project.sync(code=1)
    assert project.ids() == [1]
    apply(project, [{"name": "tip", "field_type": "double"}])
    project.sync()
    assert project.ids() == [1, 2, 3]


def test_apply_corrects_a_discovered_type(project):
    project.write("a.jsonl", lines({"o": {"zip": 501, "n": 1}}))
    project.run("discover", "-p", "p")
    apply(project, {"fields": [{"name": "o", "fields": [{"name": "zip", "field_type": "string"}]}]})
    project.sync()
    assert project.rows() == [{"o": {"zip": "501", "n": 1}}]


def test_apply_takes_what_show_prints(project):
    project.load("a.jsonl", lines({"l": [{"a": [1]}], "n": None, "d": 10**20}))
    shown = project.run("metadata", "show").stdout
    (namespace,) = json.loads(shown)["namespaces"]
    project.run("metadata", "apply", "--namespace=p", "--schema=-", input=json.dumps(namespace))
    assert project.run("metadata", "show").stdout == shown


def test_apply_converts_rows_in_the_wal_only_without_loss(project):
    project.load("a.jsonl", ids(1, 2**53 + 1))
    assert "does not fit" in apply(project, [{"name": "id", "field_type": "double"}], 1).stderr
    apply(project, [{"name": "id", "field_type": "decimal(20,1)"}])
    assert (project.types(), project.ids()) == ({"id": "decimal(20,1)"}, [1, 2**53 + 1])


def test_apply_and_pin_name_the_delivered_values_that_they_would_lose(project):
    project.configure(sink={})
    project.load("a.csv", "id\n1\nA7\n2\nB8\n")
    refusals = [apply(project, [{"name": "id", "field_type": "long"}], 1).stderr]
    project.configure(sink={}, columns={"id": "long"})
    refusals.append(project.sync(code=1))
    for refusal in refusals:
        assert '"A7", "B8"' in refusal
        assert "skipprd reload -p p --namespace p" in refusal
    assert project.ids() == ["1", "A7", "2", "B8"]


def test_pin_does_not_misread_text_from_files_with_decimal_commas(project):
    source = {"decimal_separator": ","}
    project.configure(source, columns={"v": "string"})
    project.load("a.csv", "id;v\n1;1.234\n2;7\n")
    project.configure(source, columns={"v": "double"})
    assert '"1.234"' in project.sync(code=1)
    project.run("reload", "-p", "p", "--namespace", "p", "--yes")
    assert [row["v"] for row in project.rows()] == [1234, 7]


def test_pin_does_not_make_one_key_of_two(duck_file, project):
    merge = {"write_mode": "merge", "primary_key": "id"}
    duck_file.configure(**merge)
    project.load("a.jsonl", ids("007", "7"))
    duck_file.configure(columns={"id": "long"}, **merge)
    assert '"007"' in project.sync(code=1)
