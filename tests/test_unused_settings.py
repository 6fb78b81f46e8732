"""Settings that apply to nothing are reported, and those that apply to a later table are not."""

import skippr
from conftest import TINY_STEPS, ids, lines

TABLES = [f"table_{number}" for number in range(10)]
ENTRIES = {name: {"columns": {"id": "long"}} for name in TABLES}
LATE_FIELD = {"columns": {"amount": "double"}, "transform": {"rename_fields": {"n": "amount"}}}


def read_tables(project, database, **pipeline):
    for name in TABLES[:-2]:
        database.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    database.sql(f"CREATE TABLE {TABLES[-2]} (id integer)")
    database.sql(f"CREATE TABLE {TABLES[-1]} AS SELECT 1 AS id, 2 AS n")
    project.configure(database.address | {"tables": TABLES}, connector="Postgres", **pipeline)


def test_correct_first_sync_of_ten_tables_prints_no_warning(project, database):
    read_tables(project, database, namespaces=ENTRIES, **LATE_FIELD)
    assert project.sync() == ""


def test_misspelt_entry_among_ten_tables_is_reported_once(project, database):
    read_tables(project, database, namespaces=ENTRIES | {"tabel_3": {"columns": {"id": "long"}}})
    (warning,) = project.sync().splitlines()
    assert '"tabel_3"' in warning and 'did you mean "table_3"' in warning


def test_files_that_span_commits_are_judged_at_their_end(project):
    entries = ENTRIES | {"absent": {"columns": {"id": "long"}}}
    steps = {"limits": {"first_load_bytes": 10}, **TINY_STEPS}
    project.configure({"namespace_by": "file"}, namespaces=entries, **steps, **LATE_FIELD)
    for name in TABLES:
        project.write(f"{name}.jsonl", ids(*range(20)))
    (warning,) = project.load("z.jsonl", lines({"n": 1})).splitlines()
    assert '"absent"' in warning


def test_writes_are_warned_only_of_an_entry_that_looks_misspelt(project, caplog):
    project.configure(namespaces=ENTRIES | {"ordres": {"columns": {"id": "long"}}})
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    session.write({"id": 1}, "table_0")
    assert caplog.text == ""
    session.write({"id": 1}, "orders")
    assert caplog.text.count("has settings for") == 1 and '"ordres"' in caplog.text


def test_pin_that_no_namespace_has_is_reported(project):
    project.configure(columns={"amuont": "double"})
    project.write("a.jsonl", lines({"amount": 1}))
    for said in [project.run("discover", "-p", "p").stderr, project.sync()]:
        assert said.count('no field "amuont" to pin; did you mean "amount"') == 1
