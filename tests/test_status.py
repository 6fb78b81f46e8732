"""`status` tells a sync that runs, one that ended and one that was killed apart."""

import json
import signal
import subprocess

import pytest
from conftest import ids, wait_for


def status(project, **env):
    (report,) = json.loads(project.run("status", "--output", "json", env=env).stdout)["pipelines"]
    return report


def start_sync(project, *flags, **env):
    """Returns once it has made a pass, and waits for the next."""
    before = status(project, **env)["last_run"]
    process = project.start("sync", *flags, env=project.env | env)
    wait_for(lambda: (now := status(project, **env))["running"] and now["last_run"] != before)
    return process


def kill(process):
    process.kill()
    process.wait()


def test_killed_run_is_interrupted_until_the_next_sync(project):
    project.configure({}, connector="Stdin")
    project.sync(input=ids(1))
    process = project.start("sync", "--once", stdin=subprocess.PIPE)
    wait_for(lambda: status(project)["running"])
    text = project.run("status").stdout
    assert "running:" in text and "interrupted" not in text

    kill(process)
    project.run("discover", "-p", "p", input=ids(2))
    report, text = status(project), project.run("status").stdout
    assert not report["running"] and not report["last_run"]["ok"]
    assert report["last_run"]["interrupted"] and "interrupted" in text and "running" not in text

    project.sync(input=ids(2))
    assert status(project)["last_run"]["ok"] and not status(project)["running"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_between_passes_only_a_kill_interrupts(project, number):
    process = start_sync(project)
    assert "already running" in project.sync(code=1)
    process.send_signal(number)
    process.wait()
    report = status(project)
    assert (report["running"], report["last_run"]["interrupted"]) == (
        False,
        number == signal.SIGKILL,
    )


def test_killed_worker_is_not_hidden_by_one_that_ends_well(project, bucket):
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    project.configure()
    kill(start_sync(project, "--worker", "1/2"))
    project.sync("--worker", "0/2")
    assert "interrupted (worker 1/2)" in project.run("status").stdout
    project.sync("--worker", "1/2")
    assert status(project)["last_run"]["ok"]


@pytest.mark.slow
def test_another_machine_tells_a_live_worker_from_a_dead_one_by_its_lease(project, bucket):
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    project.configure()
    start_sync(project, "--worker", "0/2", DATA_DIR="first")
    kill(start_sync(project, "--worker", "1/2", DATA_DIR="second"))
    wait_for(lambda: status(project)["last_run"]["interrupted"])
    running, last = project.run("status").stdout.splitlines()[1:3]
    assert running.endswith("(worker 0/2)") and "interrupted (worker 1/2)" in last


@pytest.mark.slow
def test_stream_whose_sink_is_down_shows_as_failing_until_it_is_back(project):
    project.configure({}, {}, connector="Stdin", buffer_threshold_seconds=0)
    (project.root / "out").write_text("a file stands where the folder should")
    sync = project.start("sync", stdin=subprocess.PIPE, bufsize=0)
    sync.stdin.write(ids(1).encode())
    wait_for(lambda: status(project)["health"] == "failing")
    assert "the rows wait in the WAL" in project.run("runs").stdout
    (project.root / "out").unlink()
    wait_for(lambda: status(project)["health"] == "running", seconds=120)
    assert status(project)["held_rows"] == 1
