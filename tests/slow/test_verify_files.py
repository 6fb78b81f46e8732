"""`verify` of files in many shapes, and of more keys than stay in memory."""

import gzip
import json

import pytest
from conftest import ids, lines, parquet, zipped
from test_verify import counts, named, places, verify


def test_every_format_is_read_again_as_it_landed(project, database):
    project.write("a.jsonl.gz", gzip.compress(ids(1, 2).encode()))
    project.write("b.zip", zipped({"in.csv": "id;price\n3;1,50\n4;2,25\n"}))
    project.write("c.xml", "<rows>\n<row><id>5</id></row>\n<row><id>6</id></row>\n</rows>")
    project.write("d.parquet", parquet({"id": [7, 8]}))
    project.load("e.json", json.dumps([{"id": 9, "tags": [{"a": 1}]}, {"id": 10}], indent=1))
    project.load("f.jsonl", lines({"id": 11.5}, {"id": "twelve"}))
    assert counts(verify(project)) == {}
    database.sql("DELETE FROM p WHERE id IN (2, 4, 6, 8, 10)")
    assert places(verify(project, code=1)) == [
        ("a.jsonl.gz", 2),
        ("in.csv", 3),
        ("c.xml", 3),
        ("d.parquet", 2),
        ("e.json", 10),
    ]


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_rewritten_file_is_no_failure_before_or_after_its_sync(project, database, mode):
    database.configure(write_mode=mode)
    project.write("a.jsonl", ids(1, 2))
    project.load("b.jsonl", ids(3, 4))
    project.write("b.jsonl", ids(4, 5, 6))
    assert verify(project)["unread_inputs"]
    project.sync()
    assert counts(verify(project)) == {}
    database.sql("INSERT INTO p (id) VALUES (7)")
    assert named(verify(project, code=1)) == [("extra", 7)]


def test_rotated_log_and_records_that_name_their_namespace(project):
    project.configure(sink={}, transform={"namespace_fields": ["kind"]})
    project.load("app.log", lines({"kind": "a", "id": 1}, {"kind": "b", "id": 2}))
    (project.root / "in/app.log").rename(project.root / "in/app.log.1")
    project.write("app.log", lines({"kind": "a", "id": 3}, {"kind": "c", "id": 4}))
    assert "c: not loaded yet" in project.run("verify").stdout
    project.sync()
    assert project.run("verify").stdout == "a: equal, 2 rows\nb: equal, 1 row\nc: equal, 1 row\n"
    assert verify(project, "--namespace", "b")["sink_rows"] == 1


def test_dead_letters_may_be_fit_by_now_corrected_or_dropped(project, database):
    database.configure(columns={"n": "long"}, on_schema_change="dead_letter")
    project.load("a.jsonl", lines({"id": 1, "n": 1}))
    project.load("b.jsonl", lines({"id": 2, "new": 1}, {"id": 3, "n": "x"}) + "{{\n")
    database.configure(columns={"n": "long"})
    assert counts(verify(project)) == {"dead_letters": 3}
    project.run("deadletters", "drop", "--code", "invalid_json", "--yes")
    export = project.run("deadletters", "export").stdout
    (project.root / "letters.jsonl").write_text(export.replace('\\"x\\"', "3").replace('"x"', "3"))
    project.run("deadletters", "retry", "--from", "letters.jsonl")
    assert database.sql("SELECT id FROM p ORDER BY 1") == [(1,), (2,), (3,)]
    assert counts(verify(project)) == {"dead_letters": 2, "unverifiable": 1}


def test_all_keys_of_a_large_table_may_differ(project, database):
    database.configure(write_mode="merge", primary_key="id")
    project.load("a.parquet", parquet({"id": range(120_000), "v": range(120_000)}))
    database.sql("UPDATE p SET v = v + 1")
    report = verify(project, code=1)
    assert counts(report) == {"different": 120_000}
    assert named(report) == [("different", key, "v") for key in range(20)]
    assert verify(project, "--repair")["rows_written"] == 120_000
    assert database.sql("SELECT count(*) FROM p WHERE v = id") == [(120_000,)]
