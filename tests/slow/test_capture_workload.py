"""A seeded workload on Postgres, with kills of skipprd and restarts of both servers."""

import contextlib
import os
import random
import time

import pytest
from conftest import wait_for
from mirror import Mirror
from postgres import Server
from test_capture import TOASTED, filled

TABLES = ["plain", "whole", "parted"]
SEEDS = range(int(os.environ.get("SEEDS", "1")))


@pytest.fixture(scope="module", params=["POSTGRES_BIN", "POSTGRES_18_BIN"])
def servers(request):
    source, sink = Server(request.param), Server()
    yield source, sink
    source.remove()
    sink.remove()


@pytest.fixture
def mirror(servers, project):
    with contextlib.closing(Mirror(servers[0], project, servers[1])) as mirror:
        yield mirror


class Workload:
    def __init__(self, mirror, seed):
        self.mirror, self.rng, self.last = mirror, random.Random(seed), 1000
        self.added = {table: [] for table in TABLES}
        mirror.sql(f"""{filled("plain", 400)} {filled("whole", 400)}
            ALTER TABLE whole REPLICA IDENTITY FULL;
            CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY HASH (id);
            CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
            INSERT INTO parted TABLE plain""")
        for table in TABLES:
            mirror.sql(f"ALTER TABLE {table} ADD body text")
            mirror.sql(f"UPDATE {table} SET body = {TOASTED} || id WHERE id % 5 = 0")

    def change(self):
        table, some = self.rng.choice(TABLES), f"id % 37 = {self.rng.randrange(37)}"
        self.last += 20
        new = f"generate_series({self.last - 19}, {self.last}) n"
        body = f"CASE WHEN n % 5 = 0 THEN {TOASTED} || n END"
        one = f"(SELECT min(id) FROM {table} WHERE {some})"
        choices = {
            f"INSERT INTO {table} (id, v, body) SELECT n, n, {body} FROM {new}": 20,
            f"UPDATE {table} SET v = v + 1 WHERE {some}": 30,
            f"UPDATE {table} SET body = {TOASTED} || v WHERE {some}": 10,
            f"UPDATE {table} SET id = {-self.last - self.rng.randrange(20)} WHERE id = {one}": 20,
            f"DELETE FROM {table} WHERE {some}": 15,
            f"TRUNCATE {table}": 0.5,
            "TRUNCATE odd": 0.3,
        }
        return self.rng.choices(list(choices), list(choices.values()))[0]

    def migration(self):
        table, name = self.rng.choice(TABLES), f"c{self.last}"
        added, kind = self.added[table], self.rng.choice(["add", "retype", "rename", "drop"])
        if kind == "add" or not added:
            added.append(name)
            return f"ALTER TABLE {table} ADD {name} int {self.rng.choice(['', 'DEFAULT 7'])}"
        if kind == "retype":
            ty = self.rng.choice(["bigint", "text", "numeric(12,2)"])
            alter = f"ALTER {added[0]}"
            return f"ALTER TABLE {table} {alter} DROP DEFAULT, {alter} TYPE {ty} USING id"
        old = added.pop(0)
        added += [name] * (kind == "rename")
        return f"ALTER TABLE {table} {kind} {old}" + f" TO {name}" * (kind == "rename")

    def transaction(self):
        statements = [self.change() for _ in range(self.rng.randint(1, 5))]
        if self.rng.random() < 0.04:
            statements.insert(self.rng.randrange(len(statements)), self.migration())
        self.mirror.sql(";".join(statements))


