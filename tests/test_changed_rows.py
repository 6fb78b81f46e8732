"""Tables whose loads change rows: older copies of them, further unique keys, and namesakes."""

import shutil

import pytest
from conftest import ROOT, Project, lines
from test_rename import follow_the_fix, rename_by_hand
from test_table_keys import keyed  # noqa: F401

MERGE = {"write_mode": "merge", "primary_key": "id"}


def rows(*pairs):
    return lines(*({"id": id, "v": v} for id, v in pairs))


def stored(warehouse, table="p"):
    return warehouse.sql(f"SELECT id, v FROM {table} ORDER BY id")


@pytest.mark.parametrize("mode", [MERGE, {"write_mode": "replace_file"}])
@pytest.mark.parametrize("later", [[(1, "a"), (2, "new")], [(1, "a"), (2, "b"), (3, "c")]])
def test_table_restored_from_an_older_copy_stops(project, keyed, mode, later):  # noqa: F811
    keyed.configure(**mode)
    project.load("a.jsonl", rows((1, "a"), (2, "b")))
    keyed.sql("CREATE TABLE older AS SELECT * FROM p")
    project.load("a.jsonl", rows(*later))
    project.load("a.jsonl", rows(*reversed(later)))
    keyed.sql("CREATE TABLE latest AS SELECT * FROM p")
    keyed.sql("DROP TABLE p; ALTER TABLE older RENAME TO p")
    assert "made anew" in project.sync(code=1)
    keyed.sql("DROP TABLE p; ALTER TABLE latest RENAME TO p")
    assert (project.sync(), stored(keyed)) == ("", later)


def test_merge_may_pass_a_unique_value_from_one_row_to_another(project, keyed):  # noqa: F811
    keyed.sql("CREATE TABLE p (id bigint PRIMARY KEY, v text UNIQUE)")
    keyed.configure(**MERGE)
    project.load("a.jsonl", rows((1, "a"), (2, "b")))
    project.load("b.jsonl", rows((2, "c"), (1, "b")))
    project.load("c.jsonl", rows((1, "aside"), (2, "b"), (1, "c"), (3, "b"), (4, "d")))
    assert (stored(keyed), len(project.dead_letters())) == ([(1, "c"), (2, "b"), (4, "d")], 1)


def test_locked_table_is_named(project, database):
    project.load("a.jsonl", rows((1, "a")))
    project.write("b.jsonl", rows((2, "b")))
    with database.server.connect(database.name) as other, other.transaction():
        other.execute("LOCK p")
        said = project.sync(code=1, env={"SKIPPR_DATABASE_TIMEOUT_SECONDS": "1"})
    assert "cannot load into public.p: gave up waiting" in said


@pytest.mark.parametrize("mode", [MERGE, {"write_mode": "replace"}])
def test_namesake_that_reads_another_table_spares_the_rows(
    project, database, tmp_path_factory, mode
):
    other = Project(tmp_path_factory.mktemp("other"))
    other.env = project.env
    for own, schema in [(project, "eu"), (other, "us")]:
        database.sql(f"CREATE SCHEMA {schema}")
        database.sql(f"CREATE TABLE {schema}.t AS SELECT 1 AS id, '{schema}' AS v")
        read = database.address | {"tables": f"{schema}.t"}
        own.configure(read, database.address, "Postgres", "Postgres", **mode)
    project.sync()
    assert "of another project" in other.sync(code=1)
    shutil.rmtree(project.root / ".skippr")
    assert (project.sync(), stored(database, "t")) == ("", [(1, "eu")])


def test_renamed_pipeline_is_recognised_under_another_name_of_its_server(project, database):
    database.sql("CREATE TABLE t AS SELECT 1 AS id")
    project.configure(database.address | {"tables": "t"}, {}, "Postgres")
    project.sync()
    project.configure(database.address | {"tables": "t", "host": "localhost"}, {}, "Postgres")
    rename_by_hand(project)
    follow_the_fix(project, project.sync(code=1))
    project.sync()
    assert len(list((project.root / "out").rglob("*.parquet"))) == 1


def test_renamed_pipeline_of_a_database_is_recognised_by_an_older_state(project, database):
    shutil.copytree(
        ROOT / "tests/fixtures/state-2-delivered-table", project.root, dirs_exist_ok=True
    )
    database.sql("CREATE TABLE t AS SELECT 1 AS id")
    project.configure(database.address | {"tables": "t", "cursor": "id"}, {}, "Postgres")
    rename_by_hand(project)
    follow_the_fix(project, project.sync(code=1))
    project.sync()
    assert len(list((project.root / "out").rglob("*.parquet"))) == 1
