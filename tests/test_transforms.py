import hmac
import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TINY_STEPS, ids, lines, parquet

KEY = {"hash_key": "${KEY}"}


@pytest.fixture(autouse=True)
def key(project):
    project.env["KEY"] = "pepper"


def digest(text):
    return hmac.new(b"pepper", text.encode(), "sha256").hexdigest()


USER = {"id": 1, "User": {"E-Mail": "a@b", "age": 3}, "items": [{"sku": "x", "n": 2}]}


@pytest.mark.parametrize(
    ("transform", "row"),
    [
        (
            {"drop_fields": "user.e_mail, items.sku"},
            {"id": 1, "user": {"age": 3}, "items": [{"n": 2}]},
        ),
        (
            {
                "rename_fields": {"id": "user", "User": "id", "items.n": "count"},
                "drop_fields": ["user.e-mail"],
            },
            {"user": 1, "id": {"age": 3}, "items": [{"sku": "x", "count": 2}]},
        ),
        (
            {
                "flatten_events": True,
                "rename_fields": {"user_age": "years"},
                "drop_fields": "items",
            },
            {"id": 1, "user_e_mail": "a@b", "years": 3},
        ),
        (
            {"hash_fields": "id,user,items.sku", **KEY},
            {
                "id": digest("1"),
                "user": digest('{"E-Mail":"a@b","age":3}'),
                "items": [{"sku": digest("x"), "n": 2}],
            },
        ),
        (
            {
                "hash_fields": "key",
                "rename_fields": {"id": "key"},
                "drop_fields": "user,items",
                **KEY,
            },
            {"key": digest("1")},
        ),
        (
            {"inject_fields": {"id": "7", "on": True, "v": 1.5}, "drop_fields": "user,items"},
            {"id": "7", "id_2": 1, "on": True, "v": 1.5},
        ),
        ({"record_field_path": "items", "drop_fields": "items.sku"}, {"n": 2}),
    ],
)
def test_rules_reach_nested_fields_by_the_name_rule(project, transform, row):
    project.configure(transform=transform)
    assert project.load("a.json", json.dumps(USER, indent=2)) == ""
    assert project.rows() == [row]


def test_every_format_is_transformed_alike_and_keeps_its_types(project):
    transform = {
        "hash_fields": "mail",
        "rename_fields": {"n": "count"},
        "drop_fields": "pin",
        **KEY,
    }
    project.configure({"namespace_by": "file"}, transform=transform)
    project.write("a.csv", "mail;n;pin\né@b;1,5;9\n;2\n")
    project.write("b.xml", '<r><o mail="&#233;@b" n="1.5" pin="9"/><o n="2"/></r>')
    project.write(
        "c.jsonl", "{'mail': '\\u00e9@b', n: 1.5, pin: NaN}\n" + lines({"mail": None, "n": 2})
    )
    project.load(
        "d.parquet", parquet({"mail": ["é@b", None], "n": pa.array([1.5, 2], "f4"), "pin": [9, 9]})
    )
    for name in "abcd":
        assert project.rows("--namespace", name) == [
            {"mail": digest("é@b"), "count": 1.5},
            {"count": 2},
        ]
    assert "count: float" in project.run("schema").stdout


def test_fields_inside_maps_and_json_columns_are_dropped(project):
    project.configure(transform={"drop_fields": "m.pin,j.pin"})
    maps = pa.array([[("pin", 1), ("n", 2)]], pa.map_(pa.string(), pa.int8()))
    project.load("a.parquet", parquet({"m": maps, "j": pa.array(['{"pin":1,"n":2}'], pa.json_())}))
    assert project.rows() == [{"m": {"n": 2}, "j": {"n": 2}}]
    assert project.types() == {"m": "map<string,byte>", "j": "json"}


def test_concealed_values_reach_no_file_but_the_wal_of_a_broken_record(project):
    project.configure(
        sink={"format": "jsonl"},
        deadletter_sink="deadletter_sinks.d",
        columns={"id": "long"},
        transform={"drop_fields": "pin", "hash_fields": "mail", **KEY},
    )
    good = [{"id": id, "pin": "PIN-1", "mail": "MAIL-1"} for id in [1, "x"]]
    said = project.load("a.jsonl", lines(*good) + '{"id":3,"pin":"PIN-2" @ }\n')
    stored = said
    for path in project.root.rglob("*"):
        if path.is_file() and path.parent.name != "in":
            is_parquet = path.suffix == ".parquet"
            text = str(pq.read_table(path).to_pylist()) if is_parquet else path.read_text()
            assert "PIN-2" not in text or path.parent.name == "segments"
            stored += text
    assert "PIN-1" not in stored and "MAIL-1" not in stored and "pepper" not in stored
    kept, withheld = project.dead_letters()
    assert json.loads(kept["record"]) == {"id": "x", "mail": digest("MAIL-1")}
    assert "PIN-2" in withheld["record"]
    assert pq.read_table(project.root / "dead/deadletters").num_rows == 1
    assert "dead letters: 2" in project.run("status").stdout


def test_path_that_matches_nothing_gets_the_nearest_name_once(project):
    transform = {"rename_fields": {"user.emial": "mail"}}
    project.configure(transform=transform, limits={"first_load_bytes": 10}, **TINY_STEPS)
    warnings = project.load("a.jsonl", lines(*[{"user": {"email": "x"}}] * 20))
    assert warnings.count("user.emial") == 1 and 'did you mean "user.email"' in warnings


