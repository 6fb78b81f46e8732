"""`transform` and `table` for single namespaces."""

import json

import duckdb
import pytest
import skippr
from conftest import lines

BY_FILE = {"namespace_by": "file"}
USER = {"id": 1, "email": "ada@example.com", "password": "hunter2", "note": "n"}
ORDER = {"id": 7, "email": "shop@example.com", "note": "n"}


def own(**transform):
    return {"users": {"transform": transform}}


def rows(project, namespace):
    return project.rows("--namespace", namespace)


def test_entry_adds_to_the_transform_of_the_pipeline(project):
    project.env["KEY"] = "s3cret"
    namespaces = own(
        drop_fields=["password"],
        hash_fields=["email"],
        hash_key="${KEY}",
        inject_fields={"region": "us"},
        record_field_path="data",
        batch_partition_fields=["region"],
    )
    usual = {"drop_fields": ["note"], "inject_fields": {"region": "eu"}}
    usual["rename_fields"] = {"id": "key"}
    project.configure(BY_FILE, {}, transform=usual, namespaces=namespaces)
    project.write("users.jsonl", lines({"data": [USER]}))
    # Its header need not have the fields that another namespace hides.
    assert project.load("orders.csv", "id,email,note\n7,shop@example.com,n\n") == ""
    assert rows(project, "orders") == [{"key": 7, "email": "shop@example.com", "region": "eu"}]
    (file,) = project.root.glob("out/users/region=us/*.parquet")
    landed = duckdb.sql(f"SELECT * REPLACE (length(email) AS email) FROM '{file}'").fetchall()
    assert landed == [(1, 64, "us")]

    project.env["KEY"] = "other"
    assert "hash_key" in project.sync(code=1)
    project.env["KEY"] = "s3cret"
    namespaces["users"]["transform"]["batch_partition_fields"] = ["key"]
    project.configure(BY_FILE, {}, transform=usual, namespaces=namespaces)
    assert "earlier rows went to users by region" in project.sync(code=1)


@pytest.mark.parametrize(
    ("namespaces", "said"),
    [
        ({"people": own(drop_fields=["password"])["users"]}, "under namespaces.people"),
        (
            {"user": own(drop_fields=["password"], optional_fields=["password"])["users"]},
            'those of "users" could land as they are',
        ),
        # The field is in another namespace, which shows nothing about this one.
        ({"orders": own(drop_fields=["password"])["users"]}, "under namespaces.orders"),
    ],
)
def test_entry_that_hides_nothing_stops_the_run(project, namespaces, said):
    project.configure(BY_FILE, namespaces=namespaces)
    project.write("orders.jsonl", lines(ORDER))
    project.write("users.jsonl", lines(USER))
    assert said in project.sync(code=1)
    assert json.loads(project.run("metadata", "show").stdout)["namespaces"] == []


@pytest.mark.parametrize(
    ("usual", "entry", "said"),
    [
        ({}, {"namespace_fields": ["a"]}, "cannot be set for one"),
        ({"namespace_fields": ["a"]}, {"drop_fields": ["b"]}, "can only set partitions"),
        (
            {"flatten_events": True, "drop_fields": ["user_password"]},
            {"flatten_events": False},
            'from finding "user_password"',
        ),
        (
            {"rename_fields": {"mail": "email"}, "hash_fields": ["email"], "hash_key": "${A}"},
            {"rename_fields": {"mail": "contact"}},
            'from finding "email"',
        ),
        ({"hash_key": "${A}"}, {"hash_key": "${B}"}, "differs from another"),
    ],
)
def test_entry_that_cannot_work_is_refused(project, usual, entry, said):
    project.env |= {"A": "a", "B": "b"}
    project.configure(transform=usual, namespaces=own(**entry))
    assert said in project.sync(code=1)


def test_header_dead_letters_and_reload_go_by_the_namespace(project):
    settings = {"columns": {"id": "long"}}
    project.configure(BY_FILE, {}, **settings)
    project.write("orders.jsonl", lines(ORDER))
    project.load("users.jsonl", lines(USER))

    namespaces = own(drop_fields=["email"])
    project.configure(BY_FILE, {}, namespaces=namespaces, **settings)
    project.append("users.jsonl", lines(USER | {"id": "x"}))
    said = project.sync()
    assert 'users: "email" is new in drop_fields, and 1 row' in said
    assert "orders:" not in said
    assert "example.com" not in str(project.dead_letters())

    project.configure(BY_FILE, {}, namespaces=namespaces, columns={"id": "string"})
    project.sync()
    project.run("deadletters", "retry")
    assert rows(project, "users")[-1] == {"id": "x", "password": "hunter2", "note": "n"}
    project.run("reload", "--namespace", "users", "--yes")
    assert "example.com" not in str(rows(project, "users"))
    assert rows(project, "orders")[0]["email"] == "shop@example.com"

    project.write("users.csv", "2,bo@example.com\n")
    assert '"email" of drop_fields' in project.sync(code=1)


def test_python_cannot_replace_the_entries_and_lose_their_private_fields(project):
    project.configure(namespaces=own(drop_fields=["password"]))
    config = skippr.Config.load(project.root / "skippr.yml")
    entries = {"users": skippr.Namespace(table="people")}
    source = config.get_data_source("s")
    with pytest.raises(skippr.ConfigError, match="leaves out drop_fields"):
        config.pipeline("p", skippr.Pipeline(data_source=source, namespaces=entries))


def test_table_is_loaded_read_back_and_moved(project, database):
    def configure(users, orders=None):
        namespaces = {"users": {"table": users}, "orders": {"table": orders}}
        database.configure(BY_FILE, namespaces=namespaces)

    configure("people")
    project.load("users.jsonl", lines({"id": 1}))
    assert database.sql("SELECT id FROM people") == [(1,)]
    assert rows(project, "users") == [{"id": 1}]

    project.write("people.jsonl", lines({"id": 9}))
    project.append("users.jsonl", lines({"id": 2}))
    assert '"users" and "people" would share the table people' in project.sync(code=1)
    assert database.sql("SELECT id FROM people ORDER BY 1") == [(1,), (2,)]
    configure("same", "Same")
    assert "would share the table" in project.sync(code=1)

    configure("members")
    assert "earlier rows went to people, and the config now names members" in project.sync(code=1)
    assert len(rows(project, "users")) == 2
    project.append("users.jsonl", lines({"id": 3}))
    namespaces = {"users": {"table": "members"}, "people": {"table": "others"}}
    database.configure(BY_FILE, namespaces=namespaces)
    project.sync("--accept-new-sink")
    assert database.sql("SELECT id FROM members") == [(3,)]
    project.run("reload", "--namespace", "users", "--yes")
    assert database.sql("SELECT id FROM members ORDER BY 1") == [(1,), (2,), (3,)]
    assert database.sql("SELECT id FROM others") == [(9,)]

    database.sql("DROP TABLE members")
    assert "the table of users was dropped" in project.run("status").stdout


def test_table_of_the_pipeline_names_the_folder(project):
    project.configure(sink={}, table="rides")
    project.load("a.jsonl", lines({"id": 1}))
    assert [path.name for path in (project.root / "out").iterdir()] == ["rides"]
    assert project.ids() == [1]
    project.configure(sink={}, table="public.rides")
    assert "without dots or slashes" in project.sync(code=1)