def as_text(rows):
    """A column that has widened keeps its wider type, in which a number may print otherwise."""

    def text(value):
        with contextlib.suppress(TypeError, ValueError):
            return repr(float(value))
        return repr(value)

    return sorted([text(value) for value in row] for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sink", ["Postgres", "Duckdb", "Iceberg"])
def test_the_sink_equals_the_source_after_any_history(mirror, sink, seed):
    if sink == "Duckdb":
        mirror.into(sink, path="main.duckdb")
    if sink == "Iceberg":
        mirror.into(sink, warehouse="lake", keep_snapshots_seconds=5)
    mirror.project.env["SKIPPR_TEST_RANGE_ROWS"] = "20"
    workload = Workload(mirror, f"{sink} {seed}")
    rng = random.Random(seed)
    for turn in range(24):
        sync = mirror.start()
        for _ in range(rng.randint(1, 60 if turn > 3 else 10)):
            workload.transaction()
            time.sleep(0.03)
        if rng.random() < 0.3:
            server = rng.choice([mirror.source.server, mirror.sink.server])
            server.stop(rng.choice(["immediate", "fast"]))
            server.start()
            workload.transaction()
            time.sleep(rng.uniform(0, 2))
        assert sync.poll() is None
        sync.kill()
        sync.wait()
        if turn % 8 == 7:
            mirror.sync()
            for table in TABLES:
                source, landed = mirror.both(table)
                assert as_text(landed) == as_text(source), (turn, table)
    mirror.project.run("verify")


def test_a_running_sync_outlasts_restarts_of_both_servers(mirror):
    mirror.sql(filled("t", 10))
    mirror.start()
    for server in [mirror.source.server, mirror.sink.server]:
        for mode in ["fast", "immediate"]:
            mirror.sql("UPDATE t SET v = v + 1")
            server.stop(mode)
            server.start()
            mirror.sql("UPDATE t SET v = v * 2")
            mirror.wait_until_equal("t")


def test_a_slot_that_the_server_has_given_up_is_a_gap(mirror):
    mirror.sql(filled("t", 3))
    mirror.sync()
    server = mirror.source.server
    server.stop("fast")
    server.start("max_slot_wal_keep_size=1MB")
    for _ in range(4):
        mirror.sql("UPDATE t SET v = v + 1; SELECT pg_switch_wal(); CHECKPOINT")
    assert "has given up the log" in mirror.sync(code=1)
    server.stop("fast")
    server.start()
    mirror.project.run("reload", "--input", "*", "--yes")
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.sync()
    mirror.assert_equal("t")


def test_doctor_names_the_setting_that_a_server_lacks(mirror):
    mirror.sql(filled("t", 3))
    server = mirror.source.server
    server.stop("fast")
    server.start("wal_level=replica")
    assert "ALTER SYSTEM SET wal_level = logical" in mirror.project.run("doctor", code=1).stdout
    server.stop("fast")
    server.start()


def test_keepalives_go_on_while_the_sink_is_down(mirror):
    mirror.sql(filled("t", 3))
    mirror.project.env["SKIPPR_DATABASE_TIMEOUT_SECONDS"] = "4"
    mirror.start()
    mirror.wait_until_equal("t")
    senders = "SELECT active_pid FROM pg_replication_slots WHERE active AND NOT temporary"
    wait_for(lambda: mirror.sql(senders))
    before = mirror.sql(senders)
    mirror.sink.server.stop()
    mirror.sql("UPDATE t SET v = 0")
    time.sleep(10)
    assert mirror.sql(senders) == before
    mirror.sink.server.start()
    mirror.wait_until_equal("t")


def test_a_restored_server_stays_a_gap_after_a_reload_that_was_declined(mirror):
    mirror.sql(filled("t", 3))
    mirror.sync()
    original = mirror.source.server
    restored = original.copy("-R")
    try:
        restored.run(restored.programs / "pg_ctl", "promote", "-D", "data")
        for _ in range(3):
            mirror.sql("UPDATE t SET v = v + 1; SELECT pg_switch_wal()")
        mirror.sync()
        mirror.source.server = restored
        mirror.follow(port=restored.port)
        mirror.project.run("reload", "--input", "*", code=1)
        for _ in range(6):
            mirror.sql("UPDATE t SET v = 0 WHERE id = 1; SELECT pg_switch_wal()")
        assert "does not have the last commit" in mirror.sync(code=1)
        mirror.project.run("reload", "--input", "*", "--yes")
        mirror.sql("DELETE FROM t WHERE id = 2")
        mirror.sync()
        mirror.assert_equal("t")
    finally:
        mirror.source.server = original
        restored.remove()
