"""`reload` replaces the rows of what it reads again, and never loses one that it cannot."""

import json
import os
import shutil
from decimal import Decimal

import pytest
import skippr
from conftest import ROOT, ids, lines, zipped

PARTITIONED = {"sink": {}, "transform": {"batch_partition_fields": ["shop"]}}


def reload(project, *scope, code=0):
    return project.run("reload", "-p", "p", *(scope or ("--namespace", "p")), "--yes", code=code)


def fees(*pairs):
    return "id,shop,fee\n" + "".join(f"{number},{number % 2},{fee}\n" for number, fee in pairs)


def landed(project):
    return sorted((row["id"], row.get("fee")) for row in project.rows())


@pytest.mark.parametrize("settings", [{}, {"sink": {}}, {"sink": {"format": "csv"}}, PARTITIONED])
def test_corrected_file_replaces_its_rows_without_lineage(project, settings):
    project.configure(**settings)
    project.load("a.csv", fees((1, 100), (2, 200)))
    project.load("b.csv", fees((3, 300), (4, 400), (5, 500)))
    project.write("b.csv", fees((3, 300), (4, 12.5)))
    assert "skipprd reload -p p --input in/b.csv" in project.sync(code=1)
    summary = json.loads(reload(project, "--input", "in/b.csv", "--output", "json").stdout)
    assert (summary["rows_removed"], summary["rows_loaded"]) == (3, 2)
    assert project.sync() == ""
    assert landed(project) == [(1, 100), (2, 200), (3, 300), (4, Decimal("12.5"))]


def test_one_of_the_files_of_a_load_is_replaced(project):
    project.configure(sink={})
    for name, numbers in [("a", (1, 2)), ("b", (3, 4)), ("c", (5, 6))]:
        project.write(f"{name}.jsonl", ids(*numbers))
    project.sync()
    for name, numbers in [("b", (3, 7)), ("c", (5, 8)), ("b", (3, 9))]:
        project.write(f"{name}.jsonl", ids(*numbers))
        reload(project, "--input", f"{name}.*")
    assert project.duckdb("SELECT id FROM {sink} ORDER BY id") == [(n,) for n in (1, 2, 3, 5, 8, 9)]


def test_rows_that_cannot_be_told_apart_name_what_else_to_reload(project):
    project.configure(**PARTITIONED)
    project.write("a.csv", fees((1, 100), (2, 200)))
    project.load("b.csv", fees((3, 300), (4, 400)))
    assert "in/b.csv" in reload(project, "--input", "a.csv", code=1).stderr
    reload(project, "--input", "{a,b}.csv")
    assert landed(project) == [(1, 100), (2, 200), (3, 300), (4, 400)]


@pytest.mark.parametrize("settings", [{"sink": {}}, PARTITIONED])
def test_rows_follow_a_renamed_file(project, settings):
    project.configure(lineage=True, **settings)
    project.write("a.csv", fees((1, 100), (2, 200)))
    project.load("b.csv", fees((3, 300)))
    os.rename(project.root / "in/a.csv", project.root / "in/c.csv")
    project.load("a.csv", fees((4, 400)))
    for name in ("a.csv", "c.csv"):
        done = project.start("reload", "-p", "p", "--input", name, "--yes").wait()
        assert done == 0 or (settings, name) == (PARTITIONED, "c.csv")
        assert landed(project) == [(1, 100), (2, 200), (3, 300), (4, 400)]


def test_sql_table_needs_lineage_to_reload_one_file(tables, project):
    project.load("a.csv", fees((1, 100), (2, 200)))
    project.load("b.csv", fees((3, 300), (4, 400)))
    project.write("b.csv", fees((3, 300), (4, 12.5)))
    assert "--input '*'" in reload(project, "--input", "b.csv", code=1).stderr
    tables.configure(lineage=True)
    reload(project, "--input", "*.csv")
    project.write("a.csv", fees((1, 100)))
    reload(project, "--input", "a.csv")
    assert [(row["id"], row["fee"]) for row in tables.rows()] == [(1, 100), (3, 300), (4, 12.5)]


