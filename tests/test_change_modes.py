"""What each write mode makes of changes, and which settings are refused."""

import json

import pytest
import skippr
from postgres import Database
from test_changes import ChangingTable


def changing_table(project, configure):
    class Unconfigured:
        def configure(self, **_):
            configure()

    return ChangingTable(project, Unconfigured())


def play(table):
    table.insert(1, "Ada", "long")
    table.sync()
    table.update(1, id=2, name="Bo")
    table.delete(2)
    table.truncate()
    table.sync()


AS_ROWS = [
    ("insert", 0, 1, "Ada", None),
    ("old_key", 1, 1, None, None),
    ("update", 2, 2, "Bo", ",body,"),
    ("delete", 3, 2, None, None),
    ("truncate", 4, None, None, None),
]
SELECT = "SELECT _skippr_operation, _skippr_order, id, name, _skippr_unsent FROM {sink} ORDER BY 2"


def test_lake_gets_changes_as_rows_by_default(project):
    play(changing_table(project, lambda: project.configure(sink={}, lineage=True)))
    assert project.duckdb(SELECT) == AS_ROWS
    filled = "SELECT count(_skippr_changed_at), count(_skippr_source) FROM {sink}"
    assert project.duckdb(filled) == [(5, 5)]
    assert [row["_skippr_operation"] for row in project.rows()] == [row[0] for row in AS_ROWS]


def test_sql_table_that_has_changes_as_rows_cannot_be_merged_into(project, database):
    table = changing_table(project, lambda: database.configure(write_mode="append"))
    play(table)
    assert database.sql(SELECT.format(sink="p")) == AS_ROWS
    database.configure(primary_key=["id"])
    assert "its changes have landed as rows so far" in table.sync(code=1)


def test_old_key_is_no_row_and_reset_needs_the_source_that_was_followed(project, database):
    table = ChangingTable(project, database)
    table.insert(1, "a", "b")
    table.update(1, id=2)
    table.check()
    (status,) = json.loads(project.run("status", "--output", "json").stdout)["pipelines"]
    assert status["total_rows"] == 2
    # The config's own source follows no log, so it cannot say what the server still keeps.
    assert "reset -p p --offline" in project.run("reset", "-p", "p", "--yes", code=1).stderr
    assert project.types()
    assert "was not reached" in project.run("reset", "-p", "p", "--yes", "--offline").stdout


def test_changes_cannot_replace_rows(project):
    table = changing_table(project, lambda: project.configure(sink={}, write_mode="replace"))
    assert "changes cannot replace" in table.sync(code=1)


@pytest.mark.parametrize(
    ("connector", "pipeline", "said"),
    [
        ("File", {"deletes": "mark"}, "`deletes: mark` needs a database as the source"),
        ("Postgres", {"deletes": "apply"}, "applies only to a merge or a history"),
        ("Postgres", {"namespaces": {"t": {"deletes": "mark"}}}, "applies only to a merge"),
        ("Postgres", {"write_mode": "history"}, "write_mode: history needs a SQL or Iceberg sink"),
    ],
)
def test_setting_that_cannot_work_is_refused(project, connector, pipeline, said):
    source = {"host": "127.0.0.1", "port": 1, "user": "u", "database": "d", "tables": "t"}
    project.configure(source if connector == "Postgres" else {}, {}, connector, **pipeline)
    assert said in project.sync(code=1)


def test_key_of_the_source_follows_a_rename_and_cannot_be_dropped(project, postgres, database):
    source = Database(postgres, project)
    source.sql("CREATE TABLE p (id int PRIMARY KEY, name text); INSERT INTO p VALUES (1, 'a')")

    def configure(**transform):
        project.configure(
            source.address | {"tables": "p"},
            database.address,
            "Postgres",
            "Postgres",
            write_mode="merge",
            transform=transform,
        )

    configure(drop_fields=["id"])
    assert 'drops "id", which is in the primary key of p' in project.sync(code=1)
    configure(rename_fields={"id": "Person Id"})
    project.sync()
    source.sql("UPDATE p SET name = 'b'")
    project.sync()
    assert database.rows() == [{"person_id": 1, "name": "b"}]


def test_python_shows_the_status_and_resets(project):
    project.load("a.jsonl", '{"id": 1}\n')
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    assert session.status()["total_rows"] == 1
    assert session.reset() == {"ok": True, "pipeline": "p", "notes": []}
    assert session.status(offline=True)["total_rows"] == 0


def compare_keys(project, source, database, **pipeline):
    project.env["KEY"] = "s3cret"
    keys = source.address | {"tables": "p", "cursor": "seq"}
    settings = {"write_mode": "merge", "deletes": "apply", **pipeline}
    project.configure(keys, database.address, "Postgres", "Postgres", **settings)


def test_keys_alone_pass_the_transform_and_change_no_schema(project, postgres, database):
    source = Database(postgres, project)
    source.sql("CREATE TABLE p (id bigint PRIMARY KEY, seq serial, secret text, name text)")
    transform = {"drop_fields": ["secret"], "rename_fields": {"id": "key", "name": "title"}}
    compare_keys(project, source, database, transform=transform, columns={"key": "integer"})
    assert project.sync() == ""
    loads = database.sql("SELECT * FROM _skippr_loads")
    assert project.sync() == ""
    assert database.sql("SELECT * FROM _skippr_loads") == loads

    source.sql("INSERT INTO p (id, name) VALUES (1, 'a'), (3000000000, 'b'), (2, 'c'), (3, 'd')")
    assert "1 record is a dead letter" in project.sync()
    types = project.types()
    source.sql("DELETE FROM p WHERE id = 2")
    done = project.run("sync", "--once", "--output", "json")
    summary = json.loads(done.stdout.splitlines()[-1])
    assert "warning" not in done.stdout + done.stderr
    assert [summary[key] for key in ("total_rows", "delivered_rows", "dead_letters")] == [0, 0, 0]
    assert database.sql("SELECT key, title FROM p ORDER BY 1") == [(1, "a"), (3, "d")]
    assert project.types() == types


def test_key_that_is_hashed_anew_deletes_no_row(project, postgres, database):
    source = Database(postgres, project)
    source.sql("CREATE TABLE p (id text PRIMARY KEY, seq serial)")
    source.sql("INSERT INTO p VALUES ('a'), ('b'), ('c')")
    compare_keys(project, source, database)
    project.sync()
    source.sql("DELETE FROM p WHERE id = 'a'")
    hashing = {"hash_fields": ["id"], "hash_key": "${KEY}"}
    compare_keys(project, source, database, transform=hashing)
    assert "is not hashed as it was" in project.sync(code=1)
    assert len(database.rows()) == 3
    project.run("reload", "--namespace", "p", "--drop-missing", "--yes")
    source.sql("DELETE FROM p WHERE id = 'b'")
    project.sync()
    assert database.sql("SELECT length(id), seq FROM p") == [(64, 3)]
