"""Changes reach each SQL sink, from the test source in crates/project/examples/changes.rs."""

import json
import random
import subprocess
import time

import pytest
from conftest import BINARY, lines

MERGE = {"write_mode": "merge", "primary_key": ["id"]}


class ChangingTable:
    """A table that logs its changes, as a database does."""

    def __init__(self, project, sink, **pipeline):
        self.project, self.sink, self.rows = project, sink, {}
        # When the open transaction commits, in microseconds since 1970.
        self.at = None
        sink.configure(**MERGE | pipeline)

    def log(self, operation, **values):
        with (self.project.root / "changes.jsonl").open("a") as file:
            file.write(json.dumps({"operation": operation, "at": self.at, **values}) + "\n")

    def insert(self, key, name, body):
        self.rows[key] = {"id": key, "name": name, "body": body}
        self.log("insert", **self.rows[key])

    def update(self, key, **changed):
        """Sends only what has changed."""
        row = self.rows.pop(key) | changed
        self.rows[row["id"]] = row
        if row["id"] != key:
            self.log("old_key", id=key)
        unsent = [name for name in ("name", "body") if name not in changed]
        self.log("update", **{"id": key, **changed}, unsent=unsent)

    def delete(self, key):
        del self.rows[key]
        self.log("delete", id=key)

    def truncate(self):
        self.rows.clear()
        self.log("truncate")

    def compare_keys(self, gone=(), skipped=()):
        """Tells which keys are there, as a source with a cursor does."""
        self.rows = {key: row for key, row in self.rows.items() if key not in gone}
        for key in self.rows.keys() - skipped:
            self.log("present", id=key)
        self.log("sweep")

    def start(self):
        env = self.project.env | {
            "SKIPPR_DUCKDB_LIBRARY": str(BINARY.with_name("libduckdb.so")),
            "SKIPPR_SNOWFLAKE_LIBRARY": str(BINARY.with_name("libadbc_driver_snowflake.so")),
            "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
        }
        program = BINARY.parent / "examples/changes"
        options = {"cwd": self.project.root, "env": env, "stderr": subprocess.PIPE, "text": True}
        self.project.processes.append(subprocess.Popen([program], **options))
        return self.project.processes[-1]

    def sync(self, code=0):
        process = self.start()
        _, said = process.communicate(timeout=120)
        assert process.returncode == code, said
        return said

    def check(self):
        self.sync()
        assert self.sink.rows() == [self.rows[key] for key in sorted(self.rows)]

    def change_at_random(self, rng):
        key, other = rng.sample(range(12), 2)
        name, body = (rng.choice([None, f"text {rng.random()}"]) for _ in range(2))
        if rng.random() < 0.02:
            self.truncate()
        elif key not in self.rows:
            self.insert(key, name, body)
        elif rng.random() < 0.2:
            self.delete(key)
        else:
            changed = {"name": name, "body": body} | ({} if other in self.rows else {"id": other})
            self.update(key, **dict(rng.sample(list(changed.items()), rng.randint(1, 2))))


def test_sink_equals_the_source_after_each_kind_of_change(project, tables):
    table = ChangingTable(project, tables)
    for key in range(4):
        table.insert(key, f"name {key}", f"body {key}")
    table.check()
    table.update(0, name="partial")
    table.update(1, id=10)
    table.update(2, body=None)
    table.delete(3)
    table.check()
    # Two rows swap their keys, and each keeps the values that were not sent.
    for old, new in (0, 5), (10, 0), (5, 10):
        table.update(old, id=new)
    table.check()
    table.insert(20, "gone", "with the rest")
    table.truncate()
    table.insert(0, "after", "the truncate")
    table.check()
    table.delete(0)
    table.check()


@pytest.mark.parametrize("kind", ["database", "duck_file", "iceberg_folder"])
def test_random_changes_land_once_whenever_the_process_is_killed(project, request, kind):
    table, rng = ChangingTable(project, request.getfixturevalue(kind)), random.Random(1)
    table.insert(0, "first", "row")
    for _ in range(8):
        for _ in range(2):
            for _ in range(15):
                table.change_at_random(rng)
            process = table.start()
            time.sleep(rng.uniform(0.01, 0.3))
            process.kill()
            process.communicate()
        table.check()


def test_hashed_key_still_finds_its_row(project, database):
    project.env["KEY"] = "s3cret"
    hashing = {"hash_fields": ["id"], "hash_key": "${KEY}"}
    table = ChangingTable(project, database, transform=hashing)
    table.insert(1, "moves", "kept")
    table.insert(2, "goes", None)
    table.sync()
    table.update(1, id=3)
    table.delete(2)
    table.sync()
    assert database.sql("SELECT length(id) > 20, name, body FROM p") == [(True, "moves", "kept")]