def test_namespace_is_typed_anew_under_todays_config(tables, project):
    project.load("a.csv", "id,day,code\n1,01/02/2026,7\n2,03/04/2026,x\n")
    assert project.types() == {"id": "long", "day": "string", "code": "string"}
    tables.configure({"date_format": "%d/%m/%Y"}, columns={"code": "long"})
    reload(project)
    assert project.types() == {"id": "long", "day": "date", "code": "long"}
    assert [(str(row["day"]), row["code"]) for row in tables.rows()] == [("2026-02-01", 7)]
    assert len(project.dead_letters()) == 1
    tables.configure({"date_format": "%d/%m/%Y"})
    reload(project)
    assert ([row["code"] for row in tables.rows()], project.dead_letters()) == (["7", "x"], [])


def test_reload_asks_first(project):
    project.load("a.jsonl", ids(1, 2))
    project.write("a.jsonl", ids(1))
    said = project.run("reload", "-p", "p", "--input", "a.jsonl", code=1).stderr
    assert "2 rows" in said
    assert "--yes" in said
    assert project.ids() == [1, 2]


@pytest.mark.parametrize("scope", [("--namespace", "p"), ("--input", "today.jsonl")])
@pytest.mark.parametrize("is_synced", [False, True])
def test_file_that_is_overwritten_daily_keeps_its_earlier_rows(project, scope, is_synced):
    project.configure(sink={})
    project.load("today.jsonl", ids(1, 2))
    project.write("today.jsonl", ids(3, 4))
    if is_synced:
        project.sync()
    assert "--drop-missing" in reload(project, *scope, code=1).stderr
    assert project.ids() == [1, 2, 3, 4][: 4 if is_synced else 2]
    reload(project, *scope, "--drop-missing")
    project.sync()
    assert project.ids() == [3, 4]


@pytest.mark.parametrize("later", [(3, 4, 5), (0, 1, 2)])
def test_export_of_the_last_days_is_no_correction(project, later):
    project.load("week.jsonl", ids(1, 2, 3))
    project.write("week.jsonl", ids(*later))
    assert "--drop-missing" in reload(project, "--input", "week.jsonl", code=1).stderr
    assert project.ids() == [1, 2, 3]


def test_rows_that_new_partitions_have_mixed_are_not_doubled(project):
    project.configure(**PARTITIONED)
    project.write("a.csv", fees((1, 100), (2, 200)))
    project.load("b.csv", fees((3, 300), (4, 400)))
    project.load("c.csv", "id,shop,fee\n5,0.5,500\n")
    project.append("a.csv", "6,0,600\n")
    project.sync()
    assert "--input '*'" in reload(project, "--input", "a.csv", code=1).stderr
    reload(project, "--input", "*")
    assert landed(project) == [(number, number * 100) for number in range(1, 7)]


def test_edited_file_is_a_correction_only_if_it_is_named(project):
    project.load("week.jsonl", ids(1, 2, 3))
    project.write("week.jsonl", ids(4, 2, 3))
    assert "--input in/week.jsonl" in reload(project, code=1).stderr
    assert project.ids() == [1, 2, 3]


def test_rows_of_a_file_that_is_gone_stay_until_they_are_dropped(project):
    project.configure(sink={})
    project.write("a.jsonl", ids(1, 2))
    project.load("b.jsonl", ids(3))
    (project.root / "in/a.jsonl").unlink()
    assert "no longer has in/a.jsonl" in reload(project).stderr
    assert "--drop-missing" in reload(project, "--input", "a.jsonl", code=1).stderr
    assert sorted(project.ids()) == [1, 2, 3]
    reload(project, "--input", "a.jsonl", "--drop-missing")
    assert project.ids() == [3]
    project.load("a.jsonl", ids(1, 2))
    assert project.ids() == [3, 1, 2]


def test_rotated_log_is_reloaded_only_while_all_of_it_is_there(project):
    project.configure({"path": "in/app.log"}, sink={})
    folder = project.root / "in"
    project.load("app.log", ids(1, 2))
    shutil.copy(folder / "app.log", folder / "app.log.1")
    project.write("app.log", ids(3))
    reload(project, code=1)
    project.sync()
    reload(project)
    assert sorted(project.ids()) == [1, 2, 3]
    os.rename(folder / "app.log", folder / "app.log.1")
    project.load("app.log", ids(4))
    reload(project, code=1)
    reload(project, "--input", "app.log")
    assert sorted(project.ids()) == [1, 2, 3, 4]


