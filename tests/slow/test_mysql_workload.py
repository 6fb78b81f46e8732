"""Random writes and migrations, with kills of skipprd and the source, leave each sink equal.

`SKIPPR_HISTORIES=20` runs 20 seeds for each server and sink.
"""

import contextlib
import os
import random

import pytest
from mysql import MysqlMirror, MysqlServer, run

TABLES = ("parents", "children", "pairs")
SCHEMA = """CREATE TABLE parents (id int PRIMARY KEY, v varchar(40) CHARSET latin1,
        seen datetime(3));
    CREATE TABLE children (id bigint PRIMARY KEY, v varchar(40), up int,
        FOREIGN KEY (up) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE pairs (id int, kind enum('a', 'b') DEFAULT 'a', v varchar(40),
        amount decimal(12,2), PRIMARY KEY (id, kind))"""


def write(rng):
    table, (one, other) = rng.choice(TABLES), rng.sample(range(200), 2)
    text, some = f"'é{rng.getrandbits(32)}'", f"id BETWEEN {one} AND {one + rng.choice([0, 5])}"
    inserts = [
        f"INSERT IGNORE INTO parents (id, v, seen) VALUES ({one}, {text}, NOW(3))",
        f"""INSERT IGNORE INTO children (id, v, up)
            SELECT id + {other}, {text}, id FROM parents WHERE {some}""",
        f"""REPLACE INTO pairs (id, kind, v, amount)
            VALUES ({one}, {other % 2 + 1}, {text}, {other / 4})""",
    ]
    others = [
        f"UPDATE {table} SET v = {text} WHERE {some}",
        f"UPDATE IGNORE {table} SET id = {other} WHERE id = {one}",
        f"DELETE FROM {table} WHERE {some}",
    ]
    return rng.choice(inserts * 3 + others)


def migration(rng, mirror):
    table, new = rng.choice(TABLES), f"c{rng.getrandbits(24)}"
    added = [name for name, *_ in mirror.sql(f"SHOW COLUMNS FROM {table}") if name[0] == "c"]
    choices = [
        f"TRUNCATE {rng.choice(TABLES[1:])}",
        f"ALTER TABLE {table} ADD {new} int FIRST",
        f"ALTER TABLE {table} ADD {new} int DEFAULT {rng.randrange(9)}",
        f"CREATE INDEX {new} ON {table} (v)",
        "FLUSH BINARY LOGS",
        """CREATE TABLE _gho LIKE pairs; INSERT INTO _gho SELECT * FROM pairs WHERE id % 5;
            RENAME TABLE pairs TO _del, _gho TO pairs; DROP TABLE _del""",
    ]
    for old in added[:1]:
        changes = [f"DROP {old}", f"RENAME COLUMN {old} TO {new}", f"MODIFY {old} bigint"]
        choices += [f"ALTER TABLE {table} {change}" for change in changes]
    return rng.choice(choices)


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def mysql(request):
    with contextlib.closing(
        MysqlServer(request.param, "--innodb-flush-log-at-trx-commit=1")
    ) as server:
        yield server


@pytest.mark.parametrize("seed", range(int(os.environ.get("SKIPPR_HISTORIES", 1))))
@pytest.mark.parametrize("sink", ["database", "duck_file"])
def test_sink_equals_the_source(mysql, sink, seed, request):
    mirror = MysqlMirror(mysql, request.getfixturevalue(sink))
    rng, project = random.Random(f"{sink} {seed}"), mirror.project
    project.env["SKIPPR_TEST_RANGE_ROWS"] = "20"

    def work(transactions):
        with mirror.connect() as connection:
            for _ in range(transactions):
                writes = "; ".join(write(rng) for _ in range(rng.randint(1, 8)))
                end = rng.choice(["COMMIT"] * 9 + ["ROLLBACK"])
                run(connection, f"BEGIN; {writes}; {end}; DO SLEEP({rng.random() / 20})")
                if rng.random() < 0.03:
                    run(connection, migration(rng, mirror))

    mirror.sql(SCHEMA)
    work(60)
    mirror.read(list(TABLES), {"buffer_threshold_seconds": 1}, cdc_mode="snapshot_then_cdc")
    for round_ in range(12):
        sync = project.start("sync")
        work(rng.randint(5, 120))
        if round_ % 4 == 1:
            mysql.stop(kill=round_ != 5)
            mysql.start()
            work(rng.randint(20, 120))
        sync.kill()
        sync.wait()
        if round_ % 3 == 2:
            mirror.sync(*TABLES)
