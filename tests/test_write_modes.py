import shutil

import pytest
from conftest import TINY_STEPS, ids, lines, zipped

STEPS = pytest.mark.parametrize("steps", [{}, {**TINY_STEPS, "buffer_threshold_seconds": 0}])


def versions(*triples):
    return lines(*({"id": id, "at": at, "v": v} for id, at, v in triples))


@STEPS
def test_merge_keeps_the_last_record_of_each_key(project, tables, steps):
    tables.configure(write_mode="merge", primary_key="ID", **steps)
    project.load("a.jsonl", versions((1, 9, "a"), (2, 9, "b"), (1, 1, "c")))
    project.load("b.jsonl", versions((2, 1, None), (3, 1, "d")))
    assert tables.sql("SELECT id, v FROM p ORDER BY id") == [(1, "c"), (2, None), (3, "d")]
    assert sorted(project.ids()) == [1, 2, 3]
    assert "p: 3 rows" in project.run("df").stdout


@STEPS
def test_late_event_never_undoes_a_newer_one(project, tables, steps):
    tables.configure(write_mode="merge", primary_key="id", order_by="at", **steps)
    project.load(
        "a.jsonl",
        versions((1, 5, "new"), (1, 4, "old"), (2, 5, "x"), (3, None, "none"), (4, 1, "one")),
    )
    project.load(
        "b.jsonl", versions((1, 3, "late"), (2, 5, "tie"), (3, 1, "some"), (4, None, "none"))
    )
    assert tables.sql("SELECT v FROM p ORDER BY id") == [("new",), ("tie",), ("some",), ("one",)]


def test_key_that_is_null_or_of_another_type_is_a_dead_letter(project, tables):
    tables.configure(write_mode="merge", primary_key="id,part")
    project.load("a.jsonl", lines({"id": 1, "part": "a"}, {"id": 1, "part": "b"}, {"id": 2}))
    project.load("b.jsonl", lines({"id": "x", "part": "a"}))
    assert tables.sql("SELECT * FROM p ORDER BY part") == [(1, "a"), (1, "b")]
    assert [own["failure_code"] for own in project.dead_letters()] == ["null_key", "type_mismatch"]


def test_misspelt_key_commits_nothing(project, tables):
    tables.configure(write_mode="merge", primary_key="idd")
    project.write("a.jsonl", ids(1))
    assert 'did you mean "id"' in project.sync(code=1)
    tables.configure(write_mode="merge", primary_key="id")
    project.sync()
    assert (tables.rows(), project.dead_letters()) == ([{"id": 1}], [])


def test_merge_may_start_again_from_nothing(project, tables):
    tables.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", ids(1))
    shutil.rmtree(project.root / ".skippr")
    project.sync()
    assert tables.rows() == [{"id": 1}]


@STEPS
def test_replace_mirrors_the_source_and_keeps_views(project, warehouse, steps):
    warehouse.configure(write_mode="replace", **steps)
    project.write("a.zip", zipped({"a.jsonl": ids(*range(20))}))
    gone = project.write("b.jsonl", ids(20))
    project.sync()
    warehouse.sql("CREATE VIEW total AS SELECT count(*) FROM p")
    gone.unlink()
    assert project.load("c.jsonl", ids(21, 22)) == ""
    assert sorted(project.ids()) == [*range(20), 21, 22]
    assert warehouse.sql("SELECT * FROM total") == [(22,)]
    for path in (project.root / "in").iterdir():
        path.unlink()
    project.sync("--allow-shrink")
    assert warehouse.rows() == project.rows() == []


@STEPS
def test_failed_replace_leaves_the_old_rows(project, tables, steps):
    tables.configure(write_mode="replace", **steps)
    project.load("a.jsonl", ids(1))
    project.write("a.jsonl", ids(*range(2, 30)))
    unreadable = project.write("b.pdf", "%PDF-")
    assert "stay as they were" in project.sync(code=1)
    assert tables.rows() == project.rows() == [{"id": 1}]
    tables.configure(**steps)
    assert "did not finish" in project.sync(code=1)
    tables.configure(write_mode="replace", **steps)
    unreadable.unlink()
    project.sync()
    assert sorted(project.ids()) == list(range(2, 30))


def test_readers_keep_their_grant_and_never_see_half_of_a_replace(project, database):
    database.configure(
        write_mode="replace", buffer_threshold_bytes=50_000, buffer_threshold_seconds=0
    )
    project.load("a.jsonl", ids(*range(20_000)))
    database.sql("GRANT SELECT ON p TO pg_monitor")
    project.write("a.jsonl", ids(*range(30_000)))
    sync, seen = project.start("sync", "--once"), set()
    with database.server.connect(database.name) as reader:
        reader.execute("SET ROLE pg_monitor")
        while sync.poll() is None:
            seen.add(reader.execute("SELECT count(*) FROM p").fetchone()[0])
    assert seen - {30_000} == {20_000} and database.sql("SELECT count(*) FROM p") == [(30_000,)]