def test_partial_update_of_a_missing_row_stops_the_table_until_the_row_is_back(project, database):
    table = ChangingTable(project, database)
    table.insert(1, "a", "long")
    table.insert(2, "b", "text")
    table.check()
    database.sql("DELETE FROM p WHERE id = 1")
    table.update(1, name="new")
    table.delete(2)
    assert "updates part of a row that the table does not have" in table.sync(code=1)
    assert [row["id"] for row in database.rows()] == [2]
    assert "2 changes wait in the WAL" in project.run("df").stderr
    database.sql("INSERT INTO p VALUES (1, 'a', 'long')")
    table.check()


def test_change_that_the_table_refuses_waits_and_is_no_dead_letter(project, database):
    database.sql("CREATE TABLE p (id bigint PRIMARY KEY, name varchar(3), body text)")
    table = ChangingTable(project, database)
    table.insert(1, "abc", "kept")
    table.check()
    table.update(1, name="too long")
    assert "the changes wait in the WAL" in table.sync(code=1)
    assert project.dead_letters() == []
    database.sql("ALTER TABLE p ALTER name TYPE text")
    table.check()


def test_sweep_removes_the_rows_that_were_neither_read_nor_present(project, tables):
    table = ChangingTable(project, tables)
    for key in range(6):
        table.insert(key, f"name {key}", f"body {key}")
    table.check()
    table.rows[0]["name"] = "read again"
    table.log("read", **table.rows[0])
    table.compare_keys(gone=[1], skipped=[0])
    table.insert(1, "back", None)
    table.update(2, id=20)
    table.compare_keys(gone=[0, 3])
    table.check()


def test_sweep_writes_nothing_unless_rows_are_gone_and_spares_those_of_others(project, database):
    table = ChangingTable(project, database)
    table.insert(1, "a", "b")
    table.check()
    written = database.sql("SELECT xmin::text, xmax::text FROM p")
    table.compare_keys()
    table.check()
    assert database.sql("SELECT xmin::text, xmax::text FROM p") == written
    database.sql("""INSERT INTO p VALUES (2, 'of', 'another');
        INSERT INTO _skippr_loads VALUES ('other', 'state', 'p', 'p', 1, 1, now())""")
    table.compare_keys()
    assert 'has rows that the pipeline "other" loaded' in table.sync(code=1)
    assert len(database.rows()) == 2


@pytest.mark.parametrize("kind", ["database", "duck_file"])
def test_unique_values_pass_between_rows_in_the_order_of_the_source(project, request, kind):
    sink = request.getfixturevalue(kind)
    sink.sql("CREATE TABLE p (id bigint PRIMARY KEY, name text UNIQUE, body text)")
    table = ChangingTable(project, sink)
    for key, name in enumerate("abc"):
        table.insert(key, name, "kept")
    table.check()
    for key, name in (0, "spare"), (1, "a"), (2, "b"), (0, "c"):
        table.update(key, name=name)
    table.delete(1)
    table.insert(5, "a", "new")
    table.check()
    table.update(0, name="a")
    assert "duplicate key" in table.sync(code=1).lower()


def test_changes_follow_a_foreign_key_to_their_own_table_and_wait_for_another(project, database):
    database.sql("""CREATE TABLE p (id bigint PRIMARY KEY, name text UNIQUE,
        body text REFERENCES p (name)); CREATE TABLE child (id bigint REFERENCES p)""")
    table = ChangingTable(project, database)
    table.insert(1, "old boss", None)
    table.insert(2, "worker", "old boss")
    table.check()
    table.insert(3, "new boss", None)
    table.update(2, body="new boss")
    table.delete(1)
    table.check()
    database.sql("INSERT INTO child VALUES (2)")
    table.delete(2)
    assert "the changes of p wait for those of child" in table.sync(code=1)
    database.sql("DELETE FROM child")
    table.check()


@pytest.mark.parametrize("kind", ["database", "duck_file"])
def test_other_key_stops_the_table_until_its_rows_are_known_to_be_right(project, request, kind):
    sink = request.getfixturevalue(kind)
    sink.configure(write_mode="merge", primary_key="id")
    project.load("a.jsonl", lines({"id": 1, "part": 1}, {"id": 2, "part": 1}))
    sink.configure(write_mode="merge", primary_key="part")
    project.write("b.jsonl", lines({"id": 1, "part": 2}))
    assert "were merged by (id), and these would be by (part)" in project.sync(code=1)
    assert "(part) does not tell the rows" in project.sync("--append-anyway", code=1)
    sink.configure(write_mode="merge", primary_key="id,part")
    project.sync("--append-anyway")
    project.load("c.jsonl", lines({"id": 1, "part": 2}))
    assert sorted(sink.sql("SELECT id, part FROM p")) == [(1, 1), (1, 2), (2, 1)]


def test_large_step_lands_whether_or_not_its_inserts_are_new(project, database):
    table = ChangingTable(project, database)
    for key in range(2500):
        table.insert(key, "first", "long")
    table.check()
    for key in range(2400, 3600):
        table.insert(key, "again or new", None)
    for key in range(500):
        table.update(key, id=-1 - key)
        table.delete(500 + key)
    table.check()
    database.sql("DELETE FROM p WHERE id = 1000")
    for key in range(1000, 2200):
        table.update(key, name="whole", body="row")
        table.insert(key + 5000, "new", None)
    table.check()