def test_envelope_without_records_and_an_element_that_is_none_are_dead_letters(project):
    project.configure(transform={"record_field_path": "data.rows"})
    envelopes = [{"data": {"rows": rows}} for rows in ([{"id": 1}, 5, 6], [], {"id": 2})]
    project.load("a.jsonl", lines(*envelopes, {"error": "busy"}))
    assert project.ids() == [1, 2]
    letters = project.dead_letters()
    assert [(own["record"], own["failure_code"], own["line"]) for own in letters] == [
        ("5", "not_an_object", 1),
        ("6", "not_an_object", 1),
        ('{"error":"busy"}', "no_record_field", 4),
    ]
    assert len({letter["id"] for letter in letters}) == 3


def test_namespace_fields_sort_records_into_tables_with_their_own_schemas(project):
    project.configure(
        sink={},
        transform={"namespace_fields": "app,meta.kind"},
        limits={"namespaces": 3},
        **TINY_STEPS,
    )
    click, view = ({"app": "../Shop", "meta": {"kind": kind}} for kind in ["click", "view"])
    records = [
        {**click, "v": 1},
        {**view, "v": "x"},
        {"v": True},
        {"app": "fourth"},
        {**click, "v": 1.5},
    ]
    project.load("a.jsonl", lines(*records))
    assert sorted(path.name for path in (project.root / "out").iterdir()) == [
        "p",
        "shop_click",
        "shop_view",
    ]
    assert [row["v"] for row in project.rows("--namespace", "shop_click")] == [1, 1.5]
    assert [letter["failure_code"] for letter in project.dead_letters()] == ["too_many_namespaces"]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"hash_fields": "a"}, "needs a hash_key"),
        ({"hash_fields": "a", "hash_key": "pepper"}, "is a secret"),
        ({"drop_fields": "a", "namespace_fields": "a.b"}, 'drops "a.b"'),
        ({"drop_fields": "a", "batch_partition_fields": "A"}, 'drops "A"'),
        ({"rename_fields": {"a.b": "c.d"}}, "stays in its object"),
        ({"batch_time_unit": "hour"}, "batch_time_fields"),
    ],
)
def test_rules_that_cannot_work_are_refused_with_their_line(project, transform, message):
    project.configure(transform=transform)
    error = project.sync(code=1)
    assert message in error and "skippr.yml:" in error and "pepper" not in error


def test_lineage_can_be_turned_on_later_under_a_contract(project):
    project.configure(on_schema_change="fail", limits={"columns": 1})
    project.load("a.jsonl", ids(1))
    project.configure(on_schema_change="fail", limits={"columns": 1}, lineage=True)
    project.load("b.jsonl", ids(2))
    old, new = project.rows()
    assert (old, new["_skippr_source"]) == ({"id": 1}, "in/b.jsonl")
    assert datetime.fromisoformat(new["_skippr_loaded_at"]).tzinfo is not None
    shown = project.run("metadata", "show").stdout
    project.run("metadata", "apply", "--namespace", "p", "--schema", "-", input=shown)
    assert list(project.types()) == ["id", "_skippr_source", "_skippr_loaded_at"]


def test_fields_that_flatten_to_one_column_are_hashed_alike(project):
    project.configure(transform={"flatten_events": True, "hash_fields": "a.b.c", **KEY})
    project.load("a.jsonl", lines({"a": {"b": {"c": "x"}}}, {"a_b": {"c": "x"}}, {"A B C": "x"}))
    assert project.rows() == [{"a_b_c": digest("x")}] * 3


def test_field_that_is_out_of_reach_keeps_its_record_from_every_sink(project):
    transform = {"drop_fields": "pin,user.pin", "record_field_path": "items"}
    project.configure(sink={}, deadletter_sink="deadletter_sinks.d", transform=transform)
    items = [{"user": '{"pin":"PIN"}'}, '{"pin":"PIN"}', {"user": "none"}]
    project.write("a.jsonl", lines({"items": items}))
    mixed = "<items>a<pin>PIN</pin></items><items><user>b<pin>PIN</pin></user></items>"
    project.load("b.xml", f"<r><o>{mixed}</o><o><items/><items/></o></r>")
    assert project.rows() == [{"user": "none"}]
    assert "embedded_field" in {letter["failure_code"] for letter in project.dead_letters()}
    assert not (project.root / "dead").exists()


def test_renamed_field_wins_its_name_in_any_order(project):
    project.configure(transform={"rename_fields": {"k": "id"}})
    project.load("a.jsonl", lines({"id": 1, "k": 9}, {"k": 9, "id": 2}))
    assert project.rows() == [{"id": 9, "id_2": 1}, {"id": 9, "id_2": 2}]


def test_transform_added_after_discover_leaves_no_column_behind(project):
    project.write("a.jsonl", lines(USER))
    project.run("discover", "-p", "p")
    project.configure(transform={"drop_fields": "user", "rename_fields": {"id": "key"}})
    project.sync()
    assert sorted(project.types()) == ["items", "key"]


def test_settings_for_an_unknown_namespace_are_named(project):
    project.configure(
        transform={"namespace_fields": "k"}, namespaces={"Clicks": {"columns": {"n": "string"}}}
    )
    assert 'did you mean "clicks"' in project.load("a.jsonl", lines({"k": "Clicks", "n": 1}))


@pytest.mark.parametrize(
    ("document", "path"),
    [
        ('{"Records": [{"a": 1}, {"a": 2}]}', "Records"),
        ('{"type": "FeatureCollection", "features": [{"a": 1}]}', "features"),
        ('{"ok": true, "data": {"items": [{"a": 1}]}}', "data.items"),
        ('{"order_id": 7, "items": [{"a": 1}]}', None),
    ],
)
def test_document_that_only_wraps_its_records_gets_a_hint(project, document, path):
    said = project.load("a.json", document)
    assert f"`record_field_path: {path}`" in said if path else said == ""
