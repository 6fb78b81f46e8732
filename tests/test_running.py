"""What a sync that runs for weeks needs: metrics, neighbours that fail, and files that stay few."""

import contextlib
import datetime
import json
import re
import socket
import time
from http.client import HTTPConnection

import pytest
import yaml
from conftest import ROOT, ids, wait_for
from prometheus_client.parser import text_string_to_metric_families
from servers import free_port


class Monitor:
    def __init__(self, project):
        self.port = free_port()
        self.sync = project.start("sync", "--metrics-addr", f"127.0.0.1:{self.port}")

    def get(self, path):
        with (
            contextlib.suppress(ConnectionError),
            contextlib.closing(HTTPConnection("127.0.0.1", self.port)) as connection,
        ):
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        return None, ""

    def figures(self, pipeline="p"):
        samples = (
            own
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for own in family.samples
        )
        return {
            own.name.removeprefix("skippr_"): own.value
            for own in samples
            if own.labels["pipeline"] == pipeline
        }

    def wait_until(self, pipeline="p", **expected):
        wait_for(lambda: expected.items() <= self.figures(pipeline).items())


def test_metrics_count_what_has_landed(project):
    project.configure(sink={}, sync_frequency_seconds=1)
    project.write("a.jsonl", ids(1) + "{'id': 2}\n" + "broken\n")
    monitor = Monitor(project)
    monitor.wait_until(rows_total=2, dead_letters_total=1, repairs_total=1, backlog_rows=0, up=1)
    figures = monitor.figures()
    assert (
        min(figures["bytes_total"], figures["commits_total"], figures["commit_seconds_total"]) > 0
    )
    assert abs(figures["last_success_timestamp_seconds"] - time.time()) < 600
    assert [monitor.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]


def test_sink_outage_shows_as_backlog_and_ends_by_itself(project, bucket):
    bucket.configure(sync_frequency_seconds=1)
    project.env["AWS_MAX_ATTEMPTS"], bucket.proxy.fault = "1", lambda _: 503
    project.write("a.jsonl", ids(1, 2))
    monitor = Monitor(project)
    monitor.wait_until(rows_total=2, backlog_rows=2, up=0)
    assert [monitor.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    bucket.proxy.fault = lambda _: None
    monitor.wait_until(backlog_rows=0, up=1)
    assert bucket.rows() == [{"id": 1}, {"id": 2}]


def test_lag_of_a_topic_is_told(project, topic):
    topic.configure({"mode": "stream"})
    topic.spread(range(8))
    topic.send(None)
    Monitor(project).wait_until(rows_total=8, tombstones_total=1, lag_messages=0, up=1)


@pytest.mark.parametrize("source", [{"File": {"path": "missing"}}, {"Sqs": {"queue_url": "wrong"}}])
def test_one_failing_pipeline_does_not_stop_the_others(project, source):
    project.configure(sync_frequency_seconds=1)
    config = yaml.safe_load((project.root / "skippr.yml").read_text())
    config["pipelines"]["bad"], config["data_sources"]["b"] = (
        {"data_source": "data_sources.b"},
        source,
    )
    (project.root / "skippr.yml").write_text(yaml.safe_dump(config))
    monitor = Monitor(project)
    for id in (1, 2):
        project.write(f"{id}.jsonl", ids(id))
        monitor.wait_until(rows_total=id, up=1)
    assert (monitor.figures("bad")["up"], monitor.get("/healthz")[0]) == (0, 200)
    assert monitor.get("/readyz") == (503, "bad is starting or failing\n")
    monitor.sync.terminate()
    assert monitor.sync.wait() == 1


def test_silent_or_endless_client_of_the_metrics_is_dropped(project):
    project.configure(sync_frequency_seconds=1)
    monitor = Monitor(project)
    monitor.wait_until(up=1)
    address = ("127.0.0.1", monitor.port)
    with (
        socket.create_connection(address, timeout=30) as silent,
        socket.create_connection(address, timeout=30) as endless,
    ):
        endless.sendall(b"GET /healthz HTTP/1.1\r\nPadding: ".ljust(16 << 10, b"x"))
        assert endless.recv(100).startswith(b"HTTP/1.1 431")
        assert monitor.get("/healthz?from=probe") == (200, "ok\n")
        assert silent.recv(100) == b""


def test_address_in_use_is_named(project, proxy_to):
    assert "a free HOST:PORT" in project.sync("--metrics-addr", proxy_to(1).url[7:], code=1)


def test_logs_are_rotated_by_size_and_age(project):
    project.sync()
    (log,) = project.root.rglob("skipprd.*.log")
    day = datetime.date.fromisoformat(log.name.split(".")[1])
    old, recent = (
        log.with_name(f"skipprd.{day - datetime.timedelta(days)}.log") for days in (14, 12)
    )
    log.rename(old)
    recent.touch()
    project.sync()
    assert (old.exists(), recent.exists()) == (False, True)
    log.write_bytes(bytes(16 << 20))
    project.sync()
    assert log.stat().st_size < 10_000 and log.with_suffix(".1.log").exists()


def test_deleted_file_is_remembered_for_a_while(project):
    project.configure(forget_deleted_after_days=30)
    project.load("a.jsonl", ids(1))
    (project.root / "in/a.jsonl").unlink()
    project.sync()
    state = json.loads(next(project.root.rglob("skippr-state.json")).read_text())
    assert state["checkpoints"]["in/a.jsonl"]["gone_since"] > 0
    project.load("a.jsonl", ids(1))
    assert project.ids() == [1]


def test_command_of_the_systemd_unit_runs(project):
    (command,) = re.findall("ExecStart=(.*)", (ROOT / "deploy/skipprd.service").read_text())
    project.write("a.jsonl", ids(1))
    project.run(*command.replace(":9464", ":0").split()[1:], "--once")
    assert project.ids() == [1]


def test_source_that_fails_at_each_try_never_looks_well(project, topic, proxy_to):
    registry = proxy_to(1)
    registry.fault = lambda _: 500
    topic.configure({"mode": "stream", "schema_registry_url": registry.url})
    topic.send(b"\0\0\0\0\1\0")
    monitor = Monitor(project)
    # The second try has begun.
    wait_for(lambda: len(registry.requests) > 4)
    assert (monitor.figures()["up"], monitor.get("/readyz")[0]) == (0, 503)