@STEPS
def test_corrected_file_replaces_its_own_rows_only(project, tables, steps):
    tables.configure(write_mode="replace_file", **steps)
    project.write("it's jan.csv", "id,n\n1,1\n2,1\n")
    project.load("feb.csv", "id,n\n3,1\n")
    project.append("feb.csv", "4,1\n")
    assert project.load("it's jan.csv", "id,n\n1,2\n") == ""
    assert tables.sql("SELECT id, n FROM p ORDER BY id") == [(1, 2), (3, 1), (4, 1)]
    project.load("feb.csv", "id,n\n")
    assert tables.sql("SELECT id FROM p") == [(1,)]


def test_file_that_is_corrected_twice_while_the_sink_is_down_lands_once(project, database):
    database.configure(write_mode="replace_file")
    project.load("a.jsonl", ids(1))
    database.server.stop()
    try:
        for id in [2, 3]:
            project.write("a.jsonl", ids(id))
            project.sync(code=1)
    finally:
        database.server.start()
    project.sync()
    assert database.sql("SELECT id FROM p") == [(3,)]


def test_each_namespace_has_its_own_mode(project, tables):
    modes = {
        "users": {"write_mode": "merge", "primary_key": "id"},
        "rates": {"write_mode": "replace"},
    }
    tables.configure({"namespace_by": "folder"}, namespaces=modes)
    for run in "ab":
        for folder in ["users", "events"]:
            project.write(f"{folder}/{run}.jsonl", ids(1))
        project.load("rates/now.jsonl", lines({"id": run}))
    found = [tables.sql(f"SELECT id FROM {table}") for table in ["users", "events", "rates"]]
    assert found == [[(1,)], [(1,), (1,)], [("b",)]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"write_mode": "merge"}, "has no primary_key"),
        ({"primary_key": "id"}, "only to a merge"),
        ({"write_mode": "merge", "primary_key": "id"}, "needs a SQL or Iceberg sink"),
    ],
)
def test_mode_that_cannot_work_is_refused_with_its_line(project, options, message):
    project.configure(sink={}, **options)
    error = project.sync(code=1)
    assert message in error and "skippr.yml:" in error


@pytest.mark.parametrize("mode", ["replace", "replace_file"])
def test_cut_off_file_replaces_nothing(project, database, mode):
    database.configure(write_mode=mode)
    project.load("a.json", '[{"id":1},{"id":2}]')
    project.write("a.json", '[{"id":3},{"id')
    assert "ends before its JSON does" in project.sync(code=1)
    assert database.sql("SELECT id FROM p") == [(1,), (2,)]


def test_replace_whose_records_are_all_rejected_leaves_the_rows_and_recovers(project, warehouse):
    warehouse.sql("CREATE TABLE p (id bigint CHECK (id < 10))")
    warehouse.configure(write_mode="replace", on_schema_change="dead_letter")
    project.load("a.jsonl", ids(1))
    for rejected in [lines({"id": 2, "new": 1}), ids(11, 12)]:
        project.write("a.jsonl", rejected)
        assert "were not replaced" in project.sync(code=1)
        assert warehouse.rows() == [{"id": 1}]
    project.load("a.jsonl", ids(3))
    assert warehouse.rows() == [{"id": 3}]


def test_replace_deletes_nothing_through_a_foreign_key(project, database):
    database.sql("CREATE TABLE p (id bigint PRIMARY KEY); INSERT INTO p VALUES (1)")
    database.sql("CREATE TABLE child (id bigint REFERENCES p ON DELETE CASCADE)")
    database.sql("INSERT INTO child VALUES (1)")
    database.configure(write_mode="replace")
    project.write("a.jsonl", ids(1))
    assert "foreign key of child" in project.sync(code=1)
    assert database.sql("SELECT id FROM child") == [(1,)]


def test_rows_follow_their_file_to_its_new_name(project, tables):
    tables.configure(write_mode="replace_file")
    project.write("b.jsonl", ids(0))
    path = project.write("a.jsonl", ids(1))
    project.sync()
    path.rename(path.with_name("b.jsonl"))
    project.sync()
    project.load("a.jsonl", ids(2))
    project.load("a.jsonl", ids(3))
    found = tables.sql("SELECT id, _skippr_source FROM p ORDER BY id")
    assert found == [(1, "in/b.jsonl"), (3, "in/a.jsonl")]


def test_merge_finds_a_tables_own_spellings_and_orders_by_our_type(project, warehouse):
    warehouse.sql('CREATE TABLE p ("ID" bigint, "Version No" text)')
    warehouse.configure(write_mode="merge", primary_key="id", order_by="version_no")
    for version in [9, 10, 2]:
        project.load(f"{version}.jsonl", lines({"ID": 1, "Version No": version}))
    assert warehouse.sql("SELECT * FROM p") == [(1, "10")]
    assert project.rows() == [{"id": 1, "version_no": 10}]