def test_member_of_an_archive_is_reloaded_alone(project):
    project.load("x.zip", zipped({"a.jsonl": ids(1, 2), "b.jsonl": ids(3)}))
    project.write("x.zip", zipped({"a.jsonl": ids(1, 5), "b.jsonl": ids(3, 4)}))
    reload(project, "--input", "a.jsonl")
    project.sync()
    assert sorted(project.ids()) == [1, 3, 4, 5]


def test_one_namespace_is_reloaded_and_the_others_are_not_touched(project):
    project.configure({"namespace_by": "file"}, sink={})
    project.write("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    before = set(project.root.glob("out/*/*"))
    reload(project, "--namespace", "a")
    assert {path.parent.name for path in before ^ set(project.root.glob("out/*/*"))} == {"a"}
    assert 'did you mean "a"' in reload(project, "--namespace", "aa", code=1).stderr
    assert "in/a.jsonl" in reload(project, "--input", "c.*", code=1).stderr


def test_file_that_feeds_several_tables_is_replaced_in_each(project):
    project.configure(sink={}, transform={"namespace_fields": ["kind"]})
    project.load("0.jsonl", lines({"kind": "x", "id": 0}))
    project.load("a.jsonl", lines({"kind": "x", "id": 1}, {"kind": "y", "id": 2}))
    project.write("a.jsonl", lines({"kind": "x", "id": 1}, {"kind": "z", "id": 2}))
    reload(project, "--input", "a.jsonl")
    found = [[row["id"] for row in project.rows("--namespace", name)] for name in "xyz"]
    assert found == [[0, 1], [], [2]]


def test_rows_that_others_have_added_to_the_table_are_not_deleted(database, project):
    project.load("a.jsonl", ids(1, 2))
    project.load("b.jsonl", "not a record\n" + ids(1))
    database.sql("INSERT INTO p VALUES (9)")
    reload(project, code=1)
    assert database.sql("SELECT id FROM p ORDER BY id") == [(1,), (1,), (2,), (9,)]


def test_table_that_a_foreign_key_refers_to_is_refused_before_any_commit(database, project):
    project.load("a.jsonl", ids(1, 2))
    database.sql("ALTER TABLE p ADD UNIQUE (id); CREATE TABLE child (id bigint REFERENCES p (id))")
    assert "foreign key" in reload(project, code=1).stderr
    project.load("b.jsonl", ids(3))
    assert project.ids() == [1, 2, 3]


def test_dropped_table_is_filled_again(database, project):
    project.load("a.jsonl", ids(1, 2))
    database.sql("DROP TABLE p")
    project.write("b.jsonl", ids(3))
    assert "skipprd reload" in project.sync(code=1)
    reload(project)
    project.sync()
    assert database.sql("SELECT id FROM p ORDER BY id") == [(1,), (2,), (3,)]


def test_merge_is_reconciled_by_key_in_the_order_of_arrival(database, project):
    database.configure(write_mode="merge", primary_key="id")
    project.load("b.csv", fees((1, 100), (2, 200)))
    project.load("a.csv", fees((1, 111)))
    project.write("b.csv", fees((1, 100), (3, 300)))
    assert "in/a.csv" in reload(project, "--input", "b.csv", code=1).stderr
    reload(project)
    assert landed(project) == [(1, 111), (2, 200), (3, 300)]


@pytest.mark.parametrize("change", ["overwritten", "interleaved"])
def test_merge_with_no_order_is_not_given_older_records_last(duck_file, project, change):
    duck_file.configure(write_mode="merge", primary_key="id")
    project.load("a.csv", fees((1, 100)))
    project.load("b.csv", fees((1, 111)))
    if change == "overwritten":
        project.write("b.csv", fees((2, 200)))
    else:
        project.append("a.csv", "2,0,200\n")
    project.sync()
    assert "set order_by" in reload(project, code=1).stderr
    assert landed(project) == [(1, 111), (2, 200)]


def test_merge_keeps_the_dead_letters_of_a_files_earlier_contents(duck_file, project):
    duck_file.configure(write_mode="merge", primary_key="id")
    project.load("today.jsonl", ids(1, None))
    project.load("today.jsonl", ids(2))
    reload(project)
    assert (sorted(project.ids()), len(project.dead_letters())) == ([1, 2], 1)


def test_column_that_comes_back_gets_its_new_type(duck_file, project):
    project.load("a.csv", "id,v\n1,1.5\n")
    duck_file.configure(transform={"drop_fields": ["v"]})
    reload(project)
    project.load("b.csv", "id,v\n2,abc\n")
    duck_file.configure()
    reload(project)
    assert duck_file.sql("SELECT v FROM p ORDER BY id") == [("1.5",), ("abc",)]


def test_rows_that_stay_must_take_a_new_pin(project):
    project.load("a.jsonl", lines({"v": "hello"}))
    project.load("b.jsonl", lines({"v": "x"}))
    project.configure(columns={"v": "json"})
    assert "--namespace p" in reload(project, "--input", "b.jsonl", code=1).stderr
    assert project.rows() == [{"v": "hello"}, {"v": "x"}]


def test_merge_whose_key_is_hashed_now_is_not_doubled(database, project):
    merge = {"write_mode": "merge", "primary_key": "email"}
    database.configure(**merge)
    project.load("a.jsonl", lines({"email": "a@example.org"}))
    project.env["KEY"] = "k" * 32
    database.configure(transform={"hash_fields": ["email"], "hash_key": "${KEY}"}, **merge)
    assert "--drop-missing" in reload(project, code=1).stderr
    reload(project, "--namespace", "p", "--drop-missing")
    reload(project)
    database.configure(**merge)
    reload(project, code=1)
    assert database.sql("SELECT length(email) FROM p") == [(64,)]


def test_newly_dropped_field_is_counted_and_reloaded_away(project):
    project.configure(sink={})
    people = [{"id": 1, "ssn": "secret", "l": [{"pin": 1}]}, {"id": 2, "ssn": "secret"}, {"id": 3}]
    project.load("a.jsonl", lines(*people))
    project.configure(sink={}, transform={"drop_fields": ["ssn", "l.pin"]})
    said = project.sync()
    assert '"ssn" is new in drop_fields, and 2 rows that have landed still hold it' in said
    assert '"l.pin" is new in drop_fields, and 1 row that' in said
    assert "skipprd reload -p p --namespace p" in said
    project.write("b.jsonl", ids(4))
    project.sync()
    assert "2 rows that have landed still hold" in reload(project, "--input", "b.jsonl").stderr
    assert reload(project).stderr == project.sync() == ""
    assert [name for name, *_ in project.duckdb("DESCRIBE FROM {sink}")] == ["id", "l"]


def test_renamed_column_is_reported_and_mended(project):
    project.configure(sink={})
    project.load("a.csv", "id,fee,note\n1,100,x\n")
    project.write("b.csv", "id,fee,note\n2,200,y\n")
    said = project.load("c.csv", "id,Fee (EUR),city\n3,300,\n")
    assert '"fee" had values, and gets none from in/c.csv' in said
    assert "rename_fields: {fee_eur: fee}" in said
    assert 'in/c.csv has no value for "note"' in said
    assert project.load("d.csv", "id,Fee (EUR)\n4,400\n") == ""
    project.configure(sink={}, transform={"rename_fields": {"fee_eur": "fee"}})
    reload(project)
    assert project.duckdb("SELECT sum(fee), count(fee) FROM {sink}") == [(1000, 4)]


@pytest.mark.parametrize("is_synced", [False, True])
def test_rows_of_an_older_state_are_reloaded_only_if_the_source_has_them_all(project, is_synced):
    shutil.copytree(ROOT / "tests/fixtures/state-2-export", project.root, dirs_exist_ok=True)
    if is_synced:
        project.sync()
    reload(project)
    assert project.ids() == list(range(12))
    shutil.rmtree(project.root / ".skippr")
    shutil.copytree(ROOT / "tests/fixtures/state-2-export", project.root, dirs_exist_ok=True)
    project.load("other.jsonl", ids(12))
    (project.root / "in/export.csv").unlink()
    assert "--drop-missing" in reload(project, code=1).stderr
    assert sorted(project.ids()) == list(range(13))


def test_python_reloads(project):
    project.load("a.jsonl", ids(1, 2))
    project.write("a.jsonl", ids(1, 3))
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("p"))
    assert session.reload(input="a.jsonl")["rows_removed"] == 2
    assert session.df()["id"].to_pylist() == [1, 3]
    with pytest.raises(skippr.ConfigError, match="namespace or an input"):
        session.reload()


def test_stream_cannot_be_reloaded(project):
    project.configure({}, connector="Stdin")
    project.sync(input=ids(1))
    assert "cannot be read again" in reload(project, code=1).stderr
