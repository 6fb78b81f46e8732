"""`status`, the metrics, `rename` and `reset` of a pipeline that follows a server's log."""

import json
import re
import socket
import subprocess
import urllib.request

import skippr
from conftest import wait_for


def follow(project, database, port=None):
    source = database.address | {"tables": "t", "cdc_mode": "snapshot_then_cdc"}
    source["port"] = port or source["port"]
    project.configure(source, {}, connector="Postgres", buffer_threshold_seconds=1)


def status(project):
    return json.loads(project.run("status", "--output", "json").stdout)["pipelines"][0]


def slots(database):
    return database.sql("SELECT 1 FROM pg_replication_slots WHERE database = current_database()")


def test_lag_shows_until_the_slot_is_dropped(project, database, monkeypatch):
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    follow(project, database)
    project.sync()
    database.sql("INSERT INTO t VALUES (2)")
    project.sync()
    database.sql("INSERT INTO t SELECT generate_series(3, 1000)")
    log = status(project)["log"]
    assert log["retained_bytes"] >= log["lag_bytes"] > 10_000 and log["lag_seconds"] > 0
    text = project.run("status").stdout
    assert re.search(r"lag: +[\d.]+ [kM]B of log, \d+ s\n  retained: ", text)

    project.run("rename", "-p", "p", "q")
    sync = project.start("sync", "--log", "--metrics-addr", "127.0.0.1:0", stderr=subprocess.PIPE)
    said = (re.search(r"http://127.0.0.1:\d+/metrics", line.decode()) for line in sync.stderr)
    url = next(filter(None, said))[0]

    def has_gauges():
        shown = urllib.request.urlopen(url).read().decode()
        names = ("lag_bytes", "lag_seconds", "retained_bytes")
        return all(f'skippr_log_{name}{{pipeline="q"}}' in shown for name in names)

    wait_for(has_gauges)
    project.wait_for_rows(1000)
    project.run("reset", "-p", "q", "--yes", code=1)
    sync.terminate()
    sync.communicate()
    assert len(slots(database)) == 1

    monkeypatch.setenv("PASSWORD", project.env["PASSWORD"])
    session = skippr.Session(skippr.Config.load(project.root / "skippr.yml").get_pipeline("q"))
    assert session.status()["log"]["retained_bytes"] is not None
    assert "slot" in " ".join(session.reset()["notes"])
    assert slots(database) == []


def test_silent_server_fails_no_status_and_keeps_the_state_from_a_reset(project, database):
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    follow(project, database)
    project.sync()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.env["SKIPPR_DATABASE_TIMEOUT_SECONDS"] = "1"
        follow(project, database, silent.getsockname()[1])
        shown = status(project)
    assert shown["log"] is None and len(shown["source_problems"]) == 1
    assert "--offline" in project.run("reset", "-p", "p", "--yes", code=1).stderr
    assert status(project)["total_rows"] == 1

    del project.env["SKIPPR_DATABASE_TIMEOUT_SECONDS"]
    follow(project, database)
    assert "slot" in project.run("reset", "-p", "p", "--yes").stdout
    assert slots(database) == []
