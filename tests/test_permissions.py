"""State and logs are private. Outputs follow the umask."""

import os
import shutil
import stat
import subprocess

import pytest
import skippr
from conftest import ROOT, ids, lines, wait_for


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def shared(*roots):
    paths = [path for root in roots for path in [root, *root.rglob("*")]]
    return [path for path in paths if mode(path) & 0o077]


def test_state_and_logs_are_private(project):
    project.load("a.jsonl", ids(1) + "?\n")
    assert len(list(project.root.glob(".skippr/default/p/segments/*"))) == 3
    assert shared(project.root / ".skippr", project.root / "logs") == []


def test_state_of_a_python_run_is_private_but_the_chosen_data_folder_is_not(project):
    pipeline = skippr.Config.load(project.root / "skippr.yml").get_pipeline("p")
    skippr.Session(pipeline, data_dir=project.root / "data").write({"id": 1})
    assert shared(project.root / "data") == [project.root / "data"]


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_outputs_follow_the_umask(project, umask, format):
    project.configure(sink={"format": format})
    project.write("a.jsonl", ids(1))
    project.sync(umask=umask)
    (file,) = project.root.glob("out/p/*")
    assert (mode(file), mode(file.parent)) == (0o666 & ~umask, 0o777 & ~umask)
    assert shared(project.root / ".skippr") == []


def test_parquet_output_is_still_a_link_to_its_segment(project):
    project.configure(sink={})
    project.sync()
    with project.holding_segments():
        project.load("a.jsonl", ids(1))
        (file,) = project.root.glob("out/p/*")
        assert (file.stat().st_nlink, mode(file)) == (2, 0o644)
        # As after an earlier release: closing the state must leave the output's mode alone.
        for folder in [".skippr/default/p", ".skippr/default/p/segments"]:
            (project.root / folder).chmod(0o755)
        project.sync()
    assert (mode(file), mode(project.root / ".skippr/default/p")) == (0o644, 0o700)


def test_released_state_and_logs_become_private_and_other_logs_stay(project):
    shutil.copytree(ROOT / "tests/fixtures/state-1", project.root, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "go+rX", project.root / ".skippr"], check=True)
    logs = project.root / "logs"
    logs.mkdir()
    for name in ["skipprd.2999-01-01.log", "app.log"]:
        (logs / name).write_text("text")
    project.sync()
    assert shared(project.root / ".skippr", logs) == [logs, logs / "app.log"]


def test_scratch_files_are_private(project):
    project.configure({}, connector="Stdin", buffer_threshold_bytes=10)
    process = project.start("sync", "--once", stdin=subprocess.PIPE)
    # Rows stay in memory until their columns change.
    for number in range(3):
        process.stdin.write(lines(*[{"id": id, f"new{number}": 1} for id in range(99)]).encode())
    process.stdin.flush()
    wait_for(lambda: list(project.root.glob(".skippr/default/p/scratch/.tmp*")))
    assert shared(project.root / ".skippr") == []


def test_copies_that_a_query_makes_are_private(duck_file, project):
    project.load("a.jsonl", ids(1))
    (project.root / "tmp").mkdir()
    env = project.env | {"TMPDIR": str(project.root / "tmp")}
    process = project.start("query", stdin=subprocess.PIPE, env=env)
    process.stdin.write(b"SELECT * FROM p;\n")
    process.stdin.flush()
    wait_for(lambda: list(project.root.glob("tmp/*/*.parquet")))
    assert [mode(folder) for folder in project.root.glob("tmp/*")] == [0o700]
