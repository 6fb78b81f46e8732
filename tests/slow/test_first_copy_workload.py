"""First copies that are killed again and again, while the table is written."""

import random
import threading
import time

import pytest
from source_database import SourceDatabase

ROWS = 20_000


def write(source, is_done):
    """Some transactions stay open for a while, and so commit below later ones."""
    rng = random.Random(1)
    while not is_done.is_set():
        with source.transaction() as writer:
            old, new = rng.randrange(ROWS) * 2, rng.randrange(ROWS) * 2 + 1
            writer.execute(f"UPDATE t SET version = DEFAULT, at = DEFAULT WHERE id = {old}")
            writer.execute(f"INSERT INTO t (id) VALUES ({new}) ON CONFLICT DO NOTHING")
            writer.execute(f"DELETE FROM t WHERE id = {rng.randrange(ROWS)}")
            time.sleep(rng.choice([0, 0, 0.01, 0.3]))


@pytest.mark.parametrize(
    ("mode", "cursor"), [("append", "version"), ("append", "at"), ("merge", "at")]
)
def test_no_version_is_lost_or_doubled(project, database, mode, cursor):
    source, is_done = SourceDatabase(database), threading.Event()
    source.sql(f"""CREATE TABLE t (id int PRIMARY KEY, version serial, at timestamptz DEFAULT now());
        INSERT INTO t (id, at) SELECT 2 * n, now() - n * interval '1 minute'
        FROM generate_series(1, {ROWS}) AS n""")
    project.env["SKIPPR_TEST_RANGE_ROWS"] = "500"
    pipeline = {"sink": database.address | {"schema": "copy"}, "sink_connector": "Postgres"}
    pipeline |= {"write_mode": mode} | ({"deletes": "apply"} if mode == "merge" else {})
    source.read(pipeline, cursor=cursor)
    writer = threading.Thread(target=write, args=[source, is_done])
    writer.start()
    try:
        for share in (0.1, 0.3, 0.5, 0.7):
            sync = project.start("sync", "--once")
            while sync.poll() is None and source.count() < share * ROWS:
                time.sleep(0.01)
            sync.kill()
            sync.wait()
        project.sync()
    finally:
        is_done.set()
        writer.join()
    project.sync()
    landed, present = (source.sql(f"SELECT id, version FROM {name}") for name in ("copy.t", "t"))
    assert len(set(landed)) == len(landed) and set(landed) >= set(present)
    assert mode == "append" or len(landed) == len(present)
